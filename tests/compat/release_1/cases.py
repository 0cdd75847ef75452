"""The configs behind the folders in tests/data/release_1, and the user's objects in them.

The folders hold digests of these objects' source text, so any edit to one, even to a comment,
means running make.py again. Data files are named relative to the working directory.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax

import adn_jax as adn

from ..fixtures import SHORT, SUMS, TEST_DATA, Case, Release

DATA = TEST_DATA / "release_1"


class Modulated(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, context):
        hidden = nn.tanh(nn.Dense(8)(x)) * nn.sigmoid(nn.Dense(8)(context))
        hidden = adn.models.expose(self, hidden)
        hidden = nn.Dropout(0.25, deterministic=not self.has_rng("dropout"))(hidden)
        return nn.Dense(self.outputs, name="head")(hidden)


class Boosted(nn.Module):
    """Damps its busy units, if it is allowed to keep count."""

    outputs: int

    @nn.compact
    def __call__(self, x, context):
        duty = self.variable("duty", "cycle", jnp.zeros, 8)
        hidden = nn.sigmoid(nn.Dense(8)(x) + nn.Dense(8)(context)) * jnp.exp(-duty.value)
        if self.is_mutable_collection("duty") and not self.is_initializing():
            duty.value = 0.5 * duty.value + 0.5 * hidden.mean(axis=0)
        return nn.Dense(self.outputs, name="head")(hidden)


def half_planes(seed):
    x = np.random.RandomState(seed).normal(size=(80, 4))
    return [(x, x[:, 0] > x[:, 1]), (x, x[:, 2] > x[:, 3])]


def tasks_with_contexts(seed):
    tasks = adn.tasks.labelled_tasks(half_planes(seed), 0.6, seed)
    contexts = np.random.RandomState(seed).normal(size=(2, 8))
    return tasks.replace(contexts=contexts.astype(np.float32))


def head_kernel(variables):
    return variables["params"]["head"]["kernel"]


def read_everything(snapshot):
    """Uses each attribute of a `Snapshot` that the manual names."""
    (power,) = snapshot.mean_activations(jnp.square)
    contexts = jnp.asarray(snapshot.tasks.contexts)
    return {
        "power": power,
        "drift": head_kernel(snapshot.variables) - snapshot.reference,
        "context": snapshot.per_task(lambda task: contexts[task]),
    }


def stay_close(strength):
    """Pulls towards the last task's weights, and reports through each function of the loss."""

    def init(params, lesson):
        return {"anchor": params, "scores": jnp.zeros(3)}

    def penalty(state, params, lesson):
        distance = optax.tree.norm(optax.tree.sub(params, state["anchor"]), squared=True)
        return strength * (lesson.task > 0) * distance

    def end_task(state, params, lesson):
        batch = lesson.tasks.batch(lesson.tasks.train, lesson.task)
        logits = lesson.logits(params, batch)
        rows = [
            lesson.loss.value(logits, batch.labels),
            lesson.loss.correct(logits, batch.labels),
            lesson.loss.negative_log_likelihood(logits, batch.labels),
        ]
        return {"anchor": params, "scores": jnp.stack(rows).mean(axis=1)}, params

    def report(state):
        value, correct, surprise = state["scores"]
        return {"own_value": value, "own_correct": correct, "own_surprise": surprise}

    return adn.Strategy(init=init, penalty=penalty, end_task=end_task, report=report)


STAY_CLOSE = stay_close(0.5)

_SMALL = SHORT | {
    "task.context_size": 8,
    "task.task_vector_size": 8,
    "task.vector_ones": 2,
}
_ADN = _SMALL | {
    "variants": ("u_u",),
    "task.files": ("first.csv", "second.csv"),
    "model.hidden": (16,),
    "model.kappa": 0.25,
    "model.dendrite_sparsity": 0.5,
}

CASES = {
    "sparse_sums": Case(
        "demo",
        SUMS | {"train.strategy": ("protect",), "record.probes": ("activations", "movement")},
    ),
    "dense_sums": Case(
        "demo",
        SUMS | {"train.strategy": ("si",), "train.reset_optimizer": False},
        wave=2,
    ),
    "sparse": Case(
        "own_data",
        _ADN | {"train.engine": "sparse", "record.probes": ("activations", "movement")},
        correction="labels",
    ),
    "dense_wave": Case(
        "own_data",
        _ADN
        | {
            "train.engine": "dense",
            "train.strategy": ("si", "ewc"),
            "train.ewc_strength": 10.0,
            "train.ewc_rows": 16,
            "train.reset_optimizer": False,
        },
        wave=2,
        correction="labels",
    ),
    "protect": Case(
        "own_data",
        _ADN
        | {"train.strategy": ("protect",), "model.hidden": (24,), "model.dendrite_sparsity": 0.0},
        correction="labels",
    ),
    "shared": Case(
        "boolean_12",
        {
            "variants": ("shared",),
            "model.module_hidden": 4,
            "model.slots": (4, 2),
            "train.max_epochs": 8,
        },
        correction="epoch",
    ),
    "own_objects": Case(
        "own_data",
        _SMALL
        | {
            "variants": ("modulated",),
            "models": {"modulated": Modulated},
            "task.source": half_planes,
            "record.probes": (adn.Probe(read_everything, "task", head_kernel),),
            "sweep": {"train.strategy": ["none", STAY_CLOSE]},
        },
        correction="labels",
    ),
    # Class 0 is empty, and the tiny task leaves a part of the buffer unused.
    "labels_replay": Case(
        "own_data",
        _SMALL
        | {
            "variants": ("mlp",),
            "task.files": ("tiny.csv", "three_a.csv", "three_b.csv"),
            "model.hidden": (8,),
            "train.strategy": ("replay",),
            "train.replay_capacity": 20,
        },
        correction="replay",
    ),
    # The pixel statistics include the test rows, and the gate is told the true task.
    "idx_xdg": Case(
        "permuted_mnist",
        SHORT
        | {
            "variants": ("mlp",),
            "task.files": ("images.idx", "labels.idx"),
            "task.num_tasks": 2,
            "task.train_fraction": 0.5,
            "model.hidden": (20,),
            "train.strategy": (adn.strategies.xdg(0.8),),
        },
        correction="labels",
    ),
    # The duty cycles stay at zero, and drawn contexts replace those of the tasks.
    "duty_contexts": Case(
        "own_data",
        _SMALL
        | {
            "variants": ("boosted",),
            "models": {"boosted": Boosted},
            "task.source": tasks_with_contexts,
        },
        correction="your own",
    ),
    # The config's temperature replaces that of the model.
    "own_modular": Case(
        "own_data",
        SHORT
        | {
            "variants": ("cold",),
            "models": {"cold": adn.models.Modular(2, 2, (3,), module_hidden=4, temperature=0.1)},
            "task.files": ("first.csv", "second.csv"),
            "task.context": "one_hot",
            "task.task_vector": "none",
            # Adam would magnify the rounding of the selections' gradients, which nearly cancel.
            "train.optimizer": "sgd",
            "train.learning_rate": 0.1,
        },
        correction="your own",
    ),
}

RELEASE = Release(DATA, CASES)
