"""From users' files and settings to tasks."""

import numpy as np
import pandas as pd
import pytest

import adn_jax as adn
from adn_jax.sweep.groups import group_runs
from adn_jax.tasks import labelled_tasks
from adn_jax.tasks.labelled import NotClasses
from tests.data_files import (
    blocks,
    first_tasks,
    study_of,
    tasks_of,
    write_idx,
    write_images,
    write_table,
)
from tests.helpers import train

ROWS = np.arange(60)[:, None]  # A feature that tells which row it is.


def rows_of(tasks, task, split="train"):
    """The inputs and labels of one split of a task."""
    split = getattr(tasks, split)
    count = split.counts[task]
    return tasks.x[split.rows[task, :count]], split.labels[task, :count]


def medical(path):
    """Arrays with the names and shapes of MedMNIST's."""
    arrays = {}
    for part, count in {"train": 200, "val": 24, "test": 40}.items():
        images, labels = blocks(count, seed=count)
        arrays |= {f"{part}_images": images, f"{part}_labels": labels[:, None]}
    np.savez_compressed(path, **arrays)
    return path


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["dog", "cat", "emu"], ("cat", "dog", "emu")),
        ([1, -1], ("-1", "1")),
        (range(1, 11), ("1", "2", "3", "4", "5", "6", "7", "8", "9", "10")),
    ],
)
def test_classes_are_as_found_and_the_same_in_all_tasks(tmp_path, labels, classes):
    y = np.resize(labels, 60)
    first = write_table(tmp_path / "a.csv", "row,label", enumerate(y))
    np.savez(tmp_path / "b.npz", x=ROWS[y != y[1]], y=y[y != y[1]])
    tasks = tasks_of(first, tmp_path / "b.npz")
    assert (tasks.classes, tasks.outputs) == (classes, len(classes))
    for x, numbers in (rows_of(tasks, 0), rows_of(tasks, 1)):
        assert [classes[n] for n in numbers] == [str(y[int(row)]) for (row,) in x]


def test_one_hot_labels(tmp_path):
    one_hot = np.eye(3, dtype=int)[np.arange(60) % 3]
    path = write_table(tmp_path / "a.csv", "row,ant,bee,cow", np.hstack([ROWS, one_hot]))
    from_file = tasks_of(path, label_column="cow,ant,bee")
    assert from_file.classes == ("ant", "bee", "cow")
    for tasks in (from_file, labelled_tasks([(ROWS, one_hot)], 0.6, 0)):
        x, labels = rows_of(tasks, 0)
        assert (labels == x[:, 0] % 3).all()


@pytest.mark.parametrize("loss", ["binary_cross_entropy", "hinge"])
def test_several_labels_a_row(tmp_path, loss):
    bits = np.hstack([ROWS % 2, ROWS % 3 == 0])
    path = write_table(tmp_path / "a.csv", "row,odd,third", np.hstack([ROWS, bits]))
    study = study_of(path, label_column="odd,third")
    with pytest.raises(NotClasses, match=r"set train\.loss=binary_cross_entropy"):
        first_tasks(study.with_values({"train.loss": "cross_entropy"}))
    from_file = first_tasks(study.with_values({"train.loss": loss}))
    from_arrays = labelled_tasks([(ROWS, bits)], 0.6, 0, multi_label=True)
    for tasks in (first_tasks(study), from_file, from_arrays):
        x, labels = rows_of(tasks, 0)
        assert (tasks.outputs, tasks.loss) == (2, "binary_cross_entropy")
        assert (labels == bits[x[:, 0].astype(int)]).all()
    with pytest.raises(adn.InputError, match="line 4: label '2' is not 0 or 1"):
        first_tasks(study.with_values({"train.loss": loss, "task.label_column": ("row",)}))


def test_a_missing_label_in_an_array_is_named(caplog):
    labelled_tasks([(ROWS, ["cat", np.nan] * 30)], 0.6, 0)
    assert "'nan' is read as a class" in caplog.text


@pytest.mark.parametrize("fraction", [0.6, 0.95])
def test_a_class_split_holds_out_rows_by_task_and_class(tmp_path, fraction):
    y = np.repeat([0, 1, 2, 3], [40, 20, 2, 2])
    np.savez(tmp_path / "a.npz", x=np.arange(64)[:, None], y=y)
    study = study_of(tmp_path / "a.npz", class_groups="0+1,2+3,3+2+1", train_fraction=fraction)
    for seed in range(10):
        tasks = first_tasks(study, seed)
        large, small = (np.bincount(rows_of(tasks, task)[1]).tolist() for task in (0, 1))
        assert large == [40 * fraction, 20 * fraction] and small == [0, 0, 1, 1]
        # A row is in the same split in every task that has it.
        splits = [
            {row for task in range(3) for row in rows_of(tasks, task, split)[0].ravel()}
            for split in ("train", "validation", "test")
        ]
        assert sum(map(len, splits)) == len(set.union(*splits)) == 64


def test_many_distinct_labels_get_one_warning_that_names_regression(tmp_path, caplog):
    path = write_table(tmp_path / "a.csv", "a,label", [(row, row % 214) for row in range(442)])
    assert first_tasks(study_of(path)).loss == "squared_error"
    study = study_of(path).with_values({"train.loss": "cross_entropy"})
    first = first_tasks(study)
    path.unlink()
    np.testing.assert_array_equal(first_tasks(study, seed=1).x, first.x)
    (message,) = caplog.messages
    assert "442 rows have 214" in message and "train.loss=squared_error" in message


def test_two_spellings_of_a_class_are_named(caplog):
    labelled_tasks([(ROWS, ["Setosa", "setosa", "a"] * 20)], 0.6, 0)
    labelled_tasks([(ROWS, ["A", "a"] * 30)], 0.6, 0)
    (message,) = caplog.messages
    assert "'Setosa' and 'setosa'" in message


def test_values_are_taken_for_regression(tmp_path):
    rows = [(row / 2, row, -row) for row in range(60)] * 2
    study = study_of(write_table(tmp_path / "a.csv", "u,row,v", rows), label_column="u")
    assert first_tasks(study).loss == "squared_error"
    with pytest.raises(NotClasses, match=r"line 3: label 0\.5.*train\.loss=squared_error"):
        first_tasks(study.with_values({"train.loss": "cross_entropy"}))
    changes = {"task.label_column": ("-1", "u"), "train.loss": "squared_error"}
    tasks = first_tasks(study.with_values(changes))
    assert (tasks.outputs, tasks.loss, tasks.classes) == (2, "squared_error", None)
    x, labels = rows_of(tasks, 0)
    np.testing.assert_array_equal(labels, x * np.float32([-1, 0.5]), strict=True)
    whole = labelled_tasks([(ROWS, np.arange(60))], 0.5, 0, regression=True).train.labels
    assert (whole.shape, whole.dtype) == ((1, 30, 1), np.float32)


@pytest.mark.parametrize("name", ["a.csv", "a.npz"])
def test_a_task_column_makes_tasks_in_the_order_of_its_values(tmp_path, name):
    y, task = np.arange(60) % 2, np.resize([10, 9, 2], 60)
    write_table(tmp_path / "a.csv", "row,task,label", zip(range(60), task, y, strict=True))
    np.savez(tmp_path / "a.npz", x=ROWS, y=y, task=task)
    tasks = tasks_of(tmp_path / name, task_column="task")
    assert [set(rows_of(tasks, t)[0].ravel() % 3) for t in range(3)] == [{2}, {1}, {0}]
    assert tasks_of(tmp_path / name, task_column="task", num_tasks=2).num_tasks == 2


def test_groups_of_classes(tmp_path, caplog):
    x, y = np.eye(5)[np.arange(200) % 5], np.resize(list("abcde"), 200)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    kept = tasks_of(tmp_path / "a.npz", class_groups="e+a,b+d")
    shared = tasks_of(tmp_path / "a.npz", class_groups="e+a,b+d", source="split_images")
    assert (kept.classes, shared.classes) == (tuple("abde"), ("e or b", "a or d"))
    for tasks, expected in ((kept, {(4, 3), (0, 0)}), (shared, {(4, 0), (0, 1)})):
        x, labels = rows_of(tasks, 0)
        assert set(zip(x.argmax(axis=1), labels, strict=True)) == expected
    assert "class c is in no task" in caplog.text
    with pytest.raises(adn.InputError, match=r"'f', which is no label.*a, b, c, d, e"):
        tasks_of(tmp_path / "a.npz", class_groups="a+f")


def test_standardising_uses_the_training_rows(tmp_path):
    path = write_table(tmp_path / "a.csv", "a,b,label", [(r**2, 7, r % 2) for r in range(60)])
    raw, _ = rows_of(tasks_of(path), 0)
    x = tasks_of(path, standardise=True).x
    np.testing.assert_allclose(
        x[:, 0], (np.arange(60) ** 2 - raw[:, 0].mean()) / raw[:, 0].std(), 1e-4
    )
    assert not x[:, 1].any()


@pytest.mark.parametrize("source", ["permuted_images", "split_images"])
def test_brighter_test_rows_leave_the_training_inputs_alone(tmp_path, source):
    pixels, labels = blocks(100)
    paths = write_idx(tmp_path / "images", pixels), write_idx(tmp_path / "labels", labels)
    before = tasks_of(*paths, source=source, num_tasks=2)
    pixels[before.test.rows[0, : before.test.counts[0]]] = 255
    write_idx(paths[0], pixels)
    after = tasks_of(*paths, source=source, num_tasks=2)
    np.testing.assert_array_equal(rows_of(before, 0)[0], rows_of(after, 0)[0])
    assert rows_of(after, 0, "test")[0].min() > 1 and after.input_shape == (4, 8, 1)


def test_a_file_of_test_rows(tmp_path):
    train = write_table(tmp_path / "train.csv", "a,b,label", [(1, -1, r % 2) for r in range(20)])
    test = write_table(tmp_path / "test.csv", "b,a,label", [(3, 5, 1)])
    x, labels = rows_of(tasks_of(train, test, source="permuted_images"), 0, "test")
    assert (x.tolist(), labels.tolist()) == ([[5, 3]], [1])


def test_given_validation_rows_and_shapes_are_kept(tmp_path):
    tasks = tasks_of(medical(tmp_path / "a.npz"))
    assert (tasks.train.counts, tasks.test.counts, tasks.input_shape) == ([200], [40], (4, 8))
    np.testing.assert_array_equal(
        rows_of(tasks, 0, "validation")[0], blocks(24, 24)[0].reshape(24, 32)
    )
    np.savez(tmp_path / "flat.npz", x=np.ones((10, 32)), y=np.arange(10) % 2)
    assert tasks_of(tmp_path / "a.npz", tmp_path / "flat.npz").input_shape is None


@pytest.mark.parametrize(
    ("source", "make", "changes", "unused"),
    [
        ("permuted_images", write_images, {"label_column": 0, "standardise": True}, 2),
        ("permuted_images", write_images, {"num_tasks": 2, "train_fraction": 0.5}, 0),
        ("files", medical, {"train_fraction": 0.5, "split_seed": 1}, 1),
        ("files", medical, {"standardise": True, "class_groups": "0+1,2+3"}, 0),
    ],
)
def test_keys_that_the_files_leave_without_effect_are_named(
    tmp_path, source, make, changes, unused
):
    study = study_of(make(tmp_path / "data.npz"), source=source, **changes)
    _, used_keys = group_runs(study)
    (used,) = used_keys.values()
    assert len({f"task.{key}" for key in changes} - used) == unused


@pytest.mark.slow
def test_the_order_of_columns_and_the_names_of_classes_leave_the_accuracy_alike(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=600)
    frame = pd.DataFrame(rng.normal(size=(600, 4)) + 2.5 * np.eye(4)[y], columns=list("abcd"))
    frames = {
        "plain": frame.assign(label=y),
        "reordered": frame.assign(label=y)[["c", "label", "a", "d", "b"]],
        "renamed": frame.assign(label=np.array(["zebra", "10", "ant"])[y]),
    }
    changes = {"variants": "mlp", "seeds": 1, "model.hidden": 16, "task.task_vector": "none"}
    changes |= {"train.learning_rate": 0.02, "train.max_epochs": 10}
    accuracies = []
    for name, own in frames.items():
        own.to_csv(tmp_path / f"{name}.csv", index=False)
        config = adn.preset("own_data", changes | {"task.files": tmp_path / f"{name}.csv"})
        (run,) = train(config, tmp_path / name).runs
        accuracies.append(run["accuracy"][0][0])
    assert min(accuracies) > 0.85 and np.ptp(accuracies) < 0.05


def flowers(path):
    x = np.random.default_rng(0).normal(size=(150, 4)) + 6 * np.eye(4)[np.arange(150) // 50]
    species = np.repeat(["Iris-setosa", "Iris-versicolor", "Iris-virginica"], 50)
    rows = [(*row, name) for row, name in zip((50 + x).round(1), species, strict=True)]
    return write_table(path, "sepal_length,sepal_width,petal_length,petal_width,species", rows)


def digits(path):
    pixels, labels = blocks(400)
    rows = np.column_stack([pixels.reshape(400, -1), labels, labels // 2])
    return write_table(path, ",".join(f"p{i}" for i in range(32)) + ",label,task", rows)


def headerless(path):
    pixels, labels = blocks(400)
    return write_table(path, "", np.column_stack([labels, pixels.reshape(400, -1)]))


@pytest.mark.parametrize(
    ("preset", "make", "name", "flags", "num_tasks"),
    [
        ("own_data", flowers, "iris, raw.csv", "label_column=species standardise=true", 1),
        ("own_data", digits, "digits.csv", "task_column=task", 2),
        ("permuted_mnist", headerless, "mnist.csv", "label_column=0 num_tasks=2", 2),
        ("split_mnist", medical, "organs.npz", "class_groups=0+3,1+2", 2),
    ],
)
@pytest.mark.slow
def test_one_command_learns_from(tmp_path, adn_command, preset, make, name, flags, num_tasks):
    flags = [f"task.{flag}" for flag in (f"files={make(tmp_path / name)}", *flags.split())]
    flags += ["model.hidden=64", "train.learning_rate=0.01", "train.batch_size=16"]
    options = ["--variant=mlp", "--seeds=1", "--devices=1", "--quiet", "--out", tmp_path / "run"]
    code, _, error = adn_command("run", preset, *(f"--config.{f}" for f in flags), *options)
    assert code == 0 and "warning" not in error, error
    (run,) = adn.load_run(tmp_path / "run").runs
    assert len(run["accuracy"]) == num_tasks and np.diagonal(run["accuracy"]).min() > 0.85
