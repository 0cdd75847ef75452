"""The saved results belong to the configs in the repository."""

import pytest

import adn_jax as adn
from adn_jax.config.schema import SETTINGS
from adn_jax.config.study import check_config
from experiments.harness import ALL, Study
from experiments.studies import addition, boolean, grokking, parity, protection, strategies, tables  # noqa: F401
from experiments.verdicts import near
from tests.helpers import TINY


def test_every_study_has_its_results_saved(monkeypatch):
    monkeypatch.setattr(adn, "run", None)
    assert len(ALL) > 50 and [name for name, study in ALL.items() if not study.saved()] == []


@pytest.mark.parametrize(("preset", "model"), boolean.SEARCHES)
def test_no_grid_ends_at_the_value_that_it_chose(preset, model):
    chosen = boolean.chosen(preset, model)
    for key, values in (boolean.GRIDS[model] | boolean.MODULE_RATES).items():
        assert key not in chosen or min(values) < chosen[key] < max(values), key


def test_the_preset_for_tables_carries_what_its_search_chose():
    values = check_config(adn.preset("truth_table")).values
    assert {key: values[key] for key in tables.GRID} == tables.chosen()


def test_a_study_trains_once_and_notices_a_changed_config(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.harness.SAVED", tmp_path)
    monkeypatch.setenv("ADN_JAX_RUNS", str(tmp_path))
    study = Study("tiny", "demo", TINY, lambda results, run: {"twice": 2 * run["epochs"][0]})
    assert study.runs()[0]["twice"] == 6
    monkeypatch.setattr(adn, "run", None)
    assert study.runs()[0]["twice"] == 6
    assert study._replace(changes=TINY | {"model.kappa": 0.25}).saved() is None
    monkeypatch.setitem(SETTINGS, "train.betas", SETTINGS["train.betas"]._replace(default=(0, 0.5)))
    assert study.saved() is None


def test_a_verdict_can_go_either_way():
    assert near("AA", [0.93], 0.95).holds and not near("AA", [0.9], 0.95).holds
    assert near("AA", [0.9], 0.95, deviation=0.03).holds
