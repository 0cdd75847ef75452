"""The experiments' rules and measurements give the values that were worked out on paper."""

import tomllib
from types import SimpleNamespace

import numpy as np
import pytest

import adn_jax as adn
from experiments.common.verdicts import near
from experiments.dendrites import (
    addition_forgetting,
    fig1_grokking,
    fig2_average_accuracy,
    functional_subnet,
)
from experiments.modular import claims, comparison, single_task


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


def test_a_lead_is_clear_only_beyond_student_s_interval():
    # Both have a standard error of 1, and the quantile for one degree of freedom is 12.7.
    assert claims.is_clear(np.array([12.0, 14])) and not claims.is_clear(np.array([11.0, 13]))


def test_operations_count_to_the_fit_and_a_run_that_never_fits_is_the_dearest():
    results = SimpleNamespace(
        arrays=lambda run: {"curves/train_accuracy": np.array([run["curve"]])}
    )
    charged = {"operations": 40, "operations_picked_only": 20, "epochs_charged": 4}
    curves = [0.95, 1, 1, 1], [0.5, 0.8, 0.92, 0.7], [0.5, 0.6, 0.7, 0.8]
    runs = [comparison.cost_to_fit(results, charged | {"curve": curve}) for curve in curves]
    assert [run["operations_to_fit"] for run in runs] == [10, 30, np.inf]
    runs[-1] = dict.fromkeys(runs[-1])  # JSON has no infinity.
    assert comparison.median_cost(runs, "operations_picked_only") == 15
    assert comparison.never_fit(runs) == pytest.approx(1 / 3)


@pytest.mark.parametrize("name", single_task.GRAPHS)
def test_a_single_task_s_graph_needs_each_of_its_gates(name):
    graph = tomllib.loads(single_task.graph_file(name).read_text())
    _, outputs = adn.tasks.function_graph(**graph).truth_table()
    assert all(0.25 <= share <= 0.75 for share in outputs.mean(axis=0))
    for gate, (_, *sources) in graph["gates"].items():
        for source in sources:
            bypassed = graph | {"gates": graph["gates"] | {gate: ["and", source, source]}}
            assert (adn.tasks.function_graph(**bypassed).truth_table()[1] != outputs).any()


@pytest.mark.parametrize(("primes", "right_on_first"), [((5, 3), 6 / 25), ((3, 5), 6 / 9)])
def test_the_last_modulus_alone_answers_the_pairs_that_do_not_wrap(primes, right_on_first):
    accuracy = fig2_average_accuracy.last_task_only_accuracy(primes)
    assert accuracy == pytest.approx((right_on_first + 1) / 2)


@pytest.mark.slow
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
