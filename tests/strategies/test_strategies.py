import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax import strategies
from adn_jax.losses import LOSSES, Loss
from adn_jax.strategies.importance import Anchored
from adn_jax.strategies.rehearsal import equal_quotas
from adn_jax.tasks.assembly import Rows, assemble
from tests.helpers import (
    SMOOTH,
    assert_close,
    assert_identical,
    assert_trained_alike,
    lesson,
    parts,
    states,
    tiny,
    train,
)

MLP = {"variants": "mlp"}


def one_task(x, labels, loss):
    rows = Rows(np.arange(len(x)), np.array(labels)[:, None])
    return assemble(np.array(x)[:, None], [(rows,) * 3], outputs=1, loss=loss)


@pytest.mark.parametrize("loss", ["hinge", "binary_cross_entropy"])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_the_fisher_is_the_mean_of_squared_gradients(loss, batch_size):
    fields = {"tasks": one_task([1, 2], [1, 0], loss), "task": 0, "batch_size": batch_size}
    own = lesson(**fields, loss=LOSSES[loss], logits=lambda params, batch: params["w"] * batch.x)
    ewc, params = strategies.ewc(1.0), {"w": jnp.zeros(())}
    assert ewc.end_task(ewc.init(params, own), params, own)[0].importance["w"] == 0.625


def test_the_ewc_penalty():
    state = Anchored(jnp.zeros(2), jnp.array([1.0, 2]))
    value, gradient = jax.value_and_grad(strategies.ewc(2.0).penalty, 1)(
        state, jnp.array([1.0, -2]), None
    )
    assert (value, gradient.tolist()) == (9, [2, -8])


def test_the_path_integral_leaves_out_the_penalty():
    class Constant(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x * self.param("w", nn.initializers.zeros, ())

    def squared(logits, labels):
        return jnp.sum((logits - labels) ** 2 / 2, axis=-1)

    tasks = one_task([1], [1], "hinge")
    learner = adn.learner(Constant(), optax.sgd(0.1), strategies.si(0.25), loss=squared)
    state = learner.init(jax.random.key(0), tasks)
    state = state.replace(strategy_state=Anchored({"w": -1.0}, {"w": 1.0}, {"w": 0.0}))
    state, info = learner.step(state, tasks, tasks.batch(tasks.train, 0))
    assert_close((state.params["w"], state.strategy_state.path["w"]), (0.05, 0.05), 1e-7)
    assert info.loss == 0.5


def test_importance_is_never_negative():
    state = Anchored(jnp.zeros(2), jnp.zeros(2), jnp.array([-0.2, 0.2]))
    state, _ = strategies.si(1.0, damping=1.0).end_task(state, jnp.ones(2), None)
    assert_close(state.importance, np.array([0, 0.1]), 1e-7)


@pytest.mark.slow
def test_replay_sees_only_its_buffer_and_gives_each_row_its_own_task():
    tasks = parts(
        tiny({"task.num_tasks": 3, "task.context_size": 30, "task.task_vector_size": 30})
    ).tasks
    tasks = tasks.replace(x=np.arange(250, dtype="f4")[:, None])
    linear = Loss(lambda logits, labels: logits, None, None)

    def weights_of_rows(key):
        # One parameter per task and row, so the gradient shows which were seen, and as what.
        fields = {"tasks": tasks, "task": 2, "key": key, "batch_size": 32, "loss": linear}
        own = lesson(**fields, logits=lambda params, b: params[b.task, b.x[:, 0].astype(int)])
        return jax.grad(strategies.replay(10).penalty, 1)((), jnp.zeros((3, 250)), own)

    seen = jax.vmap(weights_of_rows)(jax.random.split(jax.random.key(0), 50)).sum(axis=0) > 0
    assert seen.sum(axis=1).tolist() == [5, 5, 0]
    assert set(np.flatnonzero(seen[1])) <= set(tasks.train.rows[1])


def test_the_replay_buffer_is_full_whenever_there_are_enough_old_rows():
    counts = np.array([100, 3, 100, 100])
    quotas = [equal_quotas(counts * (np.arange(4) < seen), 40).tolist() for seen in range(5)]
    assert quotas == [[0] * 4, [40, 0, 0, 0], [37, 3, 0, 0], [19, 3, 18, 0], [13, 3, 12, 12]]
    assert equal_quotas(jnp.array([5, 7, 0]), 40).tolist() == [5, 7, 0]


@pytest.mark.slow
def test_hooks_of_a_step_see_its_batch_change_its_gradient_and_keep_a_state():
    def end_step(seen, params, lesson):
        return seen + lesson.batch.valid.sum(), params

    def gradient(seen, params, lesson, grads):
        assert lesson.batch_logits.shape == (32, 1)
        return grads | {"head": optax.tree.zeros_like(grads["head"])}

    own = adn.Strategy(lambda params, lesson: 0, gradient=gradient, end_step=end_step)
    changes = {"train.strategy": own, "train.optimizer": "sgd", "train.weight_decay": 0}
    start, first, _ = states(tiny(MLP | changes))
    assert first.strategy_state == (3 * 150,)
    assert_identical(first.params["head"], start.params["head"])
    assert (first.params["linear_0"]["bias"] != start.params["linear_0"]["bias"]).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["si", "ewc", "replay", "joint", "xdg", "si,xdg"])
def test_each_strategy_changes_the_second_task_under_hinge_loss(name):
    plain, own = states(tiny(MLP)), states(tiny(MLP | {"train.strategy": name}))
    if "xdg" not in name:
        assert_close(own[1].params, plain[1].params, 1e-5)
    assert (
        abs(own[2].params["linear_0"]["kernel"] - plain[2].params["linear_0"]["kernel"]).max()
        > 1e-3
    )


def test_xdg_trains_only_a_fifth_of_the_units_per_task():
    start, first, _ = states(tiny(MLP | {"train.strategy": "xdg"}))
    moved = abs(first.params["head"]["kernel"] - start.params["head"]["kernel"])[:, 0] > 1e-4
    assert moved.any() and not (moved & ~first.strategy_state[0]["linear_0/kernel"][0]).any()
    assert first.strategy_state[0]["linear_0/kernel"].sum(axis=1).tolist() == [13, 13]


@pytest.mark.slow
def test_combined_strategies_vmap_over_seeds(tmp_path):
    config = tiny(MLP | SMOOTH | {"seeds": 2, "train.strategy": "si,ewc,replay,xdg"})
    together, alone = (train(config, tmp_path / str(n), runs_per_device=n) for n in (2, 1))
    for run in alone.runs:
        assert_trained_alike(together.variables(run), alone.variables(run))


def test_a_frozen_weight_ignores_decay_and_leftover_momentum():
    def trainable(state, params, lesson):
        return jax.tree.map(lambda p: jnp.array(True), params) | {
            "head": {"kernel": lesson.task == 0, "bias": True}
        }

    changes = {"train.weight_decay": 0.5, "train.reset_optimizer": False, "train.max_epochs": 20}
    strategy = {"train.strategy": adn.Strategy(trainable=trainable)}
    _, first, second = states(tiny(MLP | changes | strategy))
    assert_identical(first.params["head"]["kernel"], second.params["head"]["kernel"])
    assert first.params["head"]["bias"] != second.params["head"]["bias"]
