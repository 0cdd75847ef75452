"""Tasks against those that version 0.1 made of the same files, which `data/` keeps."""

from pathlib import Path

import numpy as np
import pytest

from adn_jax.compat import rules_1, rules_2
from adn_jax.config import file_tasks
from tests.data_files import (
    blocks,
    first_tasks,
    study_of,
    write,
    write_idx,
    write_images,
    write_table,
)

SAVED = Path(__file__).parent.parent / "data" / "format_1_tasks.npz"
SEED = 3
RIGHT = ["tables", "arrays", "permuted", "split", "split by class"]
WRONG = ["zeros", "other columns", "gap", "ignored arrays", "two IDX files", "own gap"]


def cases(folder):
    """By name: the source, the files or arrays, and other settings."""
    rng = np.random.RandomState(0)
    x, y, bits = rng.normal(size=(30, 3)), np.arange(30) % 3, rng.randint(2, size=(30, 4))

    def table(name, header, *columns, delimiter=","):
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return write_table(folder / name, header, rows, delimiter)

    first = table("a.csv", "a,b,c,label", *x.T, y)
    turned = table("b.csv", "Title\nlabel;C;a;b", y, *x.T, delimiter=";")
    renamed = table("c.csv", "b,a,task,label", *x.T, y)
    np.savez(folder / "d.npz", x=x[:20], y=y[:20], x_test=x[20:], y_test=y[20:])
    np.savez(folder / "e.npz", x=x, y=y, test_x=x, test_y=y, x_val=x, y_val=y)
    images = write_images(folder / "images", (40, 12))
    pixels, labels = blocks(60)
    pair = [write_idx(folder / "pixels", pixels), write_idx(folder / "labels", labels)]
    return {
        "tables": ("files", [first, turned, folder / "d.npz"], {}),
        "arrays": ("own", [(x, y), (x[:20], y[:20] > 0, x[20:], y[20:])], {"split_seed": 1}),
        "permuted": ("permuted_images", [images], {"num_tasks": 3, "scenario": "class"}),
        "split": ("split_images", [images], {"num_tasks": 2}),
        "split by class": ("split_images", [images], {"num_tasks": 2, "scenario": "class"}),
        "zeros": ("files", [table("f.csv", "0,1,2,label", *bits.T)], {}),
        "other columns": ("files", [first, renamed], {}),
        "gap": ("files", [table("g.csv", "a,,c,label", *x.T, 2 * y + 1)], {}),
        "ignored arrays": ("files", [folder / "e.npz"], {}),
        "two IDX files": ("permuted_images", pair, {"num_tasks": 2}),
        "own gap": ("own", [(x, y + 1)], {}),
    }


def arrays_of(tasks):
    found = {"x": tasks.x, "outputs": tasks.outputs}
    if tasks.columns is not None:
        found["columns"] = tasks.columns
    for name in ("train", "validation", "test"):
        for field in ("rows", "labels", "counts", "padded"):
            found[f"{name} {field}"] = getattr(getattr(tasks, name), field)
    return found


@pytest.mark.parametrize(
    ("name", "rules"),
    [(name, rules_2.RULES | rules_1.RULES) for name in RIGHT + WRONG]
    + [(name, rules_2.RULES if "split" in name else {}) for name in RIGHT],
)
def test_tasks_are_bit_for_bit_as_they_were(tmp_path, name, rules):
    source, given, changes = cases(tmp_path)[name]
    if source == "own":
        study = study_of(source=given, **changes)
    else:
        study = study_of(*given, source=source, **changes)
    tasks = first_tasks(study.with_values(rules), SEED)
    saved = np.load(SAVED)
    assert sum(key.startswith(f"{name}/") for key in saved) == len(arrays_of(tasks))
    for key, value in arrays_of(tasks).items():
        np.testing.assert_array_equal(value, saved[f"{name}/{key}"], key, strict=True)


def test_files_are_read_as_they_were_in_format_2(tmp_path):
    def tasks(name, text, **changes):
        study = study_of(write(tmp_path / name, text), **changes)
        return first_tasks(study.with_values(rules_2.RULES))

    rows = "".join(f"{row} 0.5 {'ab'[row % 2]}\n" for row in range(10))
    assert tasks("r.txt", "u kind\n" + rows, label_column=-1).x.shape == (10, 2)
    assert tasks("na.txt", "i u label\n" + rows.replace("b", "NA")).classes == ("NA", "a")
    cubes = ".i 2\n.o 2\n1- 10\n11 --\n"
    table = tasks("t.pla", cubes, source="boolean", train_fraction=1)
    assert table.loss == "binary_cross_entropy"
    assert table.train.labels[0].tolist() == [[0, 0], [0, 0], [1, 0], [1, 0]]


def test_digests_are_as_they_were(tmp_path):
    saved = np.load(SAVED)["digests"].tolist()
    images = write_images(tmp_path / "images", (40, 12))
    assert file_tasks.file_digests([images])[1::2] == saved
