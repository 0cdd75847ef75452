"""The programs in the manual of commit 5ed0c04 still run.

To spare compilations, its sweeps find the folders that the release finished.
"""

import itertools
import json
import shutil
from pathlib import Path

import pytest

import adn_jax as adn
from tests.compat.programs import run_program
from tests.compat.release_2.cases import DATA, FOLDERS_OF_PROGRAMS, SMALLER

pytestmark = pytest.mark.slow

PROGRAMS = DATA / "programs"
ANSWERS = json.loads((PROGRAMS / "answers.json").read_text())


@pytest.fixture(autouse=True)
def beside_the_finished_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (*FOLDERS_OF_PROGRAMS, "adder"):
        shutil.copytree(DATA / name / "folder", tmp_path / "runs" / name)


def run(program, opening=None):
    """The program's globals. It follows the program `opening`, and no sweep of it may train."""
    names = run(opening) if opening else None
    names, epochs = run_program(PROGRAMS / f"{program}.txt", SMALLER.get(program), names)
    assert not epochs, "a finished run was trained again"
    return names


def test_the_usage_page_gets_a_model():
    names = run("usage")
    assert len(names["results"].runs) == 4
    assert isinstance(names["model"], adn.models.ADN)
    assert names["model"].kappa == 0.01
    assert "params" in names["variables"]


def test_the_extending_page_finds_its_named_objects(capsys):
    names = run("extending_sweep", "extending")
    assert names["silent"].shape == (4, 3)  # Readings, tasks.
    assert "stay close" in capsys.readouterr().out
    for results in (names["results"], adn.load_run("runs/half_planes")):
        assert len(results.runs) == 3
        assert results.select(overrides={"train.strategy": "stay close"}) == results.runs[2:]


def test_the_comparing_page_gets_the_answers_of_the_release():
    names = run("comparing")
    winners = {winner.label: winner.validation for winner in names["winners"]}
    assert winners == pytest.approx(ANSWERS["winners"])
    assert {key: getattr(names["lead"], key) for key in ANSWERS["lead"]} == pytest.approx(
        ANSWERS["lead"]
    )
    assert set(names["frame"]) >= set(ANSWERS["columns"])
    assert list(names["frame"]["final_test"]) == pytest.approx(ANSWERS["final_test"])
    assert "replay" in Path("table.tex").read_text(encoding="utf-8")
    assert Path("figure.png").exists()


def test_the_modular_page_reads_the_circuit_of_the_release():
    names = run("modular")
    circuit = names["circuit"]
    assert circuit(list(itertools.product((0, 1), repeat=4))).tolist() == ANSWERS["circuit"]
    assert "adder (x0, x1, x2, x3, y0, y1, y2);" in names["verilog"]
    assert ".model adder" in names["blif"]
    assert circuit.logic.gates
    assert circuit.units


def test_the_core_page_trains_in_a_loop_of_its_own():
    names = run("core_loop", "core")
    assert names["state"].finished
    assert names["info"].validation_accuracy >= 0.95


@pytest.mark.parametrize(
    ("program", "opening", "claim"),
    [
        ("readme", None, "accuracy[:, 1].diagonal(axis1=1, axis2=2).mean() > 0.9"),
        ("core_probes", "core", "(np.diff(dwm.mean(axis=(0, 2, 3))) > 0).all()"),
        ("core_gradient", "core", "meta_losses[-1] < 0.9 * meta_losses[0]"),
        ("core_convolution", "core", "history.accuracy[-1].min() > 0.9"),
        ("core_regression", "core", "history.accuracy.diagonal().min() > 0.9"),
        ("extending_run", "extending", "history.accuracy.diagonal().min() > 0.7"),
    ],
)
def test_an_example_of_the_core_does_what_its_page_said(program, opening, claim):
    assert eval(claim, run(program, opening))
