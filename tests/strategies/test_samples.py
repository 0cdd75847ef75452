"""What strategies estimate from a task's rows: the buffer's sample, and the Fisher."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.strategies.samples import sample_positions
from tests.helpers import parts

KEY = jax.random.key(0)


def write_blobs(path, first_class, is_sorted):
    """Writes four classes of points around their own axes, in three splits."""
    rng, arrays = np.random.default_rng(first_class), {}
    for split, rows in {"train": 400, "val": 40, "test": 200}.items():
        y = first_class + np.arange(rows) * 4 // rows
        x = 4 * np.eye(8)[y] + rng.normal(size=(rows, 8))
        order = np.arange(rows) if is_sorted else np.random.default_rng(1).permutation(rows)
        arrays |= {f"x_{split}": x[order], f"y_{split}": y[order]}
    np.savez(path, **arrays)
    return str(path)


@pytest.mark.slow
def test_shuffling_a_file_s_rows_leaves_the_accuracy_alike(tmp_path):
    learner = adn.learner(
        adn.models.MLP(8, (16,)),
        optax.adam(0.03),
        adn.strategies.replay(80),
        max_epochs=10,
        target_accuracy=None,
    )
    kept = []
    for is_sorted in (True, False):
        files = [write_blobs(tmp_path / f"{first}.npz", first, is_sorted) for first in (0, 4)]
        changes = {"variants": "mlp", "task.files": files, "task.task_vector": "none"}
        _, history = learner.train(KEY, parts(adn.preset("own_data", changes)).tasks)
        kept.append(float(history.accuracy[-1, 0]))
    assert min(kept) > 0.8
    assert kept[0] == pytest.approx(kept[1], abs=0.06)


@pytest.mark.parametrize(
    ("preset", "changes", "classes"),
    [
        ("own_data", {"task.standardise": True}, 4),
        ("own_data", {"task.class_groups": "0+1,2+3"}, 2),
        ("permuted_mnist", {"task.num_tasks": 2}, 4),
        ("split_mnist", {"task.num_tasks": 2}, 2),
        ("split_mnist", {"task.class_groups": "0+1,1+2+3"}, 3),
    ],
)
def test_the_first_rows_of_a_sorted_file_are_a_sample(tmp_path, preset, changes, classes):
    changes = changes | {"task.files": write_blobs(tmp_path / "sorted.npz", 0, True)}
    first, second = (
        parts(adn.preset(preset, changes | {"first_seed": seed})).tasks.train for seed in (0, 1)
    )
    assert len(set(first.labels[-1, :30])) == classes
    assert set(first.rows[-1, :30]) != set(second.rows[-1, :30])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "labels", "fisher"),
    [
        ("binary_cross_entropy", [1, 0, 1, 0], [0.25] * 4),
        ("hinge", [1, 0, 1, 0], [0.25] * 4),
        ("masked_binary_cross_entropy", [1, 0, -1, 0], [0.25, 0.25, 0, 0.25]),
        ("squared_error", [1, 0, 1, 0], [4, 0, 4, 0]),
        ("absolute_error", [1, 1, 1, 1], [1] * 4),
    ],
)
def test_the_fisher_does_not_shrink_with_the_number_of_outputs(loss, labels, fisher):
    tasks = adn.tasks.labelled_tasks([(np.ones((5, 1)), np.ones((5, 4)))], 0.6, 0, multi_label=True)
    tasks = tasks.replace(loss=loss, train=tasks.train.replace(labels=np.tile(labels, (1, 3, 1))))
    linear = (lambda key, x: {"w": jnp.zeros((1, 4))}, lambda params, x: x @ params["w"])
    learner = adn.learner(linear, optax.sgd(0.1), adn.strategies.ewc(1.0))
    state = jax.jit(lambda: learner.next_task(learner.init(KEY, tasks), tasks))()
    np.testing.assert_allclose(state.strategy_state.importance["w"][0], fisher, rtol=1e-6)


def sorted_tasks():
    """Builds two tasks of four classes each by hand, with the rows in the order of their labels."""
    y = np.arange(800) // 100
    x = (4 * np.eye(8)[y] + np.random.default_rng(0).normal(size=(800, 8))).astype("f4")
    rows = np.arange(800).reshape(2, 400)
    split = adn.tasks.Split(rows, y[rows], np.array([400, 400]), padded=False)
    return adn.tasks.Tasks(x, split, split, split, outputs=8, loss="cross_entropy")


@pytest.mark.slow
def test_replay_keeps_all_classes_of_sorted_rows():
    options = {"max_epochs": 10, "target_accuracy": None}
    strategy = adn.strategies.replay(80)
    learner = adn.learner(adn.models.MLP(8, (16,)), optax.adam(0.03), strategy, **options)
    assert learner.train(KEY, sorted_tasks())[1].accuracy[-1, 0] > 0.85


@pytest.mark.slow
def test_agem_and_ewc_sample_all_classes_of_sorted_rows():
    tasks = sorted_tasks()
    tasks = tasks.replace(x=np.eye(8, dtype="f4")[tasks.train.labels.ravel()])
    linear = (lambda key, x: {"w": jnp.zeros((8, 8))}, lambda params, x: x @ params["w"])

    learner = adn.learner(linear, optax.sgd(0.1), adn.strategies.ewc(1.0, rows=40))
    fisher = learner.next_task(learner.init(KEY, tasks), tasks).strategy_state.importance["w"]
    # A quarter of the rows have each class, whose own weight gets the gradient 1/8 - 1.
    np.testing.assert_allclose(np.diagonal(fisher)[:4], (7 / 8) ** 2 / 4, atol=0.05)

    # This batch contradicts class 3, so the projection moves the weights of all rows in memory.
    learner = adn.learner(linear, optax.sgd(0.1), adn.strategies.agem(80, rows=40))
    batch = tasks.batch(tasks.train, 1, np.arange(1))._replace(x=np.eye(8, dtype="f4")[3:4])
    state, _ = learner.step(learner.next_task(learner.init(KEY, tasks), tasks), tasks, batch)
    assert np.all(np.diagonal(state.params["w"])[:3] > 0)


@pytest.mark.parametrize("count", [5, 40, 3000])
def test_shuffled_rows_give_their_first_few_and_sorted_ones_some_of_each_class(count):
    rng, ranks = np.random.default_rng(0), np.arange(4)
    rows = np.array([rng.permutation(3000) for _ in range(200)])
    labels = (rng.random(rows.shape) < np.linspace(0, 0.5, 200)[:, None]).astype(int)
    labels[-1] = np.arange(3000) >= count // 2
    split = adn.tasks.Split(rows, labels, np.full(200, count), padded=True)
    positions = jax.jit(sample_positions)(split, np.arange(200)[:, None], ranks, 4)
    assert np.all(positions[:-1] == ranks) and set(labels[-1, positions[-1]]) == {0, 1}
