"""Writes tests/data/release_1, with the code of commit c7900f0. From the repository's root:

    git worktree add ../release c7900f0
    PYTHONPATH=../release:tests python -P -m compat.release_1.make

Unlike the tests, this uses that commit's internals.
"""

# Ruff would sort these imports by whether today's package still has the modules.
# isort: skip_file
import contextlib
import dataclasses
import json
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from adn_jax.runs import trainer
from adn_jax.runs.checkpoints import MANIFEST, Checkpoints, _checksum
from adn_jax.runs.config import RunSpec
from adn_jax.runs.presets import PRESETS
from adn_jax.runs.runner import Options

import adn_jax as adn
from adn_jax.training.loop import CURVES

from .. import making
from ..fixtures import MARK
from ..making import write_json
from .cases import CASES, DATA

COMMIT = "c7900f0"
METHODS = {
    "Results": ("select", "setting", "arrays", "variables", "model"),
    "Snapshot": ("per_task", "mean_activations"),
    "tasks.Tasks": ("batch", "model_inputs"),
}


def write_csv(path, x, labels):
    header = "a,b,c,d,label"
    formats = ["%.4f"] * 4 + ["%d"]
    np.savetxt(path, np.column_stack([x, labels]), formats, ",", header=header, comments="")


def write_idx(path, array):
    magic = bytes([0, 0, 8, array.ndim])
    shape = np.array(array.shape, ">u4").tobytes()
    path.write_bytes(magic + shape + array.astype(np.uint8).tobytes())


def write_inputs(folder):
    rng = np.random.RandomState(0)
    for task, name in enumerate(("first", "second")):
        x = rng.normal(size=(90, 4))  # 54 training rows, so the last batch is a short one.
        write_csv(folder / f"{name}.csv", x, x[:, task] > x[:, task + 2])
    for name, rows in (("tiny", 6), ("three_a", 70), ("three_b", 80)):
        x = rng.normal(size=(rows, 4))
        write_csv(folder / f"{name}.csv", x, 1 + x[:, :3].argmax(axis=1))
    images = rng.randint(0, 256, (120, 3, 3))
    write_idx(folder / "images.idx", images)
    write_idx(folder / "labels.idx", images[:, 0].argmax(axis=1))


def interrupt(case, folder):
    """Finishes seed 0, then stops the last condition of the later seeds."""
    case.run(case.config(seeds=1), folder)

    def stop(run, task, step, scalars):
        is_first_of_sweep = run.overrides == {"train.strategy": ("none",)}
        if step == case.stop_step and not is_first_of_sweep:
            signal.raise_signal(signal.SIGTERM)

    # Chunks of one epoch, so that the stop does not depend on the clock.
    with mock.patch.object(trainer, "CHUNK_SECONDS", 0), contextlib.suppress(adn.Interrupted):
        case.run(case.config(), folder, on_scalars=stop)


def mark_checkpoint(case, folder):
    """Saves the checkpoint again with `MARK` in it, and returns the names of its runs."""
    checkpoints = Checkpoints(folder)
    runs = checkpoints.restore(checkpoints.verify())
    assert len(runs) == case.wave
    for arrays in runs.values():
        curves = arrays["state/state/curves"].copy()
        assert np.isfinite(curves[..., 0]).sum() == case.stop_step
        curves[0, 0, CURVES.index("loss")] = MARK
        arrays["state/state/curves"] = curves
    shutil.rmtree(checkpoints.path)
    checkpoints.save(runs)
    return list(runs)


def forget_machine(folder):
    (folder / ".lock").unlink(missing_ok=True)
    content = json.loads((folder / "results.json").read_text())
    task = content["config"]["task"]
    task["files"] = [Path(name).name for name in task["files"]]
    write_json(folder / "results.json", content)

    # Orbax notes the absolute path in a file that the manifest's checksum covers.
    (checkpoint,) = (folder / "checkpoints").iterdir()
    note = checkpoint / "arrays" / "commit_success.txt"
    note.write_text(note.read_text().replace(f"{folder}/", ""))
    manifest = json.loads((checkpoint / MANIFEST).read_text())
    manifest["sha256"] = _checksum(checkpoint, manifest["contents"])
    (checkpoint / MANIFEST).write_text(json.dumps(manifest))


def write_case(case, home):
    folder = home / "folder"
    interrupt(case, folder)
    stopped = mark_checkpoint(case, folder)
    forget_machine(folder)
    finished = [RunSpec.of(run).name for run in adn.load_run(folder).runs]
    reference = {"finished": finished}
    if not case.correction:
        reference["unbroken"] = unbroken_runs(case, home, stopped)
    write_json(home / "reference.json", reference)


def unbroken_runs(case, home, stopped):
    """Saves the arrays of the stopped runs, had nothing stopped them, and returns their entries."""
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = case.run(case.config(first_seed=1, seeds=case.wave), scratch)
        entries = {RunSpec.of(run).name: run for run in unbroken.runs}
        for name in stopped:
            shutil.copyfile(Path(scratch, "runs", f"{name}.npz"), home / f"{name}.npz")
    return {name: entries[name] for name in stopped}


def write_surface():
    names = making.signatures(METHODS, only_read=["Snapshot"])
    content = making.described_surface(names, dataclasses.asdict(Options()), PRESETS)
    write_json(DATA / "surface.json", content)


def write_programs():
    for page in ("extending", "usage"):
        blocks = making.python_blocks(COMMIT, f"docs/{page}.md")
        (DATA / f"{page}.txt").write_text("\n\n".join(blocks))


def main():
    making.start_afresh(DATA, COMMIT)
    write_inputs(DATA / "inputs")
    write_surface()
    write_programs()
    with contextlib.chdir(DATA / "inputs"):
        for name, case in CASES.items():
            write_case(case, DATA / name)
        making.write_probe_readings(DATA / "sparse")


if __name__ == "__main__":
    main()
