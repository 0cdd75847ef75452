"""Users' files, as people really save them."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adn_jax as adn
from adn_jax.config import file_tasks, parsers
from adn_jax.readers import labelled_files, npz, tables
from adn_jax.readers.boolean_files import read_function
from tests.data_files import dataset_of, tasks_of, write, write_images, write_table
from tests.helpers import assert_identical, train

FASHION = Path("/usr/share/datasets/fashion-mnist")
TABLE = "x0,x1,y0\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n"
DATA = "a,b,label\n0.5,-1.25,0\n2,3.5,1\n"
GRAPH = {"inputs": 2, "gates": {"a": ["xor", "x0", "x1"]}, "outputs": ["a"]}
SAVED_AS = {
    "semicolons, decimal commas": lambda t: t.replace(",", ";").replace(".", ",").encode(),
    "tabs, UTF-16": lambda t: t.replace(",", "\t").encode("utf-16"),
    "BOM, CRLF, capitals": lambda t: t.upper().replace("\n", "\r\n").encode("utf-8-sig"),
    "gzipped": lambda t: gzip.compress(t.encode()),
    "title, empty rows": lambda t: (
        "My data, label first\n\n" + t.replace("\n", "\n,,\n\n")
    ).encode(),
}


def read(path, *labels):
    """A table's features and labels, as lists."""
    rows = dataset_of(path, *labels).parts["train"]
    return rows.x.tolist(), rows.y.ravel().tolist()


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_spreadsheet_habits_change_nothing(tmp_path, saved):
    function = read_function(write(tmp_path / "table.csv", saved(TABLE)))
    assert function.y.ravel().tolist() == [0, 1, 1, 0]
    assert read(write(tmp_path / "data.csv", saved(DATA))) == ([[0.5, -1.25], [2, 3.5]], [0, 1])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("signs.csv", "x0,x1,y0\n+1,-1,1\n-1,-1,-1\n-1,1,1\n1,1,-1\n"),
        (
            "words.csv",
            "y0,x1,x0\nFALSE,false,false\ntrue,true,false\ntrue,false,True\nfalse,true,true\n",
        ),
        ("graph.json", json.dumps(GRAPH)),
        ("graph.toml", 'inputs = ["p", "q"]\noutputs = ["a"]\n[gates]\na = ["XOR", "p", "q"]\n'),
    ],
)
def test_every_form_of_a_function_reads_the_same(tmp_path, name, text):
    function, clean = (
        read_function(write(tmp_path / n, t)) for n, t in [(name, text), ("t.csv", TABLE)]
    )
    assert_identical(function[1:3], clean[1:3])


def graph(**changes):
    return json.dumps(GRAPH | changes)


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("g.json", graph(gates={"a": ["or", "b", "x0"], "b": ["not", "a"]}), "a -> b -> a"),
        ("g.json", graph(gates={"a": ["maybe", "x0", "x1"]}), "gate 'a': unknown kind 'maybe'"),
        ("g.json", graph(outputs=["z"]), "outputs: 'z'"),
        ("g.json", graph(inputs=10**9), "1 to 12 inputs"),
        ("g.json", "{\n oops", "line 2"),
        ("t.csv", TABLE + "0,1,0\n", "line 6 contradicts line 3"),
        ("t.csv", TABLE + "0,2,0\n", "line 6, column x1"),
    ],
)
def test_a_bad_function_is_refused_with_its_place(tmp_path, refused, name, text, place):
    path = write(tmp_path / name, text)
    error = refused("run", "boolean_12", f"--config.task.files={path}", "--out", tmp_path / "run")
    assert name in error and place in error


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (DATA + "inf,1,0\n", "line 4, column a"),
        (DATA + "1,tall,0\n", "line 4, column b: 'tall'"),
        (DATA + "1,0\n", "line 4: 2 values for the table's 3"),
        (DATA + "1,0,\n", "line 4, column label: is empty"),
        ("label,a,b\ncat,1,\ndog,2,3\ncat,4\n", "line 4: 2 values for the table's 3"),
        (DATA + "1,0,1,7\n", "line 4: more values than the table's 3"),
        ("a,label\n1,0,,7\n2,1\n", "line 2: more values"),
        ('a,label\n1,"x\ny"\n2,z\n3,z\nfour,z\n', "line 6, column a: 'four'"),
        ("1 1:0.5 7:2\n0 2:1\n", "libsvm.*load_svmlight_file"),
        ("text,label\n" + "".join(f"Post {n},0\n" for n in range(30)), "free text.*encoder"),
        (DATA + "\n# more\n1,1,nan\n", "line 6, column label"),
        ("a,label\n1,cat\n2,NA\n3,dog\n", "line 3, column label: 'NA' marks a missing label"),
        ("label,a\ncat,1\n#N/A,2\n", "line 3, column label: '#N/A' marks a missing label"),
        ("label,a\ncat,1\n\n" + "x" * 300 + ",2\n", "line 4, .* limit of 250 characters"),
        (DATA + '"1,5",1,0\n', "line 4, column a: '1,5'"),
        (DATA + '1,1,"0\n', "quote is never closed"),
        ("a,b,label\n", "no rows"),
        ("a,A,label\n1,2,0\n", "two columns are named 'a'"),
        (b"PK\3\4\0\0\x81\0\0\0\xff", "not text"),
        ('a,label\n"1,234",0\n', "decimal or thousands"),
        ("a,target\n1,2\n", "`columns.labels` to one of a, target"),
        ("1,2,0\n3,4,1\n", "no header.*`columns.labels` to a position from 0 to 2"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, text, place):
    with pytest.raises(adn.InputError, match=rf"data\.csv.*{place}"):
        read(write(tmp_path / "data.csv", text))


def test_a_closing_row_of_totals_is_skipped_and_named(tmp_path, caplog):
    path = write(tmp_path / "data.csv", "label,a\ncat,1.5\ndog,2\nTotal,3.5\n\n")
    assert dataset_of(path).parts["train"].y.ravel().tolist() == ["cat", "dog"]
    assert "on line 4" in caplog.text


def test_a_data_frames_default_header_loses_no_rows(tmp_path):
    rows = np.random.default_rng(0).integers(2, size=(100, 4))
    expected = rows[:, :3].tolist(), rows[:, 3].tolist()
    assert read(write_table(tmp_path / "a.csv", "0,1,2,label", rows)) == expected
    assert read(write_table(tmp_path / "b.csv", "0,1,2,3", rows), "3") == expected


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("features", [1, 2, 3])
@pytest.mark.parametrize("label", [None, "kind"])
def test_a_table_as_pandas_writes_it(tmp_path, features, index, label):
    x, y = np.arange(12 * features).reshape(12, features) / 2 + 0.25, ["cat", "dog"] * 6
    frame = pd.DataFrame(x)
    frame[label or features] = y
    frame.to_csv(tmp_path / "a.csv", index=index)
    assert read(tmp_path / "a.csv", "-1") == (x.tolist(), y)


def test_a_first_row_that_may_be_a_header_is_named(tmp_path, caplog):
    assert read(write(tmp_path / "a.csv", "0,1\n5,0\n7,1\n"), "-1")[1] == [1, 0, 1]
    assert "line 1 is read as a row: 0, 1" in caplog.text
    assert read(write(tmp_path / "a.csv", "0,1,2\n5,3,0\n7,3,1\n"), "-1")[1] == [0, 1]
    assert "line 1 is taken for the header: 0, 1, 2" in caplog.text


@pytest.mark.parametrize("label", ["kind", "-1"])
@pytest.mark.parametrize("separator", " \t,")
@pytest.mark.parametrize("names", [("1", "2", "3"), ("Fiat 128", "Valiant", "Volvo")])
def test_row_names_as_r_writes_them_are_no_feature(tmp_path, caplog, names, separator, label):
    rows = [(f'"{name}"', 0.5, row, f'"{"aba"[row]}"') for row, name in enumerate(names)]
    header = separator.join(['"u"', '"v"', '"kind"'])
    path = write_table(tmp_path / "a.txt", header, rows, separator)
    assert read(path, label) == ([[0.5, 0], [0.5, 1], [0.5, 2]], ["a", "b", "a"])
    assert "column 0 (from 0) has no name" in caplog.text


def test_files_as_numpy_writes_them(tmp_path):
    x, y = np.array([[0.0, 1], [2, 3.5]]), np.array([2, 1])
    np.savez(tmp_path / "a.npz", x, y)
    np.savetxt(tmp_path / "a.txt", np.column_stack([x, y]))
    assert read(tmp_path / "a.npz") == read(tmp_path / "a.txt", "-1") == (x.tolist(), [2, 1])


def test_a_class_may_have_the_name_of_its_column(tmp_path):
    path = write(tmp_path / "a.csv", "length,spam\n1,spam\n2,ham\n3,ham\n")
    assert read(path, "spam") == ([[1], [2], [3]], ["spam", "ham", "ham"])


def test_tables_with_other_columns_are_refused(tmp_path):
    first = write_table(tmp_path / "a.csv", "height,weight,label", [(1, 2, 0)])
    second = write_table(tmp_path / "b.csv", "weight_kg,height,label", [(2, 1, 0)])
    with pytest.raises(adn.InputError, match=r"b\.csv lacks the column weight"):
        tasks_of(first, second)


@pytest.mark.parametrize(
    ("cells", "values", "doubt"),
    [
        (["1,250", "950", "12,500"], [1.25, 950, 12.5], True),
        (["1.250", "950", "12.500"], [1.25, 950, 12.5], True),
        (["1,250", "950", "0,500"], [1.25, 950, 0.5], False),
        (["1,250", "950", "0.5"], [1250, 950, 0.5], False),
        (["1.250", "1 950", "−2,5"], [1250, 1950, -2.5], False),
        (["1.250", "TRUE", "1.000.000"], [1250, 1, 1e6], False),
    ],
)
def test_a_mark_that_may_group_thousands_is_settled_or_named(
    tmp_path, caplog, cells, values, doubt
):
    x, _ = read(write_table(tmp_path / "a.csv", "a;label", [(cell, 0) for cell in cells], ";"))
    assert np.ravel(x).tolist() == values
    assert ("line 2, column a, may be a decimal or thousands" in caplog.text) == doubt


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a,,b,label\n0.5,7,-1.25,0\n2,8,3.5,1\n", "column 1 (from 0) has no name"),
        (DATA.replace("b,", "Task,"), "`columns.task=task`"),
        ("Trial 7\n" + DATA + "# end\n", "line 1, 5"),
        (DATA.replace("\n2", '\n"A","B","LABEL"\n2'), "line 3"),
        (DATA.replace("1\n", "?\n"), "'?' on line 3"),
    ],
)
def test_what_is_odd_in_a_table_is_named_once(tmp_path, caplog, text, named):
    assert read(write(tmp_path / "data.csv", text))[0] == [[0.5, -1.25], [2, 3.5]]
    (message,) = caplog.messages
    assert message.startswith("warning: ") and "data.csv" in message and named in message


def test_unused_parts_of_a_function_are_named(tmp_path, caplog):
    read_function(write(tmp_path / "t.csv", "x0,y0,y_1\n0,1,1\n1,0,0\n"))
    read_function(write(tmp_path / "g.json", graph(output=["x0"])))
    assert "column y_1 is not used" in caplog.text and "key output is not used" in caplog.text


def test_arrays_are_used_or_named(tmp_path, caplog):
    x, y = np.ones((6, 2)), np.arange(6)
    np.savez(tmp_path / "a.npz", X=x, y=y, test_x=x[:2], test_y=y[:2], weights=y, x_val=x)
    assert dataset_of(tmp_path / "a.npz").parts["test"].y.tolist() == [[0], [1]]
    assert "array weights, x_val is not used" in caplog.text


def test_a_large_table_keeps_its_rows_names_and_line_numbers(tmp_path, monkeypatch):
    # The table spans two blocks, and only the second has a label that is no number.
    monkeypatch.setattr(tables, "BLOCK_CELLS", 3 * 4_500)
    rows = [(row / 2, 0.1, "007" if row < 4_500 else "E80") for row in range(4_510)]
    x, y = read(write_table(tmp_path / "a.csv", "a,b,label", rows))
    assert [2 * row[0] for row in x] == list(range(4_510)) and set(y) == {"007", "E80"}
    with pytest.raises(adn.InputError, match="line 4512, column b: 'two'"):
        read(write_table(tmp_path / "a.csv", "a,b,label", [*rows, (1, "two", 3)]))


def test_the_limit_holds_for_the_unpacked_table(tmp_path, monkeypatch):
    monkeypatch.setattr(labelled_files, "MAX_BYTES", 1000)
    with pytest.raises(adn.InputError, match="over the limit"):
        read(write(tmp_path / "a.csv.gz", gzip.compress(DATA.encode() * 100)))


def test_a_comma_may_be_part_of_a_file_name(tmp_path):
    names = tuple(str(write(tmp_path / n, DATA)) for n in ("a, b.csv", "c.csv", "d,e,f.csv"))
    assert parsers.file_list(",".join(names)) == parsers.file_list(names) == names
    assert parsers.file_list(f"({names[1]}, /absent.csv)") == (names[1], "/absent.csv")


def test_bad_arrays_are_refused(tmp_path, refused, monkeypatch):
    def error(*names):
        files = ",".join(str(tmp_path / f"{name}.npz") for name in names)
        return refused("run", "own_data", f"--config.task.files={files}", "--out", tmp_path / "run")

    for name, x in {"a": np.ones((10, 2)), "wide": np.ones((10, 3)), "objects": [{}] * 10}.items():
        np.savez(tmp_path / name, x=x, y=np.arange(10) % 2)
    write(tmp_path / "cut.npz", (tmp_path / "a.npz").read_bytes()[:200])
    assert "wide.npz has 3 features" in error("a", "wide")
    assert "objects.npz, array x: pickled" in error("objects")
    assert "cut.npz: truncated" in error("cut")
    monkeypatch.setattr(npz, "MAX_BYTES", 100)
    assert "over the limit" in error("a")


@pytest.mark.slow
def test_own_functions_replace_the_tasks_and_size_the_net(tmp_path):
    gates = {"a": ["and", "x0", "x1", "x2"], "b": ["not", "a"], "c": ["xor", "b", "x3"]}
    path = write(tmp_path / "g.json", graph(inputs=4, gates=gates, outputs=["c"]))
    changes = {"task.files": path, "variants": "modular", "model.true_routing": True}
    changes |= {"seeds": 1, "train.max_epochs": 1}
    results = train(adn.preset("boolean_123", changes), tmp_path / "run")
    model, _ = results.model(results.runs[0])
    assert (model.num_tasks, model.outputs, len(model.layers), model.module_inputs) == (1, 1, 3, 3)


@pytest.mark.slow
@pytest.mark.accelerator
def test_own_data_of_different_sizes_trains_with_task_vectors(tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 3))
    np.savez(tmp_path / "a.npz", x=x[:300], y=x[:300, 0] > 0)
    rows = "".join(f"{a},{b},{c},{2 * int(b > 0)}\n" for a, b, c in x[300:])
    files = [tmp_path / "a.npz", write(tmp_path / "b.csv", "a,b,c,label\n" + rows)]
    changes = {"task.files": files, "seeds": 1, "model.hidden": 64, "train.learning_rate": 0.01}
    for run in train(adn.preset("own_data", changes), tmp_path / "run").runs:
        assert np.diagonal(run["accuracy"]).min() > 0.85 and run["identity_given"]
    np.savez(tmp_path / "a.npz", x=x[:300], y=x[:300, 1] > 0)
    with pytest.raises(adn.InputError, match="other contents"):
        train(adn.preset("own_data", changes), tmp_path / "run")


@pytest.fixture
def images(tmp_path):
    return write_images(tmp_path / "images")


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte"])
def test_a_truncated_image_file_is_named(images, name):
    assert dataset_of(images).parts["train"].x.shape == (400, 4, 8, 1)
    write(images / name, (images / name).read_bytes()[:-20])
    with pytest.raises(adn.InputError, match=f"{name}.*truncated"):
        dataset_of(images)


def test_the_hidden_files_of_macos_change_nothing(images):
    digests = file_tasks.file_digests([images])
    for path in list(images.iterdir()):
        write(images / f"._{path.name}", b"\0\5\x16\7")
    assert len(dataset_of(images).parts["test"].x) == 100
    assert file_tasks.file_digests([images]) == digests


@pytest.mark.parametrize(("scenario", "outputs"), [("task", 4), ("domain", 2), ("class", 4)])
@pytest.mark.slow
def test_each_scenario_has_its_head_and_is_told_or_infers_the_task(
    images, tmp_path, scenario, outputs
):
    changes = {"variants": "u_u", "seeds": 1, "task.files": images, "task.num_tasks": 2}
    changes |= {"task.scenario": scenario, "model.hidden": 64, "train.learning_rate": 0.02}
    results = train(adn.preset("split_mnist", changes | {"train.batch_size": 16}), tmp_path / "run")
    (run,) = results.runs
    assert results.model(run)[0].outputs == outputs and np.diagonal(run["accuracy"]).min() > 0.9
    assert run["identity_given"] == (scenario == "task")
    assert run.get("task_inference") == (None if scenario == "task" else [[1, 0], [1, 1]])


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.slow
def test_permuted_fashion_mnist(tmp_path):
    changes = {"variants": "u_u", "seeds": 1, "task.files": FASHION, "task.num_tasks": 2}
    changes |= {"model.hidden": 128, "train.max_epochs": 1, "train.learning_rate": 3e-3}
    (run,) = train(adn.preset("permuted_mnist", changes), tmp_path).runs
    assert np.diagonal(run["accuracy"]).min() > 0.7 and min(run["task_inference"][-1]) > 0.95
