"""Writes the folders of formats 2 and 3. It runs on a release's code, and uses its internals."""

import contextlib
import json
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import adn_jax as adn
from adn_jax.store.arrays import read_arrays, write_arrays
from adn_jax.store.content import name_of
from adn_jax.store.folder import RunFolder
from adn_jax.sweep import workers

from .fixtures import MARK, PLACEHOLDER, TEST_DATA, sample_of_outputs, sample_of_tasks
from .making import ROOT, write_json


def begin(case, folder):
    """Puts in place what the folder held before this release ran."""
    if case.begun_as:
        shutil.copytree(TEST_DATA / case.begun_as / "folder", folder)


def interrupt(case, folder):
    """Stops the last condition in one of its runs, and returns that run's name."""
    stopped = []

    def stop(run, task, step, scalars):
        is_first_of_sweep = run.overrides == {"train.strategy": ("none",)}
        if run.seed == case.stopped_seed and step == case.stop_step and not is_first_of_sweep:
            stopped.append(run.name)
            signal.raise_signal(signal.SIGTERM)

    with contextlib.ExitStack() as stack:
        # Chunks of one epoch, so that the stop does not depend on the clock.
        stack.enter_context(mock.patch.object(workers, "CHUNK_SECONDS", 0))
        if case.shard:  # A killed worker never gets to merge.
            stack.enter_context(mock.patch.object(RunFolder, "merge"))
        with contextlib.suppress(adn.Interrupted):
            case.run(case.config(), folder, on_scalars=stop, shard=case.shard)
    (run_name,) = stopped
    return run_name


def mark_checkpoint(case, path):
    arrays = read_arrays(path)
    assert len(arrays["curves"]) == case.stop_step
    arrays["curves"] = arrays["curves"].copy()
    arrays["curves"][0, 0] = MARK  # The loss is the first curve.
    write_arrays(path, arrays)


def forget_machine(folder):
    """Removes the locks, and makes the paths of the data files relative."""
    for path in folder.glob(".*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    content = json.loads((folder / "results.json").read_text())
    task = content["config"]["task"]
    task["files"] = [Path(name).name for name in task["files"]]
    write_json(folder / "results.json", content)


def described(results, config=None):
    """Names the finished runs, and samples what the last of them trained on and predicts."""
    reference = {"finished": list(map(name_of, results.runs))}
    tasks = results.tasks(results.runs[-1], config)
    reference["tasks"] = sample_of_tasks(tasks)
    if hasattr(results, "predictor"):
        reference["outputs"] = sample_of_outputs(results.predictor(results.runs[-1], config))
    return reference


def write_case(case, home):
    folder = home / "folder"
    begin(case, folder)
    stopped = interrupt(case, folder)
    mark_checkpoint(case, folder / "checkpoints" / f"{stopped}.npz")
    reference = described(adn.load_run(folder), case.config())
    forget_machine(folder)
    if not case.correction:
        reference |= unbroken_runs(case, home, reference["finished"], stopped)
    write_json(home / "reference.json", reference)


def unbroken_runs(case, home, finished, stopped):
    """Saves the arrays of the other runs, had nothing stopped them, and returns their entries."""
    entries = {"unbroken": {}, "unbegun": {}}
    with tempfile.TemporaryDirectory() as scratch:
        for entry in case.run(case.config(), scratch).runs:
            if (name := name_of(entry)) not in finished:
                del entry["environment"]  # It describes the machine that finishes the run.
                entries["unbroken" if name == stopped else "unbegun"][name] = entry
                arrays = read_arrays(Path(scratch, "runs", f"{name}.npz"))
                np.savez_compressed(home / f"{name}.npz", **arrays)
    assert len(entries["unbegun"]) == case.unbegun
    return entries


def keep_finished(folder, home):
    kept = shutil.copytree(folder, home / "folder")
    forget_machine(kept)
    names = list(map(name_of, adn.load_run(kept).runs))
    write_json(home / "reference.json", {"finished": names})


def write_folders(release, finished_configs):
    with contextlib.chdir(release.data / "inputs"):
        for name, (preset, changes) in finished_configs.items():
            with tempfile.TemporaryDirectory() as scratch:
                config = adn.preset(preset, changes)
                adn.run(config, scratch, devices=1, runs_per_device=1, quiet=True)
                keep_finished(scratch, release.data / name)
    for name, case in release.cases.items():
        with contextlib.chdir(release.data / case.inputs):
            write_case(case, release.data / name)


def forget_place_of_data(data):
    for path in data.rglob("*.json"):
        path.write_text(path.read_text().replace(f"{TEST_DATA}/", PLACEHOLDER))
    for path in data.rglob("*"):
        assert path.is_dir() or bytes(ROOT) not in path.read_bytes(), path
