"""Folders that a release wrote open whole. Unless a correction touches them, they resume too."""

import csv
import json
import shutil

import numpy as np
import pytest

import adn_jax as adn
from adn_jax.store.migrations import FORMAT
from tests.compat.fixtures import MARK, PLACEHOLDER, TEST_DATA, sample_of_outputs, sample_of_tasks
from tests.compat.releases import RELEASES
from tests.compat.surface import as_json
from tests.helpers import ON_CPU

# Absolute and relative. One Adam step moves a weight by about 0.01.
TOLERANCE = 1e-4
CASES = {
    f"{release}/{name}": case
    for release in RELEASES
    for name, case in RELEASES[release].cases.items()
}
FINISHED = [f"{release}/{name}" for release in RELEASES for name in RELEASES[release].finished]
UNTOUCHED = [name for name, case in CASES.items() if not case.correction]
TOUCHED = [name for name, case in CASES.items() if case.correction]
# The references come from a CPU, so these show that an accelerator's dense engine computes alike.
FOR_ACCELERATORS = ("release_1/dense_sums", "release_3/dense")
# Today's code would make other rows of these runs' data, or their nets would answer otherwise.
WITH_OTHER_ROWS = (
    "release_1/labels_replay",
    "release_1/idx_xdg",
    "release_1/duty_contexts",
    "release_2/class_split",
    "release_2/migrated",
    "release_3/migrated",
)


@pytest.fixture
def copy_folder(tmp_path, monkeypatch):
    """Copies the folder `RELEASE/CASE`, and goes to the directory of its data files."""

    def copy(name):
        if name in CASES:
            monkeypatch.chdir(release_of(name).data / CASES[name].inputs)
        folder = shutil.copytree(TEST_DATA / name / "folder", tmp_path / name)
        results = folder / "results.json"
        results.write_text(with_real_paths(results))
        return folder

    return copy


def release_of(name):
    return RELEASES[name.partition("/")[0]]


def with_real_paths(path):
    escaped = json.dumps(f"{TEST_DATA}/").strip('"')
    return path.read_text().replace(PLACEHOLDER, escaped)


def read_json(path):
    return json.loads(with_real_paths(path))


def read_arrays(path):
    with np.load(path) as file:
        return dict(file)


def finished_runs(name):
    """The entry and the arrays of each run that had finished, straight from the files."""
    folder = TEST_DATA / name / "folder"
    lists = [folder / "results.json", *sorted(folder.glob("finished/*.json"))]
    entries = [entry for path in lists for entry in read_json(path)["runs"]]
    names = read_json(TEST_DATA / name / "reference.json")["finished"]
    arrays = [read_arrays(folder / "runs" / f"{run}.npz") for run in names]
    return list(zip(entries, arrays, strict=True))


def reference_runs(name, kind):
    """The same for the stopped (`unbroken`) or the `unbegun` runs, had nothing stopped them."""
    home = TEST_DATA / name
    entries = read_json(home / "reference.json").get(kind, {})
    return [(entry, read_arrays(home / f"{run}.npz")) for run, entry in entries.items()]


def describes_object(value):
    return "python:" in str(value)


def find(results, entry):
    wanted = entry["variant"], entry["seed"], entry["overrides"]
    (run,) = [
        run for run in results.runs if (run["variant"], run["seed"], run["overrides"]) == wanted
    ]
    return run


def config_if_needed(name):
    """The config, where it has objects that the folder cannot store."""
    config = CASES[name].config()
    return config if config.models or not isinstance(config.task.source, str) else None


def bytes_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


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
    found = results.arrays(run)
    if "model" in arrays:  # It is absent under `record.weights=false`.
        found |= flat(results.variables(run), "variables")
    readable = [
        key for key in arrays if key.startswith(("curves/", "task/", "epoch/", "variables/"))
    ]
    assert sorted(found) == sorted(readable) or tolerance  # A resumed run may record more.
    for key in readable:
        assert found[key].shape == arrays[key].shape, key
        np.testing.assert_allclose(found[key], arrays[key], tolerance, tolerance, err_msg=key)
    assert_holds(run, entry, tolerance, "entry")
    fields = json.loads(str(arrays.get("model", "null")))
    if fields is None:  # A user's own class is not stored.
        return
    model, _ = results.model(run)
    assert isinstance(model, getattr(adn.models, fields.pop("class")))
    assert {field: as_json(getattr(model, field)) for field in fields} == fields


def assert_trained_alike(results, entry, arrays):
    """Compares a run that today's code has trained with that of the release."""
    if not ON_CPU or results.setting(entry, "train.engine") == "auto":  # It may take another now.
        entry = {key: value for key, value in entry.items() if key != "engine"}
    assert_same_run(results, find(results, entry), entry, arrays, TOLERANCE)


def assert_resumed(results, entry, arrays):
    """Compares with the unbroken run, whose first loss the checkpoint has replaced by `MARK`."""
    run = find(results, entry)
    first_task = np.isfinite(arrays["curves/loss"][:, 0]).argmax()  # A warm start skips some.
    assert results.arrays(run)["curves/loss"][first_task, 0] == MARK, "it started again"
    arrays["curves/loss"][first_task, 0] = MARK
    assert_trained_alike(results, entry, arrays)


@pytest.mark.parametrize("name", [*CASES, *FINISHED])
def test_a_folder_opens_whole(name, copy_folder):
    results = adn.load_run(copy_folder(name))
    stored = read_json(TEST_DATA / name / "folder" / "results.json")
    assert_holds(results.config, stored["config"], 0, "config")
    assert_holds(results.environment, stored["environment"], 0, "environment")
    for run, (entry, arrays) in zip(results.runs, finished_runs(name), strict=True):
        assert_same_run(results, run, entry, arrays, tolerance=0)
        assert results.setting(run, "train.batch_size") == 16


def with_sample(kind):
    return [name for name in CASES if kind in read_json(TEST_DATA / name / "reference.json")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in with_sample("tasks") if name not in WITH_OTHER_ROWS]
)
def test_a_finished_run_gives_back_the_tasks_that_it_trained_on(name, copy_folder):
    results = adn.load_run(copy_folder(name))
    found = sample_of_tasks(results.tasks(results.runs[-1], config_if_needed(name)))
    wanted = read_json(TEST_DATA / name / "reference.json")["tasks"]
    if name == "release_2/sorted_rows":  # Its training rows are the same, but are now shuffled.
        del wanted["train"]["row_sums"], wanted["train"]["labels"]
    assert_holds(found, wanted, 1e-5, "tasks")


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_OTHER_ROWS)
def test_other_rows_are_never_passed_off_as_a_run_s_own(name, copy_folder):
    folder, config = copy_folder(name), config_if_needed(name)
    results = adn.load_run(folder)
    uses = [
        lambda: results.tasks(results.runs[0], config),
        lambda: results.predictor(results.runs[0], config),
        lambda: adn.report.write_probes(folder, config),
    ]
    for use in uses:
        with pytest.raises(adn.InputError, match="cannot be made again, since it was begun before"):
            use()


@pytest.mark.slow
@pytest.mark.parametrize("name", with_sample("outputs"))
def test_a_stored_net_gives_the_release_s_outputs_without_its_data(
    name, copy_folder, tmp_path, monkeypatch
):
    results, config = adn.load_run(copy_folder(name)), config_if_needed(name)
    monkeypatch.chdir(tmp_path)
    found = sample_of_outputs(results.predictor(results.runs[-1], config))
    assert_holds(found, read_json(TEST_DATA / name / "reference.json")["outputs"], 1e-5, "outputs")


@pytest.mark.parametrize("name", TOUCHED)
def test_a_touched_folder_is_refused_and_left_as_it_was(name, copy_folder):
    case, folder = CASES[name], copy_folder(name)
    before = bytes_of(folder)
    for command in (adn.dry_run, case.run):
        with pytest.raises(
            adn.InputError, match=f"no further run.*{case.correction}.*another --out"
        ):
            command(case.config(), folder)
    assert bytes_of(folder) == before


@pytest.mark.slow
def test_a_touched_folder_still_gives_the_runs_that_it_has(copy_folder):
    name = "release_2/sparse"
    case, folder = CASES[name], copy_folder(name)
    (folder / "results.json.0a1b2c3d.partial").write_text("A kill left this.")
    before = bytes_of(folder)
    results = case.run(case.config(seeds=1), folder)
    assert results.runs == [entry for entry, _ in finished_runs(name)]
    assert bytes_of(folder) == before


def test_a_stopped_run_alone_touches_its_folder(copy_folder):
    name = "release_2/several_bits"
    case, folder = CASES[name], copy_folder(name)
    content = read_json(folder / "results.json")
    (folder / "results.json").write_text(json.dumps(content | {"runs": []}))
    with pytest.raises(adn.InputError, match="EWC"):
        adn.dry_run(case.config(), folder)


@pytest.mark.slow
def test_a_report_marks_outdated_runs_and_never_sets_them_in_bold(copy_folder, tmp_path):
    names = ("release_2/sparse", "release_2/sums", "release_3/sparse")
    folders = [copy_folder(name).rename(tmp_path / name.replace("/", "_")) for name in names]
    content = read_json(folders[0] / "results.json")
    content["runs"][0]["average_accuracy"][-1] = 0.99
    (folders[0] / "results.json").write_text(json.dumps(content))

    page = adn.report.write_report(folders, tmp_path / "report")

    old, *others = page.with_name("table.md").read_text(encoding="utf-8").splitlines()[2:]
    assert "0.990" in old and "outdated by a correction: tables" in old and "**" not in old
    assert "**" in "".join(others) and "outdated" not in "".join(others)
    assert "R&#x27;s row names" in page.read_text(encoding="utf-8")
    with page.with_name("results.csv").open(encoding="utf-8") as file:
        marks = {row["folder"]: row["outdated"] for row in csv.DictReader(file)}
    assert list(marks.values()) == ["tables, table columns, scaling", "", ""]
    chosen = adn.report.summary_table(adn.load_run(folders[0]), columns=["final AA"])
    assert chosen[1] == ["u_u (outdated)", "0.990"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.accelerator) if name in FOR_ACCELERATORS else name
        for name in UNTOUCHED
    ],
)
def test_a_stopped_run_resumes_to_the_unbroken_one(name, copy_folder):
    case, folder, heard = CASES[name], copy_folder(name), {}

    def listen(run, task, step, scalars):
        heard.setdefault(run.seed, []).append(step)

    results = case.run(case.config(), folder, on_scalars=listen)

    finished = finished_runs(name)
    unbroken, unbegun = reference_runs(name, "unbroken"), reference_runs(name, "unbegun")
    assert (len(unbroken), len(unbegun)) == (case.wave, case.unbegun)
    assert len(results.runs) == len(finished) + len(unbroken) + len(unbegun)
    for entry, arrays in finished:
        assert_same_run(results, find(results, entry), entry, arrays, tolerance=0)
    assert set(heard) == {entry["seed"] for entry, _ in unbroken + unbegun}
    for entry, arrays in unbroken:
        assert_resumed(results, entry, arrays)
        # The releases also tell a listener of the epochs before the stop.
        later_steps = [step for step in heard[entry["seed"]] if step > case.stop_step]
        epochs = np.isfinite(arrays["curves/loss"]).sum()
        assert later_steps == list(range(case.stop_step + 1, epochs + 1))
    for entry, arrays in unbegun:
        assert_trained_alike(results, entry, arrays)
    assert not any(map(results.outdated, results.runs))
    assert read_json(folder / "results.json")["format"] == FORMAT


@pytest.mark.slow
def test_a_killed_shard_takes_up_its_own_runs_alone(copy_folder):
    name = "release_2/fused_shard"
    case, folder = CASES[name], copy_folder(name)
    assert read_json(folder / "results.json")["runs"] == []

    results = case.run(case.config(), folder, shard="0/2")

    assert [run["seed"] for run in read_json(folder / "results.json")["runs"]] == [0, 2]
    ((entry, arrays),) = reference_runs(name, "unbroken")
    assert_resumed(results, entry, arrays)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in UNTOUCHED if not CASES[name].unbegun])
def test_a_new_run_equals_that_of_the_release(name, tmp_path, monkeypatch):
    monkeypatch.chdir(release_of(name).data / "inputs")
    case, unbroken = CASES[name], reference_runs(name, "unbroken")
    config = case.config(first_seed=1, seeds=case.wave)
    config.sweep = {key: values[-1:] for key, values in config.sweep.items()}  # The stopped one.
    results = case.run(config, tmp_path)
    for run, (entry, arrays) in zip(results.runs, unbroken, strict=True):
        assert_trained_alike(results, entry | {"overrides": run["overrides"]}, arrays)


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_report_is_made_of_an_old_folder(release, copy_folder, tmp_path):
    page = adn.report.write_report([copy_folder(f"{release}/own_objects")], tmp_path / "report")
    assert "modulated" in page.read_text(encoding="utf-8")
    with (tmp_path / "report" / "results.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {(row["variant"], row["seed"]) for row in rows} == {
        ("modulated", "0"),
        ("modulated", "1"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_an_old_folder_is_probed_without_its_config(release, copy_folder):
    folder = copy_folder(f"{release}/sparse")
    adn.report.write_probes(folder)
    wanted = read_json(TEST_DATA / release / "sparse" / "probes.json")
    assert_holds(read_json(folder / "probes" / "probes.json"), wanted, TOLERANCE, "probes")
