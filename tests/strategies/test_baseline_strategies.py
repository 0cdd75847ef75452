"""`lwf`, `agem`, `reservoir` and `derpp`, against values worked out on paper or in NumPy."""

import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adn_jax as adn
from adn_jax import strategies
from adn_jax.config.learners import build_strategies
from adn_jax.config.strategies import STRATEGIES
from adn_jax.losses import LOSSES
from adn_jax.strategies.mixed_batches import mixed_logits
from adn_jax.tasks import Batch, Split, Tasks

KEY = jax.random.key(0)


def tasks_of(x, labels, counts, outputs, loss):
    """`x` is [task, position, feature]; positions past `counts` are padding."""
    x = np.array(x, np.float32)
    rows = np.arange(len(x) * x.shape[1]).reshape(len(x), -1)
    split = Split(rows, np.array(labels), np.array(counts), padded=True)
    return Tasks(x.reshape(rows.size, -1), split, split, split, outputs, loss)


def linear(weights, batch):
    return batch.x @ weights


def lesson_of(tasks, task, logits=linear, batch_size=4, key=KEY):
    batch = tasks.batch(tasks.train, task)
    loss = LOSSES[tasks.loss]
    return strategies.Lesson(tasks, jnp.array(task), key, batch_size, loss, logits, None, {}, batch)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def divergence(old, new):
    return np.sum(softmax(old) * np.log(softmax(old) / softmax(new)))


def lwf_penalty(tasks, old, new, task=1, logits=linear):
    lwf = strategies.lwf(3.0, temperature=2.0)

    def penalty(old, new):
        teacher = lwf.init(0 * old, lesson_of(tasks, 0))
        for earlier in range(task):
            teacher, _ = lwf.end_task(teacher, old, lesson_of(tasks, earlier))
        return lwf.penalty(teacher, new, lesson_of(tasks, task, logits))

    return float(jax.jit(penalty)(np.array(old, np.float32), np.array(new, np.float32)))


def test_lwf_distils_the_classes_of_earlier_tasks_on_rows_that_are_not_padding():
    x = [[[1], [1], [1]], [[1], [2], [9]]]
    tasks = tasks_of(x, [[0, 1, 2], [2, 2, 2]], [2, 2], 3, "cross_entropy")
    old, new = np.array([[1.0, -1, 5]]), np.array([[0.0, 2, -7]])
    rows = [divergence(scale * old[0, :2] / 2, scale * new[0, :2] / 2) for scale in (1, 2)]
    assert lwf_penalty(tasks, old, new) == pytest.approx(3 * np.mean(rows), rel=1e-5)
    assert lwf_penalty(tasks, old, new, task=0) == 0


def test_lwf_takes_each_bit_for_two_classes():
    tasks = tasks_of([[[1]]] * 2, [[[0, 1]]] * 2, [1, 1], 2, "hinge")
    expected = divergence(np.array([1.0, 0]), np.array([-2.0, 0])) / 2  # The other bit is unmoved.
    assert lwf_penalty(tasks, [[2, 6]], [[-4, 6]]) == pytest.approx(3 * expected, rel=1e-5)


def test_lwf_averages_over_the_heads_of_earlier_tasks_alone():
    tasks = tasks_of([[[1]]] * 4, [[[0.0]]] * 4, [1] * 4, 1, "squared_error")

    def own_head(weights, batch):
        return batch.x * weights[batch.task]

    assert lwf_penalty(tasks, [0, 0, 0, 0], [1, 3, 50, 70], 2, own_head) == 3 * (1 + 9) / 2


@pytest.mark.parametrize(
    ("task", "given", "expected"),
    [
        (0, [-3, 1], [-3, 1]),  # Nothing is remembered yet.
        (1, [3, -1], [3, -1]),  # No conflict with the reference, (2, 0).
        (1, [-3, 1], [0, 1]),
        (2, [-3, 1], [-2, 2]),  # The reference is (1, 1).
    ],
)
def test_agem_removes_the_part_of_a_gradient_that_opposes_its_buffer(task, given, expected):
    # The buffer has room for each task's first row. At zero weights, its gradient is 2x.
    x = [[[1, 0], [5, 7]], [[0, 1], [7, 5]], [[4, 9], [9, 4]]]
    tasks = tasks_of(x, -np.ones((3, 2, 1)), [2, 2, 2], 1, "squared_error")

    @jax.jit
    def project(grads):
        return strategies.agem(3).gradient((), jnp.zeros((2, 1)), lesson_of(tasks, task), grads)

    np.testing.assert_allclose(project(np.array(given, np.float32)[:, None])[:, 0], expected)


def test_derpp_adds_the_change_of_stored_logits_and_the_loss_of_stored_labels():
    x = [[[1], [2], [9]], [[5], [5], [5]]]
    tasks = tasks_of(x, np.ones((2, 3, 2)), [2, 3], 2, "squared_error")
    weights, stored = jnp.array([[1.0, 2]]), jnp.array([[0.0, 0], [2, 1], [9, 9]])

    def penalties(strategy):
        first = lesson_of(tasks, 0)._replace(batch_logits=stored)
        empty = strategy.init(weights, first)
        filled, _ = strategy.end_step(empty, weights, first)
        return [strategy.penalty(state, weights, lesson_of(tasks, 1)) for state in (empty, filled)]

    # The outputs are (1, 2) and (2, 4).
    logit_loss, label_loss = (1 + 4 + 0 + 9) / 4, (0 + 1 + 1 + 9) / 4
    derpp, reservoir = strategies.derpp(5, alpha=10.0, beta=2.0), strategies.reservoir(5)
    assert jax.jit(lambda: penalties(derpp))() == [0, 10 * logit_loss + 2 * label_loss]
    assert jax.jit(lambda: penalties(reservoir))() == [0, label_loss]


@pytest.mark.accelerator
def test_a_reservoir_keeps_every_row_equally_often_and_in_one_piece():
    numbers = np.arange(12).reshape(3, 4)
    tasks = tasks_of(numbers[..., None], numbers, [4, 2, 4], 12, "cross_entropy")
    reservoir = strategies.reservoir(3)

    def fill(key):
        def store(state, task):
            lesson = lesson_of(tasks, task, key=jax.random.fold_in(key, task))
            lesson = lesson._replace(batch_logits=jnp.tile(lesson.batch.x, 12))
            return reservoir.end_step(state, (), lesson)

        return jax.lax.scan(store, reservoir.init((), lesson_of(tasks, 0)), jnp.arange(3))[0]

    kept = jax.device_get(jax.jit(jax.vmap(fill))(jax.random.split(KEY, 4000)))
    shares = np.bincount(kept.rows.labels.ravel()) / 4000
    np.testing.assert_allclose(shares, [0.3] * 6 + [0, 0] + [0.3] * 4, atol=0.025)
    np.testing.assert_array_equal(kept.rows.x[..., 0], kept.rows.labels)
    np.testing.assert_array_equal(kept.logits[..., 0], kept.rows.labels)
    np.testing.assert_array_equal(kept.rows.task, kept.rows.labels // 4)


@pytest.mark.parametrize("contexts", [None, np.eye(3)])
@pytest.mark.parametrize("rows", [2, 7])
def test_each_row_of_a_mixed_batch_runs_as_its_own_task(contexts, rows):
    tasks = tasks_of([[[0]]] * 3, [[0]] * 3, [1] * 3, 1, "cross_entropy").replace(contexts=contexts)
    x = jnp.arange(rows, dtype=float)[:, None]

    def logits(params, batch):
        assert batch.task.ndim == 0  # A gate takes one task.
        return batch.x + 100 * batch.task

    def mixed(task):
        batch = Batch(x, jnp.zeros(rows), jnp.ones(rows, bool), task)
        return mixed_logits((), batch, lesson_of(tasks, 0, logits))[:, 0]

    every_mix = np.indices([3] * rows).reshape(rows, -1).T
    np.testing.assert_array_equal(jax.jit(jax.vmap(mixed))(every_mix), x.T + 100 * every_mix)


def test_the_keys_reach_the_strategies(monkeypatch):
    names = ("lwf", "agem", "derpp", "reservoir")
    for name in names:
        monkeypatch.setitem(STRATEGIES, name, dict)
    keys = "replay_capacity lwf_strength lwf_temperature agem_rows derpp_alpha derpp_beta"
    settings = {f"train.{key}": number for number, key in enumerate(keys.split())}
    assert build_strategies(settings | {"train.strategy": names}) == [
        {"strength": 1, "temperature": 2},
        {"capacity": 0, "rows": 3},
        {"capacity": 0, "alpha": 4, "beta": 5},
        {"capacity": 0},
    ]


def uneven_tasks():
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(rows, 4)) for rows in (30, 21)]
    return [(x, (x[:, task] > 0).astype(int)) for task, x in enumerate(inputs)]


def test_they_do_nothing_on_a_single_task():
    tasks = adn.tasks.labelled_tasks(uneven_tasks()[:1], 0.6, 0)
    lesson = lesson_of(tasks, 0)
    weights = jnp.ones((4, 2))

    @jax.jit
    def gradient():
        lwf = strategies.lwf()
        grads = jax.grad(lwf.penalty, 1)(lwf.init(weights.at[0, 0].set(5), lesson), weights, lesson)
        return strategies.agem(4).gradient((), weights, lesson, grads + 1)

    np.testing.assert_array_equal(gradient(), 1)


@pytest.mark.slow
def test_together_they_sweep_and_resume_with_cues_heads_a_gate_and_padding(tmp_path, monkeypatch):
    strengths = ("train.lwf_strength", "train.derpp_alpha", "train.derpp_beta")
    changes = {
        "variants": "mlp",
        "seeds": 1,
        "task.source": uneven_tasks(),
        "task.scenario": "task",
        "task.task_vector": "one_hot",
        "model.hidden": 8,
        "train.strategy": "xdg,lwf,derpp,agem",
        "train.xdg_fraction": 0.25,
        "train.replay_capacity": 6,
        "train.optimizer": "sgd",
        "train.learning_rate": 0.3,
        "train.batch_size": 8,
        "train.max_epochs": 2,
        "train.target_accuracy": None,
        "sweep": [dict(zip(strengths, row, strict=True)) for row in np.eye(4, 3, -1).tolist()],
    }

    def kernels(folder, **options):
        config = adn.preset("own_data", changes)
        results = adn.run(config, folder, quiet=True, devices=1, runs_per_device=4, **options)
        return [results.model(run)[1]["params"]["linear_0"]["kernel"] for run in results.runs]

    def stop(run, task, step, scalars):
        if step == 3 and not any(run.overrides.values()):  # Halfway through the second task.
            signal.raise_signal(signal.SIGTERM)

    whole = np.array(kernels(tmp_path / "whole"))
    distances = np.abs(whole[:, None] - whole).max(axis=(2, 3))
    assert (distances > 1e-5).sum() == 4 * 3  # Each strength changes the weights in its own way.
    monkeypatch.setattr("adn_jax.sweep.workers.CHUNK_SECONDS", 0)
    with pytest.raises(adn.Interrupted):
        kernels(tmp_path / "resumed", on_scalars=stop)
    np.testing.assert_array_equal(kernels(tmp_path / "resumed"), whole)
