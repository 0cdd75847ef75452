"""The benchmarks measure what the presets train, and their tables follow from the measurements."""

import sys

import jax
import pytest

import adn_jax as adn
from experiments.benchmarks import processes, saved, scaling, speed, whole_run
from tests.helpers import TINY, assert_identical, parts

linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux lists a process's cores"
)


def test_the_core_gets_the_model_and_tasks_of_the_preset():
    config = adn.preset("parity1", {"variants": "u_u", "task.num_samples": scaling.TIMED_ROWS})
    _, model, tasks = parts(config)
    assert model == adn.models.ADN(1)
    timed = scaling.parity_tasks(scaling.TIMED_ROWS)
    assert_identical(jax.tree.leaves(timed), jax.tree.leaves(tasks))


@pytest.mark.parametrize("module", [speed, scaling])
def test_the_measurements_are_those_that_are_saved(module):
    assert module.measurements().keys() == saved.load(module.PATH).keys() - {"environment"}


def test_pytorch_is_charged_its_faster_median_for_each_core_s_epochs():
    measured = {"environment": {"devices": 2}}
    turns = [(10, 0.5, 1, 4), (8, 0.9, 5, 3), (15, 0.6, 6, 9)]
    for turn, (seconds, peak, eager, compiled) in enumerate(turns):
        measured[f"work: ours, {turn}"] = {"seconds": seconds, "epochs": 100, "peak_gb": peak}
        measured[f"work: eager, {turn}"] = {"epoch_seconds": eager}
        measured[f"work: compiled, {turn}"] = {"epoch_seconds": compiled}
    # Each core has 50 epochs, at the compiled median of 4 s.
    assert speed.row(measured, "work") == ["work", "10.0 (8.0–15.0)", "200", "**20.0×**", "0.60"]


def test_compilations_that_overlap_count_once():
    assert whole_run.covered([(6, 7), (1, 4), (2, 3), (3, 5)]) == 5


@linux_only
def test_only_missing_measurements_are_taken(tmp_path):
    path = tmp_path / "figures.json"
    saved.take_missing(path, {"a": lambda: {"seconds": 1}})
    saved.take_missing(path, {"a": lambda: {"seconds": 2}, "b": lambda: {"seconds": 3}})
    assert [saved.load(path)[name]["seconds"] for name in "ab"] == [1, 3]


@pytest.mark.slow
@linux_only
def test_a_measuring_process_counts_the_epochs_of_all_runs():
    changes = TINY | {"variants": "mlp", "seeds": 2}
    figures = processes.measure("whole_run.time_sweep", "demo", changes)
    assert (figures["engine"], figures["epochs"]) == ("dense", 2 * 2 * 3)  # Seeds, tasks, epochs.
