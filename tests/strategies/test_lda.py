"""`lda` against a direct solve on all rows."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.tasks import discriminant
from tests.helpers import assert_identical, train

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
Y = RNG.choice(6, 900, p=[0.1, 0.1, 0.1, 0.2, 0.2, 0.3])
X = (RNG.normal(size=(900, 5)) @ RNG.normal(size=(5, 5)) + RNG.normal(size=(6, 5))[Y] + 20).astype(
    "f"
)


def centred(logits):
    return logits - logits.mean(axis=1, keepdims=True)


def direct(x, y, new, shrinkage):
    """Each class's log-density at the `new` rows, in float64."""
    x, new = np.asarray(x, float), np.asarray(new, float)
    means = np.stack([x[y == label].mean(axis=0) for label in range(6)])
    covariance = np.cov((x - means[y]).T, bias=True)
    covariance += shrinkage * (
        np.trace(covariance) / len(covariance) * np.eye(len(covariance)) - covariance
    )
    offsets = new[:, None] - means
    return centred(-np.einsum("rcf,fg,rcg->rc", offsets, np.linalg.inv(covariance), offsets) / 2)


def training_rows(tasks):
    batches = [jax.device_get(tasks.batch(tasks.train, task)) for task in tasks.present]
    return [np.concatenate([own[field][own.valid] for own in batches]) for field in (0, 1)]


def in_groups(*groups):
    return [(X[np.isin(Y, group)], Y[np.isin(Y, group)]) for group in groups]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "shrinkage", "protocol"),
    [
        ([range(6)], 0.01, "continual"),
        ([[5], [0, 3], [4, 1, 2]], 0.01, "continual"),
        ([[0, 1, 2], [2, 3], [4, 5, 0]], 1.0, "continual"),
        ([[2, 3], [0, 5], [1, 4]], 0.1, "stream"),
    ],
)
def test_lda_equals_a_direct_solve_in_any_order_and_grouping(
    groups, shrinkage, protocol, monkeypatch
):
    monkeypatch.setattr(discriminant, "_BLOCK_ROWS", 100)
    monkeypatch.setattr(discriminant, "_BAND_ROWS", 2)
    tasks = adn.tasks.labelled_tasks(in_groups(*groups), 0.8, 0)
    strategy, options = adn.strategies.lda(shrinkage), {"max_epochs": 2, "protocol": protocol}
    learner = adn.learner(adn.models.MLP(6, ()), optax.adamw(0.1), strategy, **options)
    state, _ = learner.train(KEY, tasks)
    wanted = direct(*training_rows(tasks), X, shrinkage)
    np.testing.assert_allclose(centred(learner.predict(state, tasks, X)), wanted, atol=5e-3)


@pytest.mark.slow
def test_lda_leaves_a_layer_of_winners_as_drawn_and_solves_on_its_outputs():
    model = adn.models.ADN(6, (24,), 0.5, segments=0, weight_sparsity=0)
    tasks = adn.tasks.labelled_tasks(
        [(x - 20, y) for x, y in in_groups([0, 1, 2], [3, 4, 5])], 0.8, 0
    )
    learner = adn.learner(model, optax.adamw(0.1), adn.strategies.lda(0.1), max_epochs=1)
    state, history = learner.train(KEY, tasks)
    layer = state.params["linear_0"]
    assert_identical(layer, learner.init(KEY, tasks).params["linear_0"])

    def winners(x):
        y = np.asarray(x @ layer["kernel"] + layer["bias"])
        return y * (y >= np.sort(y, axis=1)[:, [-12]])

    x, y = training_rows(tasks)
    wanted = direct(winners(x), y, winners(X - 20), 0.1)
    np.testing.assert_allclose(centred(learner.predict(state, tasks, X - 20)), wanted, atol=5e-3)
    assert history.accuracy[0, 1] == 0  # No class wins before it has rows.


@pytest.mark.slow
def test_lda_goes_on_across_a_warm_start_without_the_old_rows(tmp_path):
    changes = {"variants": "linear", "seeds": 1, "train.strategy": "lda", "train.max_epochs": 1}
    changes |= {"task.standardise": False, "task.scenario": "class"}
    old, new = in_groups([0, 1], [2]), in_groups([3, 4, 5])
    first = train(adn.preset("own_data", changes | {"task.source": old}), tmp_path)
    later = {"task.source": new, "train.init_from": str(tmp_path)}
    second = train(adn.preset("own_data", changes | later))
    rows = [training_rows(own.tasks(own.runs[0])) for own in (first, second)]
    wanted = direct(*map(np.concatenate, zip(*rows, strict=True)), X, 0.01)
    np.testing.assert_allclose(centred(second.predictor()(X)), wanted, atol=5e-3)

    (run,) = first.runs
    (own, _), last = run["accuracy"]
    curve = [own, np.average(last, weights=run["test_rows"])]
    assert run["incremental_curve"] == pytest.approx(curve) != run["average_accuracy"]
    assert run["incremental_accuracy"] == pytest.approx(np.mean(curve))
    assert second.runs[0]["incremental_accuracy"] == pytest.approx(second.runs[0]["accuracy"][2][2])
    assert "incremental accuracy" in adn.report.summary_table(first)[0]


class Squashed(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(6)(nn.tanh(nn.Dense(4)(x)))


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (adn.models.ADN(6, (8,), 0.5, segments=0), Y, "all weights of the head"),
        (Squashed(), Y, "make it adn.layers.SparseLinear"),
        (adn.models.MLP(1, ()), X[:, 0], "class labels"),
    ],
)
def test_a_head_that_lda_cannot_solve_for_is_refused(model, labels, message):
    tasks = adn.tasks.labelled_tasks([(X, labels)], 0.8, 0, regression=labels is not Y)
    with pytest.raises(adn.InputError, match=message):
        jax.eval_shape(adn.learner(model, optax.sgd(0.1), adn.strategies.lda()).init, KEY, tasks)


INFERRING = {"variants": "u_u", "seeds": 1, "model.hidden": 16, "model.kappa": 0.25}
INFERRING |= {"task.inference": "lda", "train.lda_shrinkage": 0.2, "task.standardise": False}
INFERRING |= {"train.max_epochs": 2, "task.context": "one_hot", "task.task_vector": "none"}
INFERRING |= {"model.dendrite_sparsity": 0.0}


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["class", "domain"])
@pytest.mark.parametrize("start", ["in one go", "warm"])
def test_inference_by_lda_picks_the_task_of_the_class_of_a_direct_solve(scenario, start, tmp_path):
    groups = in_groups([0, 1], [2, 3], [4, 5])
    if scenario == "domain":  # Each task then numbers its classes from 0.
        groups = [(x, y % 2) for x, y in groups]
    changes, runs = INFERRING | {"task.scenario": scenario}, []
    if start == "warm":
        runs.append(train(adn.preset("own_data", changes | {"task.source": groups[:2]}), tmp_path))
        changes, groups = changes | {"train.init_from": str(tmp_path)}, groups[2:]
    runs.append(train(adn.preset("own_data", changes | {"task.source": groups})))
    x = np.concatenate([training_rows(own.tasks(own.runs[0]))[0] for own in runs])
    y = Y[(x[:, None] == X).all(axis=2).argmax(axis=1)]
    wanted = direct(x, y, X, 0.2).argmax(axis=1) // 2
    np.testing.assert_array_equal(runs[-1].predictor().on_values(X, None)[1], wanted)


def assert_holds_each_row_once(known, x, labels):
    within = x - np.stack([x[labels == label].mean(axis=0) for label in range(6)])[labels]
    np.testing.assert_array_equal(known.counts[0], np.bincount(labels))
    np.testing.assert_allclose(known.scatter[0], within.T @ within, rtol=1e-3, atol=0.1)


@pytest.mark.slow
def test_inference_by_lda_on_a_trunk_counts_each_row_once():
    tasks = adn.tasks.labelled_tasks(in_groups([0, 1], [2, 3], [4, 5]), 0.8, 0)
    tasks = adn.tasks.with_cues(tasks, contexts="one_hot", task_vectors=None, scenario="class")
    model = adn.models.ADN(6, (8,), 0.5, dendrite_sparsity=0, trunk=nn.Dense(4), frozen_trunk=True)
    rule = adn.tasks.Discriminant(shares_classes=True)
    options = {"inference": rule, "inference_on": "trunk", "max_epochs": 2}
    state, _ = adn.learner(model, optax.adam(0.01), **options).train(KEY, tasks)
    x, labels = training_rows(tasks)
    features = nn.Dense(4).apply({"params": state.variables["frozen"]["trunk"]}, x)
    assert_holds_each_row_once(state.inference, np.asarray(features), labels)


@pytest.mark.slow
def test_the_progress_shows_the_head_once_it_is_solved(monkeypatch, capsys):
    monkeypatch.setattr("adn_jax.sweep.progress.LOG_SECONDS", 0)
    changes = {"variants": "linear", "seeds": 1, "train.strategy": "lda", "train.max_epochs": 1}
    changes |= {"task.source": in_groups([0, 1, 2], [3, 4, 5]), "task.scenario": "class"}
    (run,) = train(adn.preset("own_data", changes), quiet=False).runs
    shown = capsys.readouterr().err
    for task, scores in enumerate(run["validation_matrix"]):
        assert f"task {task} (2 in all), validation accuracy {scores[task]:.3f}" in shown
