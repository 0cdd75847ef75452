"""Under `record.evaluate=ends`, what is stored grows with the tasks and not with their square."""

import json

import jax
import numpy as np
import pytest

import adn_jax as adn
from adn_jax.store.arrays import read_arrays, write_arrays
from adn_jax.store.files import plain
from adn_jax.store.untested import packed_entry, unpacked_entry
from tests.helpers import tiny, train


def at_the_ends(tasks, *units):
    values = np.random.default_rng(0).random((tasks, tasks, *units), np.float32)
    values[:-1][~np.eye(tasks, dtype=bool)[:-1]] = np.nan
    return values


def test_the_scores_of_1000_tasks_take_under_50_kb_and_come_back_whole():
    entry = plain({"accuracy": at_the_ends(1000), "epochs": np.ones(1000, int), "overrides": {}})
    text = json.dumps(packed_entry(entry))
    assert len(text) < 50_000 and unpacked_entry(json.loads(text)) == entry


@pytest.mark.parametrize("name", ["task/mean", "recorded/task/mean"])
def test_readings_take_the_bytes_of_their_tested_cells(tmp_path, name):
    readings = at_the_ends(200, 8)
    readings[3, 3, 0] = np.nan
    for stored in (readings, readings[..., 0], readings * np.nan):
        write_arrays(tmp_path / "run.npz", {name: list(stored)})
        assert (tmp_path / "run.npz").stat().st_size < 400 * (8 * 4 + 16) + 1000
        np.testing.assert_array_equal(read_arrays(tmp_path / "run.npz")[name], stored, strict=True)


@pytest.mark.slow
def test_a_probe_passes_over_each_task_twice_and_reads_what_it_would_of_all():
    passes = []

    def counted(activations):
        jax.debug.callback(lambda: passes.append(1))
        return activations

    def recorded(evaluate):
        passes.clear()
        probe = adn.Probe(lambda snapshot: {"mean": snapshot.mean_activations(counted)[0]})
        changes = {"task.num_tasks": 4, "task.vector_ones": 4, "train.max_epochs": 1}
        results = train(tiny(changes | {"record.evaluate": evaluate, "record.probes": (probe,)}))
        return results.arrays(results.runs[0])["task/mean"][1:], len(passes)

    (whole, for_all), (ends, for_ends) = recorded("all"), recorded("ends")
    assert (for_all, for_ends) == (5 * 4, 3 + 4)
    np.testing.assert_allclose(ends, whole + 0 * at_the_ends(4, 1), atol=1e-6)


@pytest.mark.slow
def test_a_folder_gives_whole_matrices_and_names_a_damaged_one(tmp_path):
    x = np.random.default_rng(0).normal(size=(20, 2))
    changes = {"task.source": [(x, x[:, 0] > 0)] * 20, "task.num_tasks": 20, "variants": "mlp"}
    changes |= {"task.task_vector": "none", "record.evaluate": "ends", "train.max_epochs": 1}
    results = train(tiny(changes), tmp_path)
    (run,) = adn.load_run(tmp_path).runs
    tested = [[cell is not None for cell in row] for row in run["accuracy"]]
    assert tested == np.isfinite(at_the_ends(20)).tolist() and results.runs == [run]
    assert plain(results.arrays(run)["task/accuracy"][1:]) == run["accuracy"]
    content = json.loads((tmp_path / "results.json").read_text())
    assert len(content["runs"][0]["accuracy"]["cells"]) == 39
    content["runs"][0]["accuracy"]["shape"] = [2, 2]
    (tmp_path / "results.json").write_text(json.dumps(content))
    with pytest.raises(adn.InputError, match="damaged"):
        adn.load_run(tmp_path)
