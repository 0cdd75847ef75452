"""Single steps, against epochs and with optimisers that are no plain transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.randomness import Purpose
from adn_jax.training.batches import shuffled
from adn_jax.training.setup import Draws
from tests.helpers import assert_close, assert_identical, parts, tiny

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(40, 3))
TASKS = adn.tasks.labelled_tasks([(X, X[:, 0] > 0)], 0.8, 0)  # It has 32 training rows.
BATCH = TASKS.batch(TASKS.train, 0)
LINEAR = adn.models.MLP(2, hidden=())


@pytest.mark.slow
def test_an_epoch_equals_its_steps():
    strategy, optimizer = adn.strategies.reservoir(8), optax.sgd(0.1, momentum=0.9)
    learner = adn.learner(
        LINEAR, optimizer, strategy, batch_size=12, max_epochs=2, schedule="linear"
    )
    start = stepped = learner.init(KEY, TASKS)
    for positions in shuffled(start.epoch_key(Purpose.BATCHES), BATCH.valid, 12, Draws()):
        stepped, _ = learner.step(stepped, TASKS, TASKS.batch(TASKS.train, 0, positions))
    whole, _ = learner.epoch(start, TASKS)
    for field in ("variables", "opt_state", "strategy_state"):
        assert_close(getattr(stepped, field), getattr(whole, field), 1e-6)


@pytest.mark.slow
def test_multi_task_steps_are_kept_and_a_diverged_one_ends_the_run():
    learner = adn.learner(LINEAR, optax.sgd(0.1), protocol="multi_task")
    start = learner.init(KEY, TASKS)
    stepped, _ = learner.step(start, TASKS, BATCH)
    assert optax.tree.norm(optax.tree.sub(stepped.params, start.params)) > 0
    assert_identical(learner.next_task(stepped, TASKS).params, stepped.params)
    broken, _ = learner.step(start, TASKS, BATCH._replace(x=BATCH.x * np.nan))
    assert broken.diverged and broken.finished and not stepped.task_done


@pytest.mark.slow
def test_each_step_has_fresh_input_noise():
    rows = 4000
    tasks = adn.tasks.labelled_tasks([(np.zeros((5, 1)), np.zeros(5))], 0.6, 0, regression=True)
    batch = tasks.batch(tasks.train, 0, np.zeros(rows, int))
    scale = (lambda key, x: {"w": np.float32(1)}, lambda params, x: params["w"] * x)
    learner = adn.learner(scale, optax.sgd(0.0), input_noise=0.5)
    state, first = learner.step(learner.init(KEY, tasks), tasks, batch)
    _, second = learner.step(state, tasks, batch)
    assert first.loss != second.loss
    assert [first.loss, second.loss] == pytest.approx([0.25, 0.25], abs=0.02)


@pytest.mark.slow
def test_four_accumulated_batches_of_8_are_one_of_32():
    def trained(optimizer, batch_size):
        learner = adn.learner(LINEAR, optimizer, batch_size=batch_size)
        return learner.epoch(learner.init(KEY, TASKS), TASKS)[0].params

    accumulated = trained(optax.MultiSteps(optax.adam(0.1), 4), 8)
    assert_close(accumulated, trained(optax.adam(0.1), 32), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [optax.MultiSteps(optax.sgd(0.1), 4), lambda rate: optax.MultiSteps(optax.sgd(rate), 4)],
)
def test_a_config_takes_accumulated_batches(optimizer):
    learner, _, tasks = parts(tiny({"train.optimizer": optimizer, "train.clip_norm": 1.0}))
    state = start = learner.init(KEY, tasks)
    moved = []
    for _ in range(4):
        state, _ = learner.step(state, tasks, tasks.batch(tasks.train, 0, np.arange(32)))
        moved.append(bool(optax.tree.norm(optax.tree.sub(state.params, start.params)) > 0))
    assert moved == [False, False, False, True]


@pytest.mark.slow
def test_sophia_lowers_the_loss():
    learner = adn.learner(LINEAR, optax.contrib.sophia(0.05), max_epochs=5, target_accuracy=None)
    _, history = learner.train(KEY, TASKS)
    assert (np.diff(history.loss[0]) < 0).all()


def test_lookahead_is_refused():
    learner = adn.learner(LINEAR, optax.lookahead(optax.sgd(0.1), 2, 0.5))
    with pytest.raises(adn.InputError, match="lookahead needs a fast and a slow copy"):
        jax.eval_shape(learner.init, KEY, TASKS)


FREE = optax.contrib.schedule_free_adamw(0.1, weight_decay=0.1)
LINE = (
    lambda key, x: {"w": jnp.ones((3, 2)), "b": jnp.ones(2)},
    lambda params, x: x @ params["w"] + params["b"],
)


def optax_s_own_average(optimizer, params, steps):
    def loss(params):
        logits = LINE[1](params, BATCH.x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, BATCH.labels).mean()

    def step(carry, _):
        params, opt_state = carry
        updates, opt_state = optimizer.update(jax.grad(loss)(params), opt_state, params)
        return (optax.apply_updates(params, updates), opt_state), None

    (params, opt_state), _ = jax.lax.scan(step, (params, optimizer.init(params)), length=steps)
    free = optax.tree.get(opt_state, "ScheduleFreeState")
    return params | {"w": (params["w"] - 0.1 * free.z["w"]) / 0.9}, params


@pytest.mark.slow
def test_a_schedule_free_optimiser_is_scored_and_kept_at_its_averaged_weights(caplog):
    parts = optax.partition({"w": FREE, "b": optax.sgd(0.1)}, {"w": "w", "b": "b"})
    optimizer = optax.chain(optax.clip(1.0), parts)
    learner = adn.learner(LINE, optimizer, max_epochs=10, target_accuracy=None)
    state, _ = learner.train(KEY, TASKS)
    averaged, in_training = optax_s_own_average(optimizer, LINE[0](KEY, X), 10)
    assert np.abs(averaged["w"] - in_training["w"]).max() > 0.02
    assert_close(state.params, averaged, 1e-5)
    assert_close(learner.predict(state, TASKS, BATCH.x), LINE[1](averaged, BATCH.x), 1e-4)
    assert not caplog.text


@pytest.mark.slow
def test_a_schedule_free_optimiser_keeps_what_a_strategy_sets_and_freezes():
    strategy = adn.strategies.Strategy(
        start_task=lambda memory, params, lesson: (memory, optax.tree.scale(3.0, params)),
        trainable=lambda memory, params, lesson: {"w": True, "b": False},
    )
    learner = adn.learner(LINE, FREE, strategy, max_epochs=10, target_accuracy=None)
    state, _ = learner.train(KEY, TASKS)
    frozen = optax.partition({"w": FREE, "b": optax.set_to_zero()}, {"w": "w", "b": "b"})
    averaged, _ = optax_s_own_average(frozen, optax.tree.scale(3.0, LINE[0](KEY, X)), 10)
    assert_close(state.params, averaged, 1e-5)
    assert state.params["b"].tolist() == [3, 3]
