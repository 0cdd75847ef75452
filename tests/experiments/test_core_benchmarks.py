"""The benchmarks must measure what the presets train, under the names that are saved."""

import jax

import adn_jax as adn
from experiments.benchmarks import comparison, ours, saved, scaling, sweeps, variations
from tests.helpers import assert_identical, parts


def test_the_core_gets_the_model_and_tasks_of_the_preset():
    _, model, tasks = parts(adn.preset("parity1", {"variants": "u_u"}))
    assert model == adn.models.ADN(1)
    assert_identical(jax.tree.leaves(ours.parity_tasks()), jax.tree.leaves(tasks))


def test_the_measurements_are_those_that_are_saved():
    names = {name for module in (comparison, variations, scaling) for name in module.measurements()}
    assert names == saved.load(saved.BENCHMARKS).keys() - {"environment"}
    assert sweeps.measurements().keys() == saved.load(sweeps.PATH).keys() - {"environment"}
