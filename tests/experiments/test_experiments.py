"""The saved results belong to the configs in the repository, and the rules can go either way."""

import ast
import dataclasses
import re

import numpy as np
import pytest

import adn_jax as adn
from adn_jax.config.schema import SETTINGS
from experiments import (
    addition_forgetting,
    boolean_search,
    choose_reading,
    claims,
    fig1_grokking,
    fig2_average_accuracy,
    functional_subnet,
    truth_tables,
)
from experiments.harness import Study, settings_of
from experiments.studies import all_studies
from experiments.verdicts import near
from tests.helpers import ROOT, TINY

PAPER_PRESETS = {
    "paper_parity1": "parity1",
    "paper_parity2": "parity2",
    "paper_addition": "modular_addition",
}


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(adn, "run", None)


def test_every_study_has_its_results_saved(no_training):
    studies = all_studies()
    assert len(studies) > 50
    assert [name for name, study in studies.items() if not study.saved()] == []


@pytest.mark.parametrize(("preset", "model"), boolean_search.SEARCHES)
def test_no_grid_ends_at_the_value_that_it_chose(preset, model, no_training):
    chosen = boolean_search.chosen(preset, model)
    for key, values in (boolean_search.GRIDS[model] | boolean_search.MODULE_RATES).items():
        assert key not in chosen or min(values) < chosen[key] < max(values), key


def test_the_preset_for_tables_carries_what_its_search_chose(no_training):
    values = settings_of(adn.preset("truth_table"))
    assert {key: values[key] for key in truth_tables.GRID} == truth_tables.chosen()


def test_the_paper_s_presets_are_the_older_ones_under_the_chosen_reading(no_training):
    reading = choose_reading.chosen()
    for paper, older in PAPER_PRESETS.items():
        assert settings_of(adn.preset(paper)) == settings_of(adn.preset(older, reading))
    (run,) = choose_reading.ADDITION.runs()
    assert all(run["generalised"])


def test_the_manual_counts_the_claims_as_the_saved_results_do(no_training):
    found = claims.rules_met()
    assert [claim.number for claim in found] == [f"A{number}" for number in range(1, 14)]
    count = claims.count_text(found.values())
    for page in ("README.md", "docs/reproduction.md"):
        assert count in (ROOT / page).read_text()


def test_experiments_use_public_names_and_do_nothing_on_import():
    for path in (ROOT / "experiments").glob("*.py"):
        source = path.read_text()
        assert not re.search(r"from adn_jax|import adn_jax\.", source), path
        for module, name in re.findall(
            r"\badn\.(layers|models|tasks|probes|report)\.(\w+)", source
        ):
            assert name in getattr(adn, module).__all__, path
        _, *statements = ast.parse(source).body
        assert not any(isinstance(node, ast.Expr | ast.For) for node in statements), path


def test_a_study_trains_once_and_notices_a_changed_config(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.harness.SAVED", tmp_path)
    monkeypatch.setenv("ADN_JAX_RUNS", str(tmp_path))
    study = Study("tiny", "demo", TINY, lambda results, run: {"twice": 2 * run["epochs"][0]})
    assert study.runs()[0]["twice"] == 6
    again = study.measured("again", lambda results, run: {"folder": results.path.name})
    assert again.runs()[0]["folder"] == "tiny"
    monkeypatch.setattr(adn, "run", None)
    assert study.runs()[0]["twice"] == 6
    for change in ({"model.kappa": 0.25}, {"seeds": 2}, {"sweep": {"model.boost": (0, 1)}}):
        assert dataclasses.replace(study, changes=TINY | change).saved() is None
    monkeypatch.setitem(SETTINGS, "train.betas", SETTINGS["train.betas"]._replace(default=(0, 0.5)))
    assert study.saved() is None


def test_a_verdict_can_go_either_way():
    assert near("AA", [0.93], 0.95).holds and not near("AA", [0.9], 0.95).holds
    assert near("AA", [0.9], 0.95, deviation=0.03).holds


@pytest.mark.parametrize(
    ("validation", "groks"),
    [([0, 0, 0.5, 1], True), ([0, 1, 1, 1], False), ([0, 0, 0.5, 0.9], False)],
)
def test_grokking_is_generalisation_well_after_the_fit(validation, groks):
    run = {"curve_epochs": [1, 10, 14, 15], "train_curve": [0, 1, 1, 1]}
    assert fig1_grokking.groks(run | {"validation_curve": validation}) == groks


def test_the_last_modulus_alone_answers_the_pairs_that_do_not_wrap():
    accuracy = fig2_average_accuracy.last_task_only_accuracy((5, 3))
    assert accuracy == pytest.approx((6 / 25 + 1) / 2)


def test_a_neuron_zeroed_before_the_winners_are_picked_gives_way_to_another():
    model = adn.models.ADN(1, hidden=(2, 1), kappa=(0.5, 1), segments=0, weight_sparsity=0)
    params = {
        "linear_0": {"kernel": np.array([[3.0, 2.0]]), "bias": np.ones(2)},
        "linear_1": {"kernel": np.ones((2, 1)), "bias": np.zeros(1)},
        "head": {"kernel": np.ones((1, 1)), "bias": np.zeros(1)},
    }
    variables, x = {"params": params}, np.ones((1, 1))
    subnets = [np.array([False, True]), np.array([True])]
    assert model.apply(variables, x) == 4
    assert adn.probes.functional_subnet(model, variables, subnets, x) == 0
    assert model.apply(functional_subnet.without_inputs(variables, subnets), x) == 3


def test_a_restored_neuron_gets_its_weights_in_and_out_back():
    shapes = {"linear_0/kernel": (1, 2), "linear_1/kernel": (2, 2), "head/kernel": (2, 1)}
    shapes |= {"linear_0/bias": (2,), "linear_1/bias": (2,)}
    final = {name: np.zeros(shape) for name, shape in shapes.items()}
    then = {name: np.ones(shape) for name, shape in shapes.items()}
    neurons = [np.array([True, False]), np.array([False, True])]
    restored = addition_forgetting.with_neurons(final, then, neurons)
    assert {name: array.tolist() for name, array in restored.items()} == {
        "linear_0/kernel": [[1, 0]],
        "linear_0/bias": [1, 0],
        "linear_1/kernel": [[1, 1], [0, 1]],
        "linear_1/bias": [0, 1],
        "head/kernel": [[0], [1]],
    }
