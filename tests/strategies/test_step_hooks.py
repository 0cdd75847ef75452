"""Hooks that replace the batch, read its activations, and reset the optimiser."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.training.optimizers import reset_where
from tests.helpers import assert_close
from tests.models.own_nets import FLAT, KEY

MODEL = adn.models.MLP(2, (4,))
BATCH = FLAT.batch(FLAT.train, 0, np.arange(8))


def one_step(strategy, batch=BATCH):
    learner = adn.learner(MODEL, optax.adam(0.1), strategy)

    @jax.jit
    def step():
        start = learner.init(KEY, FLAT)
        return start, *learner.step(start, FLAT, batch)

    return step()


@pytest.mark.slow
def test_a_step_trains_on_the_replaced_batch_and_shows_its_activations():
    longer = FLAT.batch(FLAT.train, 1, np.arange(12))
    swap = adn.Strategy(replace_batch=lambda state, params, lesson: longer)
    watch = adn.Strategy(
        init=lambda params, lesson: jnp.zeros((12, 4)),
        end_step=lambda state, params, lesson: (lesson.batch_activations[0], params),
        reset_optimizer=lambda state, params, lesson: {
            "linear_0": {"kernel": jnp.arange(4) == 1, "bias": False},
            "head": {"kernel": False, "bias": True},
        },
    )
    start, state, info = one_step(adn.strategies.combine(swap, watch))
    _, plain, plain_info = one_step(None, longer)
    assert_close((state.params, info), (plain.params, plain_info), 1e-6)
    first = start.params["linear_0"]
    activations = np.maximum(np.asarray(longer.x) @ first["kernel"] + first["bias"], 0)
    assert_close(state.strategy_state[1], activations, 1e-6)
    for moment in ("mu", "nu"):
        expected = jax.tree.map(np.array, optax.tree.get(plain.opt_state, moment))
        assert expected["linear_0"]["kernel"][:, 1].all() and expected["head"]["bias"].all()
        expected["linear_0"]["kernel"][:, 1] = expected["head"]["bias"][:] = 0
        assert_close(optax.tree.get(state.opt_state, moment), expected, 1e-7)


def test_a_reset_gives_the_optimiser_s_own_first_values_to_the_right_array():
    params = {"w": jnp.ones(2), "inner": {"w": jnp.ones(2)}}
    chosen = {"w": np.array([True, False]), "inner": {"w": False}}
    optimizer = optax.adagrad(1.0, initial_accumulator_value=0.5)

    @jax.jit
    def reset():
        _, state = optimizer.update(params, optimizer.init(params))
        return optax.tree.get(reset_where(optimizer, state, params, chosen), "sum_of_squares")

    assert jax.tree.map(np.ndarray.tolist, jax.device_get(reset())) == {
        "w": [0.5, 1.5],
        "inner": {"w": [1.5, 1.5]},
    }


def task_per_row(state, params, lesson):
    return lesson.batch._replace(task=jnp.zeros(len(lesson.batch.x), int))


def everywhere(state, params, lesson):
    return jax.tree.map(lambda _: True, params)


@pytest.mark.parametrize(
    ("hooks", "options", "named"),
    [
        ({"replace_batch": lambda s, p, lesson: lesson.batch.x}, {}, "must return a Batch"),
        ({"replace_batch": lambda s, p, own: own.batch._replace(x=own.batch.x[:3])}, {}, "labels"),
        ({"replace_batch": lambda state: state}, {}, "replace_batch(state, params, lesson)"),
        ({"replace_batch": task_per_row, "gate": lambda s, params, t: params}, {}, "of one task"),
        ({"reset_optimizer": lambda *_: {"w": True}}, {}, "reset_optimizer failed"),
        ({"reset_optimizer": everywhere}, {"optimizer": optax.lbfgs()}, "one entry for each"),
        ({"reset_optimizer": everywhere}, {"engine": "sparse"}, "without reset_optimizer"),
        ({"active_units": lambda *_: {3: np.ones(4)}}, {}, "only 1 layer(s) are exposed"),
        ({"active_units": lambda *_: {0: np.ones(5)}}, {}, "active_units failed"),
        ({"freeze_statistics": lambda *_: np.ones(2)}, {}, "must return a scalar"),
    ],
)
def test_a_hook_that_cannot_be_served_gets_one_line_before_any_compilation(hooks, options, named):
    options = {"optimizer": optax.adam(0.1), "strategy": adn.Strategy(**hooks)} | options
    with pytest.raises(adn.InputError) as refusal:
        jax.eval_shape(adn.learner(MODEL, **options).init, KEY, FLAT)
    assert named in str(refusal.value) and "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("hooks", "advice"),
    [
        ({"penalty": adn.strategies.Quadratic(1.0)}, r"init must return Anchored\("),
        ({"after_step": adn.strategies.path_integral}, r"Anchored\(anchor, importance, path\)"),
        (
            {"penalty": adn.strategies.Rehearsal(lambda state, params, lesson: [])},
            r"function\(state, lesson\) returns a list of pairs",
        ),
    ],
)
def test_a_declared_hook_that_fails_is_told_its_own_form(hooks, advice):
    strategy = adn.strategies.combine(adn.Strategy(**hooks))
    with pytest.raises(adn.InputError, match=advice) as refusal:
        adn.learner(MODEL, optax.adam(0.1), strategy).init(KEY, FLAT)
    assert "it is called as" not in str(refusal.value)
