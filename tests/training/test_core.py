"""The pure core, against `adn.run` and against itself."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from tests.helpers import ROOT, SMOOTH, assert_close, assert_identical, tiny, train

KEY = jax.random.key(0)
MODEL = adn.models.ADN(1, (64,), 0.125, segments=2, dendrite_sparsity=0.5)
ADAMW = optax.adamw(0.01, 0.9, 0.98, weight_decay=1e-6)
SIZES = {"context_size": 24, "task_vector_size": 24, "vector_ones": 10}


def cued(seed):
    """The tasks of `tiny()`, built without a config."""
    tasks = adn.tasks.parity(seed, num_tasks=2, num_bits=8, support_size=2, num_samples=250)
    return adn.tasks.with_cues(tasks, seed, "u", "u", **SIZES)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dense", "sparse"])
def test_train_gives_the_run_of_the_same_seed(engine):
    changes = {"first_seed": 3, "train.engine": engine, "train.target_accuracy": 0.6}
    results = train(tiny(SMOOTH | changes | {"train.max_epochs": 12}))
    (run,) = results.runs
    tasks = adn.tasks.labelled_tasks(SMOOTH["task.source"], 0.6, split_seed=3)
    tasks = adn.tasks.with_cues(tasks, 3, "u", "u", **SIZES)
    assert_identical(results.tasks(run), tasks)
    model = MODEL.clone(outputs=2)
    learner = adn.learner(model, ADAMW, max_epochs=12, target_accuracy=0.6, engine=engine)
    state, history = learner.train(jax.random.key(3), tasks)
    assert history.epochs.tolist() == run["epochs"] and min(run["epochs"]) < 12
    assert_close(state.variables, results.variables(run), 1e-4)
    for name in ("accuracy", "validation_matrix", "untrained_accuracy"):
        assert_close(getattr(history, name), np.array(run[name]), 1e-6)
    assert_close(history.loss, results.arrays(run)["curves/loss"], 1e-5)


@pytest.mark.slow
def test_a_loop_of_epochs_and_tasks_is_train():
    tasks = adn.tasks.with_cues(adn.tasks.labelled_tasks(SMOOTH["task.source"], 0.6, 0))
    model = adn.models.MLP(2, (16,))
    learner = adn.learner(model, ADAMW, adn.strategies.si(1.0), max_epochs=2, target_accuracy=None)
    state, accuracy = learner.init(KEY, tasks), []
    while not state.finished:
        while not state.task_done:
            state, info = learner.epoch(state, tasks)
        accuracy.append(learner.evaluate(state, tasks))
        state = learner.next_task(state, tasks)
    trained, history = learner.train(KEY, tasks)
    assert_close(state, trained, 1e-5)
    assert_close(np.array(accuracy), history.accuracy, 1e-6)
    assert_close(info.validation_accuracy, history.validation_matrix[1, 1], 1e-6)


@pytest.mark.slow
@pytest.mark.accelerator
def test_a_full_batch_step_is_an_epoch_and_plain_gradient_descent():
    tasks, model = cued(0), adn.models.MLP(1, (16,))
    learner = adn.learner(model, optax.sgd(0.1), batch_size=None)
    start, batch = learner.init(KEY, tasks), tasks.batch(tasks.train, 0)

    def hinge(params):
        logits = model.apply({"params": params}, *tasks.model_inputs(batch.x, 0))
        return optax.hinge_loss(logits, 2 * batch.labels - 1).mean()

    loss, grads = jax.value_and_grad(hinge)(start.params)
    expected = optax.tree.add_scale(start.params, -0.1, grads)
    for state, info in (learner.step(start, tasks, batch), learner.epoch(start, tasks)):
        assert_close((state.params, info.loss), (expected, loss), 1e-6)
    assert_close(learner.loss(start, tasks, "train")[0], loss, 1e-6)


@pytest.mark.slow
def test_stacked_tasks_give_each_seed_its_own_run():
    learner = adn.learner(MODEL, ADAMW, max_epochs=1, target_accuracy=None)
    keys = jax.vmap(jax.random.key)(jnp.arange(2))
    _, history = jax.vmap(learner.train)(keys, adn.tasks.stack([cued(0), cued(1)]))
    _, alone = learner.train(jax.random.key(1), cued(1))
    assert_close(history.loss[1], alone.loss, 1e-4)
    assert (history.loss[0] != history.loss[1]).all()


def test_seeds_with_other_numbers_of_rows_stack():
    x, y = SMOOTH["task.source"][0]
    few, many = (adn.tasks.labelled_tasks([(x, y)], share, 0) for share in (0.2, 0.6))
    stacked = adn.tasks.stack([few, many])
    assert stacked.train.counts.tolist() == [[50], [150]] and stacked.train.padded


@pytest.mark.slow
@pytest.mark.parametrize("rows", [(250, 250), (250, 120)])
def test_the_gradient_through_training_is_the_finite_difference(rows):
    data = [(x[:n], y[:n]) for (x, y), n in zip(SMOOTH["task.source"], rows, strict=True)]
    tasks = adn.tasks.labelled_tasks(data, 0.6, 0)

    def final_loss(rate):
        model = adn.models.MLP(2, ())
        learner = adn.learner(model, optax.sgd(rate), max_epochs=2, target_accuracy=None)
        return learner.loss(learner.train(KEY, tasks)[0], tasks).mean()

    both = jax.jit(jax.value_and_grad(final_loss))
    difference = (both(0.11)[0] - both(0.09)[0]) / 0.02
    assert (
        float(both(0.1)[1]) == pytest.approx(float(difference), rel=0.02) and abs(difference) > 0.05
    )


def test_the_sparse_engine_says_that_it_has_no_derivative():
    def final_loss(rate):
        learner = adn.learner(
            MODEL, optax.adam(rate), max_epochs=1, target_accuracy=None, engine="sparse"
        )
        return learner.loss(learner.train(KEY, cued(0))[0], cued(0)).mean()

    with pytest.raises(adn.InputError, match='engine="dense"'):
        jax.grad(final_loss)(0.1)


@pytest.mark.slow
def test_new_contexts_are_not_taken_for_sparse_ones():
    tasks = cued(0).replace(contexts=np.random.default_rng(0).normal(size=(2, 24)).astype("f4"))
    dense, sparse = (adn.learner(MODEL, ADAMW, engine=name) for name in ("dense", "sparse"))
    state = dense.init(KEY, tasks)
    assert_close(sparse.loss(state, tasks), dense.loss(state, tasks), 1e-5)


@pytest.mark.slow
def test_r_squared_is_that_of_numpy():
    x = np.random.default_rng(0).normal(size=(200, 3))
    data = [(x, np.stack([x[:, 0] * 2 + 5, x[:, 1] ** 2], axis=1)), (x[:90], x[:90, :2])]
    results = train(tiny({"variants": "mlp", "task.source": data, "train.loss": "squared_error"}))
    (run,) = results.runs
    tasks, (model, variables) = results.tasks(run), results.model(run)
    for task in range(2):
        x, y, valid, _ = tasks.batch(tasks.test, task)
        errors = (model.apply(variables, *tasks.model_inputs(x, task)) - y)[valid]
        explained = 1 - np.mean(errors**2) / np.var(y[valid], axis=0).mean()
        assert run["accuracy"][-1][task] == pytest.approx(float(explained), abs=1e-4)
    assert "final average R²" in adn.report.as_text(adn.report.summary_table(results.runs))
    assert "R²" in adn.report.average_accuracy(results).axes[0].get_ylabel()


@pytest.mark.slow
def test_each_row_is_scored_with_the_cues_of_its_nearest_mean():
    x = np.random.default_rng(0).normal(size=(3000, 8))
    data = [(x + shift, x[:, 0] > 0) for shift in (0, 0.2, 0.4)]
    tasks = adn.tasks.labelled_tasks(data, 0.6, 0)
    tasks = adn.tasks.with_cues(tasks, contexts=None, task_vectors="u", scenario="domain")
    learner = adn.learner(adn.models.MLP(2, (16,)), optax.sgd(0.1))
    state = learner.init(KEY, tasks).replace(task=jnp.int32(1))
    expected = []
    for task in range(3):
        rows, labels, _, _ = tasks.batch(tasks.test, task)
        guesses = np.linalg.norm(rows[:, None] - tasks.means[:2], axis=2).argmin(axis=1)
        expected.append(np.mean(learner.predict(state, tasks, rows, guesses).argmax(1) == labels))
    assert_close(learner.evaluate(state, tasks), np.array(expected), 1e-6)


@pytest.mark.slow
def test_a_loss_of_one_s_own_brings_its_score():
    loss = adn.Loss(
        value=lambda y, labels: jnp.abs(y - labels)[:, 0],
        score=lambda y, labels: -jnp.abs(y - labels)[:, 0],
        score_name="minus the error",
    )
    x = np.random.default_rng(0).normal(size=(200, 3))
    results = train(
        tiny({"variants": "mlp", "task.source": [(x, x[:, 0])] * 2, "train.loss": loss})
    )
    (run,) = results.runs
    arrays = results.arrays(run)
    assert (
        run["score"] == "minus the error" and run["accuracy"][1][1] > run["untrained_accuracy"][1]
    )
    assert_close(arrays["curves/train_accuracy"], -arrays["curves/loss"], 1e-6)


@pytest.mark.slow
def test_float64_mode_changes_nothing():
    script = """
import jax, optax
from tests.helpers import assert_trained_alike
from tests.training.test_core import *
results = train(tiny())
def variables(rate):
    optimizer = optax.adamw(rate, 0.9, 0.98, weight_decay=1e-6)
    learner = adn.learner(MODEL, optimizer, max_epochs=3, target_accuracy=None)
    return learner.train(KEY, cued(0))[0].variables
core = jax.jit(variables)(0.01)
assert_trained_alike(core["params"], results.variables(results.runs[0])["params"])
print(core["params"]["head"]["bias"].dtype, results.runs[0]["accuracy"])
"""
    environment = os.environ | {"JAX_ENABLE_X64": "1"}
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert process.stdout.strip() == f"float32 {train(tiny()).runs[0]['accuracy']}", process.stderr
