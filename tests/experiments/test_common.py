"""Arms keep their results, and only the manual's command changes the manual."""

import dataclasses
import itertools
import json
from pathlib import Path

import pytest

import adn_jax as adn
from experiments import manual
from experiments.common import arms
from experiments.common.arms import Arm, settings_of, train_missing
from experiments.dendrites import figB7_ten_tasks
from tests.helpers import TINY
from tests.results.test_comparing import entry, results_of


@pytest.fixture
def results_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(arms, "EXPERIMENTS", tmp_path)
    monkeypatch.setattr(arms, "RUNS", tmp_path / "runs")
    (tmp_path / "study" / "results").mkdir(parents=True)


@pytest.mark.slow
def test_an_arm_trains_once_and_others_measure_its_runs(results_folder, monkeypatch):
    arm = Arm("study/tiny", "demo", TINY, lambda results, run: {"twice": 2 * run["epochs"][0]})
    again = arm.measured("study/again", lambda results, run: {"folder": results.path.name})
    with pytest.raises(LookupError, match=r"tiny\.json is missing"):
        arm.runs()
    train_missing([arm, again])
    assert arm.runs()[0]["twice"] == 6
    assert again.runs()[0]["folder"] == "tiny"
    monkeypatch.setattr(adn, "run", None)
    reopened = dataclasses.replace(arm)
    train_missing([reopened])
    assert reopened.runs() == arm.runs()


def test_a_narrower_grid_selects_only_its_own_runs():
    rate, kappa = "train.learning_rate", "model.kappa"
    wide = [
        entry("u_u", seed, [1, 1], 1, {rate: r, kappa: k})
        for seed, r, k in itertools.product((0, 1), (0.1, 0.2, 0.3), (0.25, 0.5))
    ]
    config = adn.preset("demo", TINY | {kappa: 0.5, "sweep": {rate: (0.1, 0.3)}})
    assert arms.runs_of(config, results_of(*wide)) == [wide[1], wide[5]]


def saved_with(settings, changes):
    arm = Arm("study/tiny", "demo", TINY | changes)
    arm.path.write_text(json.dumps({"settings": settings, "runs": []}))
    return arm.saved is not None


def test_results_of_another_config_are_not_used(results_folder):
    settings = settings_of(Arm("study/tiny", "demo", TINY).config())
    assert saved_with(settings, {})
    for change in ({"model.kappa": 0.25}, {"seeds": 2}, {"sweep": {"model.boost": (0, 1)}}):
        assert not saved_with(settings, change)
    assert not saved_with(settings | {"train.betas": [0, 0.5]}, {})  # The default has changed.


def test_a_key_that_is_newer_than_the_results_must_have_its_default(results_folder):
    settings = settings_of(Arm("study/tiny", "demo", TINY).config())
    del settings["model.boost"]
    assert saved_with(settings, {})
    assert not saved_with(settings, {"model.boost": 1})


PAGES = {Path("page"): "a\n<!-- t -->\nold\n<!-- /t -->\nb\n<!-- u -->\n<!-- /u -->\n"}


def test_a_table_goes_between_its_marks():
    (text,) = manual.with_tables(PAGES, {"t": [["x", "y"], [1, r"`\2`"]], "u": "Text.\n"}).values()
    table = "| x | y |\n| --- | --- |\n| 1 | `\\2` |\n"
    assert text == f"a\n<!-- t -->\n{table}<!-- /t -->\nb\n<!-- u -->\nText.\n<!-- /u -->\n"


@pytest.mark.parametrize(
    ("names", "message"), [("tuv", "no page.*'v'"), ("t", "no experiment.*'u'")]
)
def test_tables_and_marks_must_match(names, message):
    with pytest.raises(LookupError, match=message):
        manual.with_tables(PAGES, dict.fromkeys(names, ""))


@pytest.mark.slow
def test_a_figure_redraws_without_training_or_writing_the_manual(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(adn, "run", None)
    monkeypatch.setattr(Path, "write_text", None)
    monkeypatch.setattr(figB7_ten_tasks, "FIGURES", tmp_path)
    figB7_ten_tasks.main()
    assert {path.name for path in tmp_path.iterdir()} == {
        "figB7_ten_tasks.pdf",
        "figB7_ten_tasks.png",
    }
    assert "| Parity1: U_U ends within 0.04 of 0.85 |" in capsys.readouterr().out
