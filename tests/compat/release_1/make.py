"""Writes tests/data/release_1, with the code of commit c7900f0. From the repository's root:

    git worktree add ../release c7900f0
    PYTHONPATH=../release:tests/compat python -P -m release_1.make

Unlike the tests, this uses that commit's internals.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import flax.linen as nn
import numpy as np
from adn_jax.runs import trainer
from adn_jax.runs.checkpoints import MANIFEST, Checkpoints, _checksum
from adn_jax.runs.config import RunSpec
from adn_jax.runs.presets import PRESETS
from adn_jax.runs.runner import Options

import adn_jax as adn
from adn_jax import cli
from adn_jax.training.loop import CURVES

from . import surface
from .cases import CASES, DATA, MARK

RELEASE = Path(adn.__file__).resolve().parent.parent
MODULES = ("layers", "models", "tasks", "probes", "strategies", "report")
METHODS = {
    "Results": ("select", "setting", "arrays", "variables", "model"),
    "Snapshot": ("per_task", "mean_activations"),
    "tasks.Tasks": ("batch", "model_inputs"),
}


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1) + "\n")


def write_csv(path, x, labels):
    header = "a,b,c,d,label"
    formats = ["%.4f"] * 4 + ["%d"]
    np.savetxt(path, np.column_stack([x, labels]), formats, ",", header=header, comments="")


def write_idx(path, array):
    magic = bytes([0, 0, 8, array.ndim])
    shape = np.array(array.shape, ">u4").tobytes()
    path.write_bytes(magic + shape + array.astype(np.uint8).tobytes())


def write_inputs(folder):
    folder.mkdir(parents=True)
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
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = case.run(case.config(first_seed=1, seeds=case.wave), scratch)
        entries = {RunSpec.of(run).name: run for run in unbroken.runs}
        for name in stopped:
            shutil.copyfile(Path(scratch, "runs", f"{name}.npz"), home / f"{name}.npz")
    reference = {"finished": finished, "unbroken": {name: entries[name] for name in stopped}}
    write_json(home / "reference.json", reference)


def write_probe_readings(home):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(home / "folder", Path(scratch, "folder"))
        adn.report.write_probes(folder)
        shutil.copyfile(folder / "probes" / "probes.json", home / "probes.json")


def public_names():
    names = [name for name in adn.__all__ if not inspect.ismodule(getattr(adn, name))]
    for module in MODULES:
        names += [f"{module}.{name}" for name in getattr(adn, module).__all__]
    for owner, methods in METHODS.items():
        names += [f"{owner}.{method}" for method in methods]
    return [*names, "interop.load_dendritic_mlp"]


def signatures():
    """By dotted name; None where only the name is promised."""
    found = {}
    for name in public_names():
        target = surface.resolve(name)
        is_class = inspect.isclass(target)
        users_build_it = is_class and surface.has_fields(target) and target is not adn.Snapshot
        is_function = callable(target) and not is_class and name != "models.Variables"
        found[name] = surface.parameters(target) if users_build_it or is_function else None
        if is_class and issubclass(target, nn.Module):
            found[f"{name}.__call__"] = surface.parameters(target.__call__)
    return found


def command_flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([command, "--help"])
    return surface.flags(text.getvalue())


def write_surface():
    defaults = surface.config_values(adn.preset("parity1"))  # It changes no default.
    presets = {}
    for name in PRESETS:
        values = surface.config_values(adn.preset(name))
        presets[name] = {key: value for key, value in values.items() if value != defaults[key]}
    commands = ("run", "list", "show", "probe", "report")
    content = {
        "names": signatures(),
        "run_options": dataclasses.asdict(Options()),
        "defaults": defaults,
        "presets": presets,
        "commands": {command: command_flags(command) for command in commands},
    }
    write_json(DATA / "surface.json", content)


def write_programs():
    for page in ("extending", "usage"):
        text = (RELEASE / "docs" / f"{page}.md").read_text()
        blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
        (DATA / f"{page}.txt").write_text("\n\n".join(blocks))


def main():
    if DATA.is_relative_to(RELEASE):
        raise SystemExit("this is today's adn_jax; put commit c7900f0 first on PYTHONPATH")
    shutil.rmtree(DATA, ignore_errors=True)
    write_inputs(DATA / "inputs")
    # The manifests and digests cover every byte, so Git must not convert line ends.
    (DATA / ".gitattributes").write_text("* -text\n")
    write_surface()
    write_programs()
    with contextlib.chdir(DATA / "inputs"):
        for name, case in CASES.items():
            write_case(case, DATA / name)
        write_probe_readings(DATA / "sparse")


if __name__ == "__main__":
    main()
