"""Restarts, whole tables, and what counts as learned."""

import jax
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.results.summary import Outcome, summarise
from tests.helpers import all_arrays, assert_close, assert_identical, parts, train

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
SMALL = {"variants": "modular", "seeds": 1, "train.max_epochs": 12, "train.restarts": 4}


def boolean(changes=None):
    return adn.preset("boolean_12", SMALL | (changes or {}))


def seen_rows(model, variables, tasks):
    """The accuracy on the training and validation rows together, by plain NumPy."""
    right = []
    for split in (tasks.train, tasks.validation):
        for task in range(tasks.num_tasks):
            rows = slice(split.counts[task])
            logits = model.apply(
                variables, *tasks.model_inputs(tasks.x[split.rows[task, rows]], task)
            )
            right.append((np.asarray(logits) > 0) == split.labels[task, rows])
    return np.concatenate(right).mean()


@pytest.mark.parametrize("changes", [{}, {"variants": "dense", "model.pruning": 0.5}])
def test_the_best_start_and_epoch_are_kept_and_no_test_row_is_read(changes):
    quick = {"train.max_epochs": 4, "train.batch_size": 2, "train.learning_rate": 0.02}
    quick["train.weight_decay"] = 0
    learner, model, tasks = parts(boolean(changes | quick))
    spoiled = tasks.replace(test=tasks.test.replace(labels=1 - tasks.test.labels))
    state = other = learner.init(KEY, tasks)
    starts = []
    for _ in range(4):
        state, other = learner.epoch(state, tasks)[0], learner.epoch(other, spoiled)[0]
        stacked = jax.device_get(state.starts.states.variables)
        starts.append([jax.tree.map(lambda leaf, i=i: leaf[i], stacked) for i in range(4)])
    assert_identical(state, other)
    scores = np.array([[seen_rows(model, own, tasks) for own in epoch] for epoch in starts])
    assert len(np.unique(scores)) > 2
    epoch, start = state.starts.best_epoch - 1, state.starts.best_start
    assert scores[epoch, start] == scores.max()
    assert_identical(learner.next_task(state, tasks).variables, starts[epoch][start])


def test_the_first_start_is_the_run_without_restarts():
    several, _, tasks = parts(boolean())
    one = parts(boolean({"train.restarts": 1})).learner
    plain, restarted = (own.epoch(own.init(KEY, tasks), tasks)[0] for own in (one, several))
    first = jax.tree.map(lambda leaf: leaf[0], restarted.starts.states.params)
    assert_close(first, plain.params, 1e-5)


@pytest.mark.parametrize("rule", ["fit", "validation"])
def test_a_single_start_keeps_its_best_epoch_by_the_rule(rule):
    changes = {
        "variants": "dense",
        "model.hidden": 16,
        "train.restarts": 1,
        "train.keep_epoch": rule,
    }
    learner, model, tasks = parts(boolean(changes | {"task.train_fraction": 0.9}))
    state, epochs, validation = learner.init(KEY, tasks), [], []
    for _ in range(25):
        state, info = learner.epoch(state, tasks)
        epochs.append(jax.device_get(state.variables))
        validation.append(info.validation_accuracy)
    kept = learner.next_task(state, tasks).variables
    if rule == "validation":
        assert_identical(kept, epochs[np.argmax(validation)])
    else:
        fits = [seen_rows(model, variables, tasks) for variables in epochs]
        assert fits[state.starts.best_epoch - 1] == max(fits) > fits[np.argmax(validation)]
        assert_identical(kept, epochs[state.starts.best_epoch - 1])


def test_a_start_that_diverges_drops_out():
    learner, _, tasks = parts(boolean())
    state = learner.init(KEY, tasks)

    def with_broken(count):
        states = state.starts.states
        params = jax.tree.map(lambda leaf: leaf.at[:count].set(np.nan), states.params)
        return state.replace(starts=state.starts.replace(states=states.with_params(params)))

    after, info = learner.epoch(with_broken(3), tasks)
    assert not after.diverged and after.starts.best_start == 3 and np.isfinite(info.loss)
    assert learner.epoch(with_broken(4), tasks)[0].diverged


def test_a_run_with_restarts_resumes_and_is_charged_for_them_all(tmp_path):
    def stop(run, task, step, scalars):
        raise KeyError

    with pytest.raises(KeyError):
        train(boolean(), tmp_path / "stopped", on_scalars=stop)
    assert any((tmp_path / "stopped" / "checkpoints").iterdir())
    resumed, whole = (train(boolean(), tmp_path / name) for name in ("stopped", "whole"))
    assert_identical(all_arrays(resumed), all_arrays(whole))
    (run,) = whole.runs
    assert run["operations"] == 4 * 3 * 864 * 88 * 12
    scores = 88 * run["train_accuracy"] + 20 * run["validation_accuracy"]
    assert seen_rows(*whole.model(run), whole.tasks(run)) == pytest.approx(scores / 108)


def test_restarts_are_refused_where_they_mean_nothing(refused):
    assert "multi_task" in refused("run", "demo", "--config.train.restarts=2", "--dry-run")
    learner, _, tasks = parts(boolean())
    with pytest.raises(adn.InputError, match="use epoch"):
        learner.step(learner.init(KEY, tasks), tasks, tasks.batch(tasks.train, 0))


def test_a_whole_table_reports_training_accuracy_alone(tmp_path, adn_command, refused):
    flags = ["--config.train.max_epochs=3", "--config.train.restarts=2", "--out", tmp_path / "a"]
    code, out, _ = adn_command("run", "truth_table", *flags)
    assert code == 0 and "train accuracy" in out and "test" not in out
    results = adn.load_run(tmp_path / "a")
    (run,) = results.runs
    assert run["test_accuracy"] is run["validation_accuracy"] is None
    assert run["train_accuracy"] == pytest.approx(
        seen_rows(*results.model(run), results.tasks(run))
    )
    assert results.tasks(run).train.counts.tolist() == [64, 64]
    assert results.best().validation == run["train_accuracy"]
    assert adn_command("report", tmp_path / "a")[0] == 0
    whole = "--config.task.train_fraction=1", "--dry-run"
    assert "no validation rows" in refused("run", "demo", *whole)
    continual = "--config.train.protocol=continual"
    assert "multi_task" in refused("run", "boolean_12", continual, *whole)


@pytest.mark.parametrize(
    ("train_score", "test_score", "learned", "epochs"),
    [(1.0, 1.0, True, 3), (0.44, 1.0, False, 4), (1.0, 0.44, False, 4)],
)
def test_lucky_validation_rows_are_not_learning(train_score, test_score, learned, epochs):
    learner, model, tasks = parts(boolean({"variants": "shared"}))
    arrays = {
        "curves/validation_accuracy": np.float32([[0.96, 0.5, 0.96, 1]]),
        "curves/train_accuracy": np.float32([[0.5, 0.9, 0.96, 1]]),
        "task/accuracy": np.float32([[0.5, 0.5], [test_score] * 2]),
        "task/train_accuracy": np.float32([0.5, train_score]),
    }
    variables = jax.eval_shape(learner.init, KEY, tasks).variables
    run = check_config(boolean({"variants": "shared", "train.restarts": 1})).runs()[0]
    outcome = Outcome(variables, arrays, np.array([4]), False, 0)
    entry = summarise(run, learner.setup(tasks), model, tasks, outcome)
    assert entry["learned"] is learned and entry["epochs_charged"] == epochs
    # Six slots of 72, or of 3 × 74 for the pool; and 136 for picking inputs and outputs.
    assert entry["operations_picked_only"] == 3 * (6 * 72 + 136) * 88 * epochs
    assert entry["operations"] == 3 * (6 * 222 + 136) * 88 * epochs


@pytest.mark.parametrize("engine", ["dense", "auto"])
def test_each_kind_of_selection_has_its_rate(engine):
    changes = {"variants": "shared", "train.restarts": 1, "train.batch_size": "full"}
    changes |= {"train.module_selection_rate": 0.3, "train.engine": engine}
    learner, _, tasks = parts(boolean(changes))
    before = learner.init(KEY, tasks)
    moved = optax.tree.sub(learner.epoch(before, tasks)[0].params, before.params)
    steps = [moved["selection"]["modules_0"], moved["selection"]["inputs_0"], moved["pool"]["bias"]]
    # Adam's first step is as long as the rate.
    assert [np.abs(step).max() for step in steps] == pytest.approx([0.3, 0.1, 0.01], rel=1e-3)
