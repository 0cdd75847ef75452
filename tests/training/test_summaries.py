"""The summaries from which tasks are inferred: what they keep, their precision and their memory."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.tasks import inference
from adn_jax.tasks.finder import Found, Moments
from tests.helpers import assert_close, cpu_only, train

KEY = jax.random.key(0)


@pytest.mark.slow
@pytest.mark.parametrize(("centres", "directions"), [(16, 16), (3, 0), (50, 2)])
def test_no_subspace_passes_through_a_training_row(centres, directions):
    rng, capacity = np.random.default_rng(centres), 300
    summarise = jax.jit(adn.tasks.subspaces(centres, directions).summarise)
    for rows in [*range(1, 12), 60, *rng.integers(12, capacity, 12)]:
        x = rng.normal(size=(capacity, 24)).astype(np.float32) + rng.choice([0, 50])
        x[0] += rng.choice([0, 30])  # An outlier gets a centre of its own.
        if rng.random() < 0.5:  # So does a row that is repeated.
            x = x[rng.integers(0, max(rows // 8, 1), capacity)]
        summary = jax.device_get(summarise(x, np.arange(capacity) < rows, jax.random.key(rows)))
        for centre, basis in zip(*summary, strict=True):
            offsets = (x[:rows] - centre).T.astype(float)
            beside = offsets - basis @ np.linalg.lstsq(basis, offsets)[0]
            assert np.linalg.norm(beside, axis=0).min() > 0.01, rows


@pytest.mark.slow
def test_neither_the_stored_net_nor_its_export_holds_a_training_row(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 100, 12)).astype(np.float32)
    x[1] += 3
    changes = {"task.source": [(own, own[:, 0] > own[:, 1]) for own in x], "seeds": 1}
    changes |= {"variants": "mlp", "model.hidden": 8, "train.max_epochs": 1}
    changes |= {"task.scenario": "domain", "task.task_vector": "one_hot"}
    results = train(adn.preset("own_data", changes | {"task.inference": "subspaces"}), tmp_path)
    results.predictor().export(tmp_path / "net.jax")
    (run,) = results.runs
    assert run["task_inference"][-1] == [1, 1]
    for path in (tmp_path / "net.jax", *tmp_path.glob("runs/*.npz")):
        content = path.read_bytes()
        assert not [row for row in np.asarray(results.tasks(run).x) if row.tobytes() in content]


def beside_a_constant(rows):
    """Two tasks that lie 8 deviations apart, and a column of 100,000."""
    x = np.random.default_rng(0).normal(size=(2, rows, 4)).astype(np.float32)
    x[1, :, 1] += 8
    x[..., 0] = 100_000
    return x


@pytest.mark.slow
@pytest.mark.parametrize("rule", [None, adn.tasks.nearest_mean(), adn.tasks.subspaces(2, 1)])
def test_a_large_constant_column_does_not_hide_the_task(rule):
    x = beside_a_constant(200 if rule is None else 40_000)
    tasks = adn.tasks.labelled_tasks([(own, own[:, 2] > 0) for own in x], 0.9, 0)
    tasks = adn.tasks.with_cues(tasks, contexts=None, task_vectors="one_hot", scenario="domain")
    answers_its_task = (lambda key: jnp.ones(()), lambda weight, x: weight * x[:, -2:])
    learner = adn.learner(answers_its_task, optax.sgd(0.0), inference=rule, first_task=1)
    outputs = learner.predict(learner.init(KEY, tasks), tasks, x[:, :100].reshape(200, 4))
    assert outputs.argmax(axis=1).tolist() == [0] * 100 + [1] * 100


@pytest.mark.parametrize("gap", [0, 1e6])
def test_the_quick_nearest_mean_is_exact_or_says_that_it_may_not_be(gap):
    rng = np.random.default_rng(0)
    means, x = rng.normal(size=(6, 9)).astype("f"), rng.normal(size=(40, 9)).astype("f")
    means[1:, 0] += gap
    x[:, 0] += gap
    nearest, is_clear = inference.clearly_nearest(means, np.arange(6) < 5, x)
    wanted = np.sum((x[:, None].astype(float) - means[:5]) ** 2, axis=2).argmin(axis=1)
    assert is_clear == (gap == 0) == np.array_equal(nearest, wanted)


def test_a_large_constant_column_does_not_hide_a_found_task():
    @jax.jit
    def given(found, x):
        return found.given(
            Moments.of(adn.tasks.Batch(x, np.zeros(32, int), np.ones(32, bool), 0), 2)
        )

    found, chosen = Found.empty(4, 4, 2), []
    for batch in [*beside_a_constant(96).reshape(6, 32, 4)] * 2:
        found = given(found, batch)
        chosen.append(int(found.task))
    assert chosen == [0, 0, 0, 1, 1, 1] * 2


@pytest.mark.slow
def test_rows_in_blocks_give_the_summary_of_all_at_once(monkeypatch):
    x = np.random.default_rng(0).normal(size=(203, 5)).astype(np.float32) * [4, 2, 1, 1, 1]

    def summary():
        return jax.jit(adn.tasks.subspaces(3, 2).summarise)(x, np.arange(203) < 190, KEY)

    whole = summary()
    monkeypatch.setattr(inference, "_BLOCK_VALUES", 100)
    assert_close(summary(), whole, 1e-4)


@cpu_only
@pytest.mark.slow
def test_200_subspaces_of_a_million_rows_take_little_more_memory_than_the_rows():
    x, valid = jax.ShapeDtypeStruct((10**6, 16), "float32"), jax.ShapeDtypeStruct((10**6,), bool)
    compiled = jax.jit(adn.tasks.subspaces(200).summarise).lower(x, valid, KEY).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 64e6
