"""`adn predict` and `adn export`, on files that the net has never seen."""

import gzip
import os
import threading

import numpy as np
import pandas as pd
import pytest

import adn_jax as adn
from adn_jax.readers import new_rows
from adn_jax.readers.new_rows import Wanted, read_new_rows
from adn_jax.tasks.datasets import Columns
from adn_jax.tasks.sequence import Names
from tests.data_files import blocks, write, write_idx
from tests.helpers import train

LABELS = np.array(["=small", "large"])


def table(rows, seed):
    """The label says whether the width is above the height, or at the second site below it."""
    x = np.random.default_rng(seed).normal(size=(rows, 2))
    x[:, 0] += np.sign(x[:, 0] - x[:, 1])
    site = np.arange(rows) % 2
    frame = pd.DataFrame(500 + 100 * x, columns=["Width", "Height"]).round(1)
    return frame.assign(site=site + 7, kind=LABELS[(x[:, 0] > x[:, 1]) ^ site])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("trained")
    table(300, 0).to_csv(home / "train.csv", index=False)
    changes = {"task.files": home / "train.csv", "task.label_column": "kind", "seeds": 1}
    changes |= {"task.task_column": "site", "task.standardise": True, "task.task_vector": "one_hot"}
    changes |= {"variants": "mlp", "model.hidden": 32, "train.protocol": "multi_task"}
    changes["sweep"] = {"train.learning_rate": (1e-7, 0.03)}
    train(adn.preset("own_data", changes), home / "run")
    (home / "train.csv").unlink()
    return home / "run"


@pytest.mark.slow
@pytest.mark.accelerator
def test_new_rows_get_their_own_labels_in_order_from_the_best_run(folder, tmp_path, adn_command):
    new = table(50, 1).assign(id=range(100, 150))
    labelled = new.assign(kind=["", "huge", *new["kind"][2:]])
    labelled[["id", "kind", "Height", "site", "Width"]].to_csv(
        tmp_path / "new.csv", sep=";", decimal=","
    )
    arguments = [folder, tmp_path / "new.csv", "--keep=id", "--out", tmp_path / "out.csv"]
    code, said, error = adn_command("predict", *arguments)
    assert code == 0, error
    assert "learning_rate=0.03" in said and "50 row(s); accuracy 0.9796 on the 49" in said
    assert "of which 1 are of a class that the net does not know" in said
    out = pd.read_csv(tmp_path / "out.csv")
    assert list(out) == ["id", "prediction", "task", "probability_=small", "probability_large"]
    assert out["prediction"].tolist() == new["kind"].replace("=small", "'=small").tolist()
    assert (out["id"] == new["id"]).all() and (out["task"] == new["site"]).all()
    assert ((out["probability_large"] > 0.5) == (new["kind"] == "large")).all()
    np.testing.assert_allclose(out.iloc[:, 3:].sum(axis=1), 1, atol=1e-5)


@pytest.mark.slow
def test_rows_without_labels_take_their_task_from_a_flag(folder, tmp_path, adn_command):
    new = table(20, 2)[1::2]
    np.savez(tmp_path / "new.npz", x=new[["Width", "Height"]].to_numpy())
    flags = ["--task=8", "--out", tmp_path / "out.csv"]
    assert adn_command("predict", folder, tmp_path / "new.npz", *flags)[0] == 0
    found = pd.read_csv(tmp_path / "out.csv")["prediction"].str.lstrip("'")
    assert found.tolist() == new["kind"].tolist()
    code, said, _ = adn_command("export", folder, "--out", tmp_path / "net.jax")
    assert code == 0 and "call(rows, task) on 2 columns" in said and '["7", "8"]' in said
    assert (tmp_path / "net.jax").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "flags", "named"),
    [
        ("width,site\n1,7\n2,7\n", "", "lacks the column height"),
        ("width,height,site,age\n1,2,7,3\n", "", "has the column age, which the other rows lack"),
        (
            "width,height,site\n" + "1,2,7\n" * 30 + "1,tall,7\n",
            "",
            "line 32, column height: 'tall'",
        ),
        ("width,height,site\n1,2,9\n", "", "there is no task '9'; use 7, 8"),
        ("width,height\n1,2\n", "", "no column 'site'"),
        ("1,2,3\n4,5,6\n7,8,9\n", "--task=7", "3 columns of features, but the other rows have 2"),
        ("width,height,site\n", "", "no rows"),
        ("width,height,site\n1,2,7\n", "--seed=5", "no run of"),
    ],
)
def test_a_bad_file_gets_one_line_and_leaves_the_old_output(
    folder, tmp_path, refused, monkeypatch, text, flags, named
):
    monkeypatch.setattr(new_rows, "BLOCK_CELLS", 32)
    path, out = write(tmp_path / "new.csv", text), write(tmp_path / "out.csv", "old")
    assert named in refused("predict", folder, path, "--out", out, *flags.split())
    assert out.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def read(path, width, features=(), labels=(), task=None):
    parts = list(read_new_rows(path, Wanted(width, Names(features), Columns(labels, task))))
    return np.concatenate([part.x for part in parts]), parts


def test_a_table_is_read_in_blocks_with_its_comments_and_repeated_headers(tmp_path, monkeypatch):
    monkeypatch.setattr(new_rows, "BLOCK_CELLS", 30)
    lines = [f"{row},{-row},{2 * row}" for row in range(200)]
    lines[50:50], lines[120:120] = ["# a comment"], ["c,a,b"]
    path = write(tmp_path / "new.csv", "\r\n".join(["c,a,b", *lines]))
    x, parts = read(path, 3, features=("a", "b", "c"))
    np.testing.assert_array_equal(x, np.arange(200)[:, None] * [-1, 2, 1])
    assert len(parts) > 10


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("5.5,1,2\n6.5,3,4\n", {"width": 2, "labels": ("0",)}, [[1, 2], [3, 4]]),
        ("1.5,2\n3,4\n", {"width": 2, "labels": ("0",)}, [[1.5, 2], [3, 4]]),
        ("p,label,q\n1,cat,2\n3,,4\n", {"width": 2}, [[1, 2], [3, 4]]),
        ("Size\n1.5\n2\n", {"width": 1, "features": ("size",)}, [[1.5], [2]]),
    ],
)
def test_columns_without_names_go_by_position(tmp_path, text, options, rows):
    assert read(write(tmp_path / "new.csv", text), **options)[0].tolist() == rows


def test_images_arrays_and_truth_tables_are_read(tmp_path):
    pixels, labels = blocks(6)
    np.testing.assert_array_equal(
        read(write_idx(tmp_path / "images.gz", pixels), 32)[0], pixels.reshape(6, -1)
    )
    np.savez_compressed(tmp_path / "a.npz", x_train=pixels[:2], x_test=pixels, y_test=labels)
    x, (part,) = read(tmp_path / "a.npz", 32)
    assert (x == pixels.reshape(6, -1)).all() and part.labels.tolist() == list("012301")
    pla = write(tmp_path / "and.pla", ".i 2\n.o 1\n.ilb b a\n.type fr\n10 1\n00 0\n")
    assert sorted(read(pla, 2, features=("a", "b"))[0].tolist()) == [[0, 0], [0, 1]]


@pytest.mark.parametrize("name", ["01", "3.0", "true", "1e3"])
def test_a_name_that_looks_like_a_number_keeps_its_spelling(tmp_path, name):
    path = tmp_path / "new.csv"
    path.write_text(f"a,b,site,label\n1,2,{name},{name}\n3,4,north,Cat.\n5,6,7.0,7.0\n")
    names, columns = Names(("a", "b"), tasks=(name, "north", "7")), Columns(("label",), "site")
    (rows,) = read_new_rows(path, Wanted(2, names, columns, classes=(name, "cat", "7")))
    assert rows.labels.tolist() == [name, "cat", "7"]
    assert rows.tasks.tolist() == [name, "north", "7"]


LATE = "1;2\n" * 150
ODD_FILES = {
    "thousands": ("a;b\n" + LATE + "1,234;2\n").encode(),
    "decimal commas": ("a;b\n" + LATE + "1,2340;2\n").encode("utf-16"),
    "CR": ("a,b\r" + "1,2\r" * 150 + "1.234,2\r").encode(),
    "gzip": gzip.compress(("a,b\n" + "1,2\n" * 150 + "1.234,2\n").encode()),
    "quoted breaks": ("a,b,n\n" + '1,2,"x\ny"\n' * 150 + "1.234,2,#1\n").encode(),
}


@pytest.mark.parametrize("cells", [7, 100, 10**6])
@pytest.mark.parametrize("name", ODD_FILES)
def test_blocks_of_any_size_are_read_as_training_reads_them(tmp_path, monkeypatch, name, cells):
    monkeypatch.setattr(new_rows, "BLOCK_CELLS", cells)
    names = Names(("a", "b"), skipped=((2, "n"),) * (name == "quoted breaks"))
    parts = read_new_rows(write(tmp_path / "new.csv", ODD_FILES[name]), Wanted(2, names))
    assert np.concatenate([part.x for part in parts]).tolist() == [[1, 2]] * 150 + [[1.234, 2]]


@pytest.mark.slow
def test_blocks_of_any_size_and_a_pipe_predict_alike_and_keep_cells_as_they_are(
    folder, tmp_path, adn_command, monkeypatch
):
    ids = ["1234567890123456789", "NaN", "#1", "007", *map(str, range(196))]
    text = table(200, 3).assign(id=ids).to_csv(index=False)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=write, args=(pipe, text), daemon=True).start()
    file, outputs = write(tmp_path / "new.csv", text), []
    for path, cells in [(pipe, 10**6), (file, 9), (file, 333)]:
        monkeypatch.setattr(new_rows, "BLOCK_CELLS", cells)
        assert adn_command("predict", folder, path, "--keep=id", "--out=out.csv")[0] == 0
        outputs.append(pd.read_csv("out.csv", dtype={"id": str}, keep_default_na=False))
    assert outputs[0]["id"].tolist() == ids
    for other in outputs[1:]:
        pd.testing.assert_frame_equal(other, outputs[0], atol=2e-6)
