"""The configs behind the folders in tests/data/release_2, and the user's objects in them.

The folders hold digests of what these objects compute, so a change to one means running make.py
again. Data files are named relative to the working directory.

Most cases have a whole task ahead of the stop, so that a strategy's `end_task` still bears on the
final weights.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import adn_jax as adn

from ..fixtures import SHORT, SUMS, TEST_DATA, Case, Release
from ..release_1 import cases as release_1

DATA = TEST_DATA / "release_2"


class Modulated(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, context, train):
        hidden = nn.tanh(nn.Dense(6)(x)) * nn.sigmoid(nn.Dense(6)(context))
        hidden = nn.BatchNorm(use_running_average=not train, momentum=0.5)(hidden)
        hidden = nn.Dropout(0.25, deterministic=not train)(adn.models.expose(self, hidden))
        return nn.Dense(self.outputs, name="head")(hidden)


class Squashed(nnx.Module):
    """A unit whose weights `xdg` has zeroed still gives 0.5 here."""

    def __init__(self, outputs, rngs):
        self.hidden = nnx.Linear(2, 20, rngs=rngs)
        self.head = nnx.Linear(20, outputs, rngs=rngs)

    def __call__(self, x):
        return self.head(nnx.sigmoid(self.hidden(x)))


def smoothed(logits, labels):
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[1]), 0.1)
    return optax.softmax_cross_entropy(logits, targets)


def confidence(logits, labels):
    return jnp.take_along_axis(jax.nn.softmax(logits), labels[:, None], axis=1)[:, 0]


def with_momentum(rate):
    return optax.sgd(10 * rate, momentum=0.9)


def half_planes(seed):
    x = np.random.RandomState(seed).normal(size=(60, 4))
    return [(x, x[:, 0] > x[:, 1]), (x, x[:, 2] > x[:, 3])]


def stay_close(strength):
    """Pulls towards the last task's weights, and reports what the hooks of a step have seen."""

    def init(params, lesson):
        return {"anchor": params, "rows": jnp.zeros(()), "logits": jnp.zeros(())}

    def penalty(state, params, lesson):
        distance = optax.tree.norm(optax.tree.sub(params, state["anchor"]), squared=True)
        return strength * (lesson.task > 0) * distance

    def gradient(state, params, lesson, grads):
        return optax.tree.scale(1 / (1 + lesson.task), grads)

    def end_step(state, params, lesson):
        valid = lesson.batch.valid
        logits = jnp.sum(valid * lesson.batch_logits[:, 0])
        return state | {"rows": state["rows"] + valid.sum(), "logits": logits}, params

    return adn.Strategy(
        init=init,
        penalty=penalty,
        gradient=gradient,
        end_step=end_step,
        end_task=lambda state, params, lesson: (state | {"anchor": params}, params),
        report=lambda state: {"own_rows": state["rows"], "own_logits": state["logits"]},
    )


STAY_CLOSE = stay_close(0.5)

_TASK_VECTORS = {"task.task_vector_size": 6, "task.vector_ones": 2}
_CUES = _TASK_VECTORS | {"task.context_size": 6}
_MLP = SHORT | _TASK_VECTORS | {"variants": ("mlp",), "model.hidden": (8,)}
_SCALED_UNDER_SI = _MLP | {"task.standardise": True, "train.strategy": ("si",)}
_MODULAR = {"model.module_hidden": 3, "train.restarts": 3, "train.max_epochs": 8}

CASES = {
    "sums": Case(
        "demo",
        SUMS
        | {
            "train.strategy": ("derpp", "xdg"),
            "train.replay_capacity": 8,
            "train.xdg_fraction": 0.25,
        },
        unbegun=1,
    ),
    "sparse": Case(
        "own_data",
        SHORT
        | _CUES
        | {
            "variants": ("u_u",),
            "task.files": ("cat_dog.csv", "ant_bee.csv"),
            "task.standardise": True,
            "model.hidden": (16,),
            "model.kappa": 0.25,
            "model.dendrite_sparsity": 0.0,
            "train.engine": "sparse",
            "train.strategy": ("protect",),
            "record.probes": ("activations", "movement"),
        },
        unbegun=1,
        correction="tables",
    ),
    # Shard 0 of 2 was killed in seed 2, before it had moved seed 0 into results.json.
    "fused_shard": Case(
        "boolean_12",
        _MODULAR | {"variants": ("shared",), "model.slots": (4, 2), "train.engine": "fused"},
        unbegun=1,
        shard="0/2",
        stopped_seed=2,
    ),
    # The files bring their own splits, sorted by class, so the strategies see only the first
    # classes. The tasks have 4, 2 and 3 classes, but every head answers with all 4.
    "sorted_rows": Case(
        "own_data",
        _MLP
        | {
            "task.files": ("sorted_4.npz", "sorted_2.npz", "sorted_3.npz"),
            "task.scenario": "task",
            "train.engine": "dense",
            "train.strategy": ("replay", "agem", "ewc"),
            "train.replay_capacity": 12,
            "train.ewc_rows": 8,
            "train.ewc_strength": 10.0,
        },
        unbegun=1,
        correction="shuffled",
    ),
    # The header `0,1,2` counts as a row, the rows are split before the classes are grouped, both
    # heads have three outputs, and `xdg` silences no unit.
    "class_split": Case(
        "split_mnist",
        SHORT
        | {
            "variants": ("squashed",),
            "models": {"squashed": Squashed},
            "task.files": ("numbered_columns.csv",),
            "task.label_column": -1,
            "task.class_groups": "0+1+2,3+4",
            "task.scenario": "task",
            "task.standardise": True,
            "task.train_fraction": 0.6,
            "task.split_seed": 0,  # The seeds then have equal shapes, and share a compilation.
            "train.strategy": ("xdg",),
        },
        unbegun=1,
        correction="by class",
    ),
    # EWC's log-likelihood is the mean over the output bits. The optimiser's chain is the longest.
    "several_bits": Case(
        "boolean_123",
        SHORT
        | {
            "variants": ("dense",),
            "model.hidden": (8,),
            "train.protocol": "continual",
            "train.strategy": ("ewc", "derpp"),
            "train.ewc_strength": 100.0,
            "train.replay_capacity": 8,
            "train.clip_norm": 0.5,
            "train.schedule": "cosine",
            "train.reset_optimizer": False,
        },
        unbegun=1,
        correction="EWC",
    ),
    # The new classes take the old ones' outputs, the scaling is made anew, and SI starts afresh.
    "warm_start": Case(
        "own_data",
        _SCALED_UNDER_SI
        | {"task.files": ("cat_dog.csv", "ant_bee.csv"), "train.init_from": "../source/folder"},
        stop_step=1,
        unbegun=1,
        correction="warm start",
    ),
    "own_objects": Case(
        "own_data",
        SHORT
        | _CUES
        | {
            "variants": ("modulated",),
            "models": {"modulated": Modulated},
            "task.source": half_planes,
            "train.loss": adn.Loss(smoothed, confidence, score_name="confidence"),
            "train.optimizer": with_momentum,
            "record.probes": (adn.Probe(release_1.read_everything, "task", release_1.head_kernel),),
            "sweep": {"train.strategy": ["none", STAY_CLOSE]},
        },
        correction="your own",
    ),
    # This release took up a folder of format 1, and was stopped in the third task.
    "migrated": release_1.CASES["labels_replay"]._replace(
        stop_step=7, unbegun=1, inputs="../release_1/inputs", begun_as="release_1/labels_replay"
    ),
}

# The finished folders that make.py trains itself: the warm start's source, and a truth table.
FINISHED_CONFIGS = {
    "source": ("own_data", _SCALED_UNDER_SI | {"task.files": ("cat_dog.csv",), "seeds": 3}),
    "adder": (
        "truth_table",
        _MODULAR | {"task.files": ("adder.csv",), "model.modules": (4, 4), "train.max_epochs": 400},
    ),
}
# The manual's programs made the other finished folders, with these changes to their configs.
_ONE_EPOCH = _CUES | {"train.max_epochs": 1, "train.batch_size": 16}
SMALLER = {
    "usage": _ONE_EPOCH
    | {
        "seeds": 1,
        "task.num_tasks": 2,
        "task.num_bits": 8,
        "task.num_samples": 100,
        "model.hidden": (100,),
        "train.engine": "dense",
    },
    # The last two were the defaults of that release, which its folder has.
    "extending_sweep": _ONE_EPOCH
    | {"seeds": 1, "task.standardise": False, "train.target_accuracy": 0.99},
    "comparing": _ONE_EPOCH
    | {"seeds": 2, "task.num_tasks": 2, "train.engine": "dense", "record.weights": False},
}
FOLDERS_OF_PROGRAMS = ("kappa", "half_planes", "tuning", "confirmation")

RELEASE = Release(DATA, CASES, (*FINISHED_CONFIGS, *FOLDERS_OF_PROGRAMS))
