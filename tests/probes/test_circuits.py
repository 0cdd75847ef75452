"""Circuits as exact logic, and their export, which ABC checks where it is installed."""

import json
import shutil
import subprocess

import jax
import numpy as np
import pytest

import adn_jax as adn
from adn_jax.models import Modular
from adn_jax.probes.synthesis import Node, synthesise
from adn_jax.tasks.graphs import all_inputs
from tests.helpers import ROOT

TABLES = ROOT / "experiments" / "modular" / "tables"
ABC = shutil.which("berkeley-abc")
needs_abc = pytest.mark.skipif(not ABC, reason="berkeley-abc is not installed")


def are_equivalent(first, second):
    """By the order of their inputs and outputs."""
    answer = subprocess.check_output([ABC, "-s", "-c", f"cec -n {first} {second}"], text=True)
    assert "equivalent" in answer.lower(), answer
    return "Networks are equivalent" in answer


def write_pla(path, x, y):
    rows = [" ".join("".join(map(str, 1 * part)) for part in row) for row in zip(x, y, strict=True)]
    path.write_text("\n".join([f".i {x.shape[1]}", f".o {y.shape[1]}", *rows, ".e", ""]))
    return path


def untrained(seed, pool, module_inputs, **names):
    """Its units take many values, and its last biases are shifted so that its outputs vary."""
    model, x = Modular(2, 1, (4, 3, 2), pool, module_inputs, is_boolean=True), all_inputs(5)
    shapes = jax.eval_shape(model.init, jax.random.key(0), 1.0 * x, 0)
    rng = np.random.default_rng(seed)
    variables = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype("f4"), shapes)
    apply = jax.jit(model.apply)
    bank = variables["params"]["pool" if pool else "layer_2"]
    bank["readout_bias"] -= np.median(apply(variables, 1.0 * x, 0))
    circuit = adn.probes.read_circuit(model, variables, 0, 5, **names)
    return circuit, x, np.asarray(apply(variables, 1.0 * x, 0)) > 0


@pytest.mark.slow
@pytest.mark.parametrize(("pool", "module_inputs"), [(None, 2), (2, 2), (None, 3)])
def test_any_net_s_circuit_and_formulas_give_its_outputs(pool, module_inputs):
    gates = []
    for seed in range(3):
        circuit, x, y = untrained(seed, pool, module_inputs)
        np.testing.assert_array_equal(circuit(x), y)
        values = {f"x{i}": -1 * column for i, column in enumerate(x.T)}  # All bits set, for ~.
        exec(str(circuit), {}, values)
        assert all(np.all((values[f"y{i}"] & 1) == y[:, i]) for i in range(2))
        gates.append(len(circuit.logic.gates))
    assert max(gates) > 4


def test_a_unit_that_counts_gets_two_wires_and_a_gate_gets_one():
    a, b, c = all_inputs(3).T.astype(float)
    inputs = {name: Node((), bits) for name, bits in zip("abc", (a, b, c), strict=True)}
    count = {"count": Node(("a", "b"), a + 1.01 * b)}

    def formulas(output):
        nodes = inputs | count | {"y": Node(("count", "c"), output)}
        return synthesise(nodes, ["y"], "abc", "y").formulas().splitlines()

    assert formulas(a + b + c - 1.5) == ["w0 = a | b", "w1 = a & b", "y = (w0 & c) | w1"]
    assert formulas(a + b + c - 2.5) == ["w0 = a & b", "y = w0 & c"]
    assert formulas(a + b + c + 1) == ["y = 1"]


def test_a_circuit_takes_bits_in_any_shape_and_nothing_else():
    graph = adn.tasks.function_graph(2, {"y": ["nand", "x0", "x1"]}, ["y", "x1"])
    circuit = adn.probes.graph_circuit(graph)
    assert circuit([[[1, 1]], [[-1, 1]]]).tolist() == [[[False, True]], [[True, True]]]
    for wrong in ([1, 1, 1], [0.5, 1], 1):
        with pytest.raises(adn.InputError, match="takes bits"):
            circuit(wrong)


@pytest.mark.parametrize("stem", ["", "a_rather_long_name_"])
def test_a_diagram_is_whole_and_has_the_user_s_names(stem):
    inputs = [stem + letter for letter in "abcdefgh"]
    a, b, c = inputs[:3]
    gates = {"sum": ["xor", a, b], "carry": ["and", a, b], "any": ["or", b, c]}
    gates["none"] = ["nor", a, c]
    circuit = adn.probes.graph_circuit(adn.tasks.function_graph(inputs, gates, list(gates)))
    figure = adn.report.circuit_diagrams({"adder": circuit}, show_modules=True)
    figure.draw_without_rendering()
    texts = figure.axes[0].texts
    assert {*inputs, *gates} <= {text.get_text().replace("\n", "") for text in texts}
    boxes = [part.get_window_extent() for part in (*figure.legends, *texts)]
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 and box.y0 >= 0 for box in boxes)
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)


@needs_abc
@pytest.mark.parametrize("ending", ["v", "blif"])
def test_an_outside_checker_accepts_the_export_under_awkward_names(tmp_path, ending):
    names = {"input_names": ["a b", "a_b", "input", "w0", "2#;ü"], "output_names": ["xor", "y[0]"]}
    circuit, x, y = untrained(0, None, 2, **names)
    path = tmp_path / f"circuit.{ending}"
    path.write_text(circuit.verilog("my net") if ending == "v" else circuit.blif("my net"))
    assert are_equivalent(path, write_pla(tmp_path / "right.pla", x, y))
    y[7, 1] ^= True
    assert not are_equivalent(path, write_pla(tmp_path / "wrong.pla", x, y))


@pytest.mark.slow
def test_an_adder_is_fitted_exactly_and_handed_over(tmp_path, adn_command):
    flags = ["--config.train.restarts=16", f"--config.task.files={TABLES / 'adder.csv'}"]
    assert adn_command("run", "truth_table", *flags, "--out", tmp_path)[0] == 0
    code, out, _ = adn_command("probe", tmp_path)
    assert code == 0 and "the net on 16 of 16 rows, and with the table on 16 of 16" in out
    (probed,) = json.loads((tmp_path / "probes" / "probes.json").read_text())["runs"]
    assert probed["agreement"][0]["with_table"] == 16 and "\ns0 = " in out
    results = adn.load_run(tmp_path)
    (run,) = results.runs
    circuit = adn.probes.read_circuit(*results.model(run), 0, results.tasks(run))
    header = (TABLES / "adder.csv").read_text().splitlines()[0].split(",")
    assert [name for names in circuit.names for name in names] == header
    if ABC:
        x = all_inputs(4)
        table = write_pla(tmp_path / "adder.pla", x, all_inputs(3)[x @ [2, 1, 2, 1]])
        for ending in ("v", "blif"):
            assert are_equivalent(tmp_path / "probes" / f"modular-seed0-task0.{ending}", table)
