"""Folders that commit c7900f0 wrote still open, and resume to the run that it would have made."""

import csv
import json
import shutil

import numpy as np
import pytest

import adn_jax as adn
from tests.compat.release_1.cases import CASES, DATA, MARK, STAY_CLOSE
from tests.compat.release_1.surface import as_json
from tests.helpers import ON_CPU

# Absolute and relative. One Adam step moves a weight by about 0.01.
TOLERANCE = 1e-4
REPEATABLE = [name for name, case in CASES.items() if case.repeatable]


@pytest.fixture(autouse=True)
def beside_the_inputs(monkeypatch):
    monkeypatch.chdir(DATA / "inputs")


def copy_folder(name, tmp_path):
    return shutil.copytree(DATA / name / "folder", tmp_path / name)


def read_json(path):
    return json.loads(path.read_text())


def read_arrays(path):
    with np.load(path) as file:
        return dict(file)


def finished_runs(name):
    """The entry and the arrays of each run that had finished, straight from the files."""
    folder = DATA / name / "folder"
    entries = read_json(folder / "results.json")["runs"]
    names = read_json(DATA / name / "reference.json")["finished"]
    arrays = [read_arrays(folder / "runs" / f"{run}.npz") for run in names]
    return list(zip(entries, arrays, strict=True))


def unbroken_runs(name):
    """The same for the stopped runs, had nothing stopped them."""
    entries = read_json(DATA / name / "reference.json")["unbroken"]
    return [(entry, read_arrays(DATA / name / f"{run}.npz")) for run, entry in entries.items()]


def describes_object(value):
    return "python:" in str(value)


def find(results, entry):
    overrides = {
        key: STAY_CLOSE if describes_object(value) else value
        for key, value in entry["overrides"].items()
    }
    (run,) = results.select(entry["variant"], entry["seed"], overrides)
    return run


def flat(tree, prefix):
    if not hasattr(tree, "items"):
        return {prefix: tree}
    leaves = {}
    for key, branch in tree.items():
        leaves |= flat(branch, f"{prefix}/{key}")
    return leaves


def assert_holds(found, wanted, tolerance, place):
    """Compares JSON values. A dict may have gained keys, and objects may be described anew."""
    if isinstance(wanted, dict):
        for key, value in wanted.items():
            assert key in found, f"{place} lacks {key}"
            assert_holds(found[key], value, tolerance, f"{place}.{key}")
    elif describes_object(wanted):
        assert found, place
    elif isinstance(wanted, list):
        assert len(found) == len(wanted), place
        for index, value in enumerate(wanted):
            assert_holds(found[index], value, tolerance, f"{place}[{index}]")
    elif isinstance(wanted, float):
        assert found == pytest.approx(wanted, rel=tolerance, abs=tolerance), place
    else:
        assert found == wanted, place


def assert_same_run(results, run, entry, arrays, tolerance):
    found = results.arrays(run) | flat(results.variables(run), "variables")
    for key in sorted(arrays.keys() - {"model"}):
        assert found[key].shape == arrays[key].shape, key
        np.testing.assert_allclose(found[key], arrays[key], tolerance, tolerance, err_msg=key)
    assert_holds(run, entry, tolerance, "entry")
    fields = json.loads(str(arrays["model"]))
    if fields is None:  # A user's own class.
        return
    model, _ = results.model(run)
    assert isinstance(model, getattr(adn.models, fields.pop("class")))
    assert {field: as_json(getattr(model, field)) for field in fields} == fields


@pytest.mark.parametrize("name", CASES)
def test_a_folder_opens_whole(name, tmp_path):
    results = adn.load_run(copy_folder(name, tmp_path))
    stored = read_json(DATA / name / "folder" / "results.json")
    assert_holds(results.config, stored["config"], 0, "config")
    assert_holds(results.environment, stored["environment"], 0, "environment")
    for run, (entry, arrays) in zip(results.runs, finished_runs(name), strict=True):
        assert_same_run(results, run, entry, arrays, tolerance=0)
        assert results.setting(run, "train.batch_size") == 16


@pytest.mark.parametrize("name", CASES)
def test_a_stopped_run_resumes_to_the_unbroken_one(name, tmp_path):
    case, heard = CASES[name], {}

    def listen(run, task, step, scalars):
        heard.setdefault(run.seed, []).append(step)

    results = case.run(case.config(), copy_folder(name, tmp_path), on_scalars=listen)

    finished, unbroken = finished_runs(name), unbroken_runs(name)
    assert len(results.runs) == len(finished) + len(unbroken)
    for entry, arrays in finished:
        assert_same_run(results, find(results, entry), entry, arrays, tolerance=0)
    assert set(heard) == {entry["seed"] for entry, _ in unbroken}
    for entry, arrays in unbroken:
        run = find(results, entry)
        assert results.arrays(run)["curves/loss"][0, 0] == MARK, "it started again"
        arrays["curves/loss"][0, 0] = MARK
        if name == "idx_xdg":  # It still gets the true task, which the release failed to report.
            entry["identity_given"] = True
        if not ON_CPU:  # The release's `auto` took the sparse engine on a CPU alone.
            del entry["engine"]
        assert_same_run(results, run, entry, arrays, TOLERANCE)
        # The release also tells a listener of the epochs before the stop.
        later_steps = [step for step in heard[entry["seed"]] if step > case.stop_step]
        assert later_steps == list(range(case.stop_step + 1, arrays["curves/loss"].size + 1))


@pytest.mark.parametrize("name", REPEATABLE)
def test_a_new_run_equals_that_of_the_release(name, tmp_path):
    case = CASES[name]
    config = case.config(first_seed=1, seeds=case.wave)
    config.sweep = {key: values[-1:] for key, values in config.sweep.items()}  # The stopped one.
    results = case.run(config, tmp_path)
    for entry, arrays in unbroken_runs(name):
        if name == "shared":  # A new folder gets the faster engine.
            entry["engine"] = "fused"
        assert_same_run(results, find(results, entry), entry, arrays, TOLERANCE)


def test_a_report_is_made_of_an_old_folder(tmp_path):
    page = adn.report.write_report([copy_folder("own_objects", tmp_path)], tmp_path / "report")
    assert "modulated" in page.read_text(encoding="utf-8")
    with (tmp_path / "report" / "results.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {(row["variant"], row["seed"]) for row in rows} == {
        ("modulated", "0"),
        ("modulated", "1"),
    }


def test_an_old_folder_is_probed_without_its_config(tmp_path):
    folder = copy_folder("sparse", tmp_path)
    adn.report.write_probes(folder)
    wanted = read_json(DATA / "sparse" / "probes.json")
    assert_holds(read_json(folder / "probes" / "probes.json"), wanted, TOLERANCE, "probes")
