"""Truth tables in CSV, `.pla` and `.truth`."""

import gzip
import subprocess

import numpy as np
import pytest

import adn_jax as adn
from adn_jax.losses import complete_loss
from adn_jax.readers.boolean_files import read_function
from adn_jax.results.summary import _constant_score
from adn_jax.tasks.boolean import boolean_tasks
from adn_jax.tasks.graphs import all_inputs
from adn_jax.tasks.wiring import fitting_sizes
from tests.probes.test_circuits import ABC, needs_abc

# Two outputs of a, b and c: a and not b; b or c.
Y = [[0, 0], [0, 1], [0, 1], [0, 1], [1, 0], [1, 1], [0, 1], [0, 1]]
ROWS = [",".join(map(str, [*(1 * x), *y])) for x, y in zip(all_inputs(3), Y, strict=True)]
CSV = "\n".join(["A,b,c,p,Q", *ROWS])
PLA = ".i 3\n.o 2\n.ilb A b c\n.ob p Q\n.p 3\n10- 10\n-1- 01\n--1 01\n.e\n"


def read(tmp_path, name, text, *columns):
    data = text.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return read_function(tmp_path / name, columns)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", CSV),
        ("t.csv", "My table\n" + CSV.replace(",", ";") + "\n" + ROWS[0].replace(",", ";")),
        ("t.pla", PLA),
        ("t", ".model two\n" + PLA),
        ("T.PLA.gz", "\ufeffMy table\r\n# note\r\n" + PLA.replace(".i", ".I").replace("- ", "2|")),
        ("t.truth", "00100010\n11111100\n"),
        ("t.truth", "My table\n\n0010 0010  # p\r\n11111100"),
    ],
)
def test_every_format_gives_the_same_table(tmp_path, name, text):
    function = read(tmp_path, name, text)
    assert (function.x == all_inputs(3)).all() and (function.y == Y).all()
    if "truth" not in name:
        assert (function.input_names, function.output_names) == (("A", "b", "c"), ("p", "Q"))


def test_outputs_are_named_or_else_the_guess_is_told(tmp_path, caplog):
    read(tmp_path, "t.csv", CSV)
    assert "A, b, c are taken for the inputs, and p, Q for the outputs" in caplog.text
    caplog.clear()
    function = read(tmp_path, "t.csv", "out,a,b\n1,0,1\n0,0,0\n1,1,0\n", "OUT")
    assert function.y.ravel().tolist() == [0, 1, 1] and not caplog.text


def test_inputs_at_the_right_remarks_and_an_empty_column_are_told_apart(tmp_path, caplog):
    function = read(tmp_path, "t.csv", "y,a,b,z,note\n0,0,0,,ok\n0,0,1,,\n0,1,0,,\n1,1,1,,odd\n")
    assert function.input_names == ("a", "b") and function.y.ravel().tolist() == [0, 0, 0, 1]
    assert "column z, note is not used" in caplog.text


def test_dont_cares_are_neither_trained_nor_scored(tmp_path):
    function = read(tmp_path, "t.pla", ".i 2\n.o 2\n00 --\n01 1-\n1- 10\n11 -1\n")
    assert (1 * function.x).tolist() == [[0, 1], [1, 0], [1, 1]]
    tasks = boolean_tasks([function], 1, 0)
    labels = tasks.train.labels[0]
    assert labels.tolist() == [[1, -1], [1, 0], [-1, 1]]
    # The best constant answer is 1, 1, and it misses half of the second row.
    assert _constant_score("accuracy", tasks, 0) == pytest.approx(2.5 / 3)
    for name in (None, "binary_cross_entropy"):
        loss = complete_loss(name, tasks.loss)
        for free in (-9.0, 9.0):
            logits = np.array([[1, free], [1, 1], [free, -1]], np.float32)
            assert loss.score(logits, labels).tolist() == [1, 0.5, 0]
            right, wrong = np.log1p(np.exp([-1, 1]))
            expected = [right, (right + wrong) / 2, wrong]
            np.testing.assert_allclose(loss.value(logits, labels), expected, 1e-6)
    with pytest.raises(adn.InputError, match="these tasks have bits with don't-cares"):
        complete_loss("hinge", tasks.loss)


def test_a_row_without_any_output_is_left_out(tmp_path):
    function = read(tmp_path, "t.pla", ".i 2\n.o 1\n1- 1\n11 -\n")
    assert function.y.ravel().tolist() == [0, 0, 1] and function.dont_care is None
    function = read(tmp_path, "t.pla", ".i 2\n.o 1\n.type fr\n0- 0\n11 1\n")
    assert function.y.ravel().tolist() == [0, 0, 1] and not function.x[:2, 0].any()


@pytest.mark.parametrize("head", [".i 16\n.o 1\n.type fr\n", ".i 16\n.o 1\n", None])
def test_a_sample_is_limited_by_its_rows(tmp_path, caplog, head):
    numbers = np.random.default_rng(0).choice(2**16, 300, replace=False)
    rows = [f"{number:016b}{number % 3 == 0:d}" for number in numbers]
    if head:
        function = read(tmp_path, "t.pla", head + "\n".join(rows))
        assert ("only the listed rows" in caplog.text) == (".type" not in head)
    else:
        function = read(tmp_path, "t.csv", "\n".join(map(",".join, rows)), "-1")
    found = function.x @ 2 ** np.arange(16)[::-1]
    assert found.tolist() == sorted(numbers) and (function.y[:, 0] == (found % 3 == 0)).all()


def test_a_cube_of_a_sample_stands_for_all_its_rows(tmp_path):
    zeros = "0" * 14
    function = read(tmp_path, "t.pla", f".i 16\n.o 1\n.type fr\n{zeros}-- 1\n1{zeros}- 0\n")
    assert (function.x @ 2 ** np.arange(16)[::-1]).tolist() == [0, 1, 2, 3, 2**15, 2**15 + 1]
    assert function.y.ravel().tolist() == [1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "a,out\n0,1\n1,0\n"),
        ("t.csv", "0,1\n1,0\n"),
        ("t.pla", ".i 1\n.o 1\n0 1\n"),
        ("t.truth", "01"),
        ("t.json", '{"inputs": 1, "gates": {"a": ["not", "x0"]}, "outputs": ["a"]}'),
    ],
)
def test_a_table_of_one_input_gets_a_net_that_fits(tmp_path, name, text):
    function = read(tmp_path, name, text)
    assert function.y.ravel().tolist() == [1, 0] and fitting_sizes([function]).module_inputs == 1
    with pytest.raises(adn.InputError, match="`train_fraction=1` fits the whole table"):
        boolean_tasks([function], 0.6, 0)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "\n".join(["A,b,c,p,Q", *ROWS[:5]]), "name the outputs in `output_columns`"),
        ("t.csv", CSV.replace("\n0", "\nN/A", 1), "line 2, column A: 'N/A' is not 0/1"),
        ("t.csv", "x0,y0\n0,1\n-1,0\n", "line 3, column x0: '-1' makes both 0 and -1"),
        ("t.csv", "x0,y0\n0,maybe\n1,never\n", "line 2, column y0: 'maybe' is not 0/1"),
        ("t.pla", PLA.replace(".i 3\n", ""), "number of inputs is missing"),
        ("t.pla", PLA.replace("-1- 01", "-1 01"), "line 7: '-1 01' is no cube"),
        ("t.pla", PLA.replace(".p 3", ".phase 10"), "line 5: .phase is not read"),
        ("t.pla", PLA.replace(" c", ""), ".ilb has 2 names"),
        ("t.pla", PLA.replace(".p 3", ".type fr"), "both 0 and 1 for the inputs 101"),
        ("t.pla", ".i 99\n.o 1\n.type fd\n", "over the limit of 12 .* give it .type fr"),
        ("t.pla", ".i 99\n.o 1\n.type fr\n" + "-" * 99 + " 1", "limit of 65,536 rows"),
        ("t.pla", ".i 99\n.o 1\n", "no row has an output"),
        ("t.csv", "0" + ",0" * 1000 + "\n1" + ",1" * 1000, "1,001 columns are over the limit"),
        ("t.csv", "0" + ",0" * 300 + "\n1" + ",1" * 300, "to 256 outputs, not 300"),
        ("t.truth", "0110\n011\n", "line 2: has 3 characters"),
        ("t.truth", "01" * 4096, "over the limit of 12"),
        ("t.truth", "", "outputs, not 0"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, name, text, message):
    with pytest.raises(adn.InputError, match=message):
        read(tmp_path, name, text)


@needs_abc
def test_a_truth_file_means_what_it_does_to_abc(tmp_path):
    bits = np.random.default_rng(0).integers(0, 2, (2, 32))
    ours = read(tmp_path, "t.truth", "".join("".join(map(str, row)) + "\n" for row in bits))
    script = f"read_truth -xf {tmp_path / 't.truth'}; collapse; write_pla {tmp_path / 'abc.pla'}"
    subprocess.run([ABC, "-s", "-c", script], check=True, capture_output=True)
    np.testing.assert_array_equal(read_function(tmp_path / "abc.pla").y, ours.y)
