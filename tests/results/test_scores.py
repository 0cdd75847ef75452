"""Scores outside 0 to 1, tasks of unequal size, and readings under restarts."""

import jax
import numpy as np
import optax
import pytest

import adn_jax as adn
from tests.helpers import SMOOTH, parts, tiny, train

forgetting = jax.jit(adn.probes.forgetting)


def test_forgetting_of_negative_scores_and_of_a_task_that_improves():
    assert forgetting(np.array([[-0.1, -9, -9], [-0.1, -0.5, -9], [-0.1, -0.5, -0.2]])) == 0
    assert forgetting(np.array([[0.6, 0.5], [0.9, 0.9]])) == pytest.approx(-0.3)


def test_adding_a_constant_to_all_scores_leaves_forgetting_as_it_is():
    for scores in np.random.default_rng(0).uniform(size=(10, 3, 3)):
        for constant in (-5, -0.5, 5):
            assert forgetting(scores + constant) - forgetting(scores) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("key", ["train.target_accuracy", "train.learned_accuracy"])
def test_only_an_own_score_may_have_a_target_above_one(key):
    def value(logits, labels):
        return logits[:, 0] ** 2

    parts(tiny({key: 30, "train.loss": adn.Loss(value, value, score_name="decibels")}))
    with pytest.raises(adn.InputError, match=f"{key} must be at most 1"):
        parts(tiny({key: 95}))


@pytest.mark.slow
def test_tasks_of_unequal_size_are_also_scored_over_all_rows():
    large, (x, y) = SMOOTH["task.source"]
    config = tiny(
        {"variants": "mlp", "model.hidden": "8", "task.source": [large, (x[:20], y[:20])]}
    )
    (run,) = train(config).runs
    first, second = run["accuracy"][-1]
    assert run["test_rows"] == [50, 4] and first != second
    assert run["accuracy_over_rows"] == pytest.approx((50 * first + 4 * second) / 54)
    table = dict(zip(*adn.report.summary_table([run]), strict=True))
    assert table["accuracy over all rows"] == f"{run['accuracy_over_rows']:.3f}"
    equal, _ = adn.report.summary_table([run | {"test_rows": [50, 50]}])
    assert "accuracy over all rows" not in equal


@pytest.mark.slow
def test_movement_is_measured_from_the_start_that_is_read():
    changes = {
        "model.hidden": "16",
        "train.protocol": "multi_task",
        "train.restarts": 4,
        "train.optimizer": optax.sgd(0.0),
        "train.max_epochs": 1,
        "record.probes": "movement",
    }
    results = train(tiny(changes))
    (run,) = results.runs
    assert run["best_start"] != 0
    assert results.arrays(run)["epoch/dwm_0"].max() < 1e-6

    learner, _, tasks = parts(tiny(changes))
    state = learner.init(jax.random.key(0), tasks)
    third = jax.tree.map(lambda leaf: leaf[2], state.starts.states.variables)
    assert learner.probe(state.replace(variables=third), tasks, "movement")["dwm_0"].max() < 1e-6
