"""What the releases' make.py scripts have in common. It runs on a release's code."""

import contextlib
import inspect
import io
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import flax.linen as nn

import adn_jax as adn
from adn_jax import cli

from . import surface

ROOT = Path(__file__).resolve().parents[2]
MODULES = ("layers", "models", "tasks", "probes", "strategies", "report")


def start_afresh(data, commit):
    if Path(adn.__file__).resolve().parents[1] == ROOT:
        raise SystemExit(f"this is today's adn_jax; put commit {commit} first on PYTHONPATH")
    shutil.rmtree(data, ignore_errors=True)
    (data / "inputs").mkdir(parents=True)
    # Checksums and digests cover every byte, so Git must not convert line ends.
    (data / ".gitattributes").write_text("* -text\n")


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1) + "\n")


def write_probe_readings(home):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(home / "folder", Path(scratch, "folder"))
        adn.report.write_probes(folder)
        shutil.copyfile(folder / "probes" / "probes.json", home / "probes.json")


def python_blocks(commit, page):
    """The Python examples on one page of the release's manual."""
    command = ["git", "show", f"{commit}:{page}"]
    text = subprocess.check_output(command, cwd=ROOT, encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def public_names(methods):
    names = [name for name in adn.__all__ if not inspect.ismodule(getattr(adn, name))]
    for module in MODULES:
        names += [f"{module}.{name}" for name in getattr(adn, module).__all__]
    for owner, its_methods in methods.items():
        names += [f"{owner}.{method}" for method in its_methods]
    return [*names, "interop.load_dendritic_mlp"]


def signatures(methods, only_read):
    """By dotted name; None where only the name is promised, as for the classes `only_read`."""
    found = {}
    for name in public_names(methods):
        target = surface.resolve(name)
        is_class = inspect.isclass(target)
        users_build_it = is_class and surface.fields(target) and name not in only_read
        is_function = callable(target) and not is_class and name != "models.Variables"
        found[name] = surface.parameters(target) if users_build_it or is_function else None
        if is_class and issubclass(target, nn.Module):
            found[f"{name}.__call__"] = surface.parameters(target.__call__)
    return found


def command_flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([command, "--help"])
    return surface.flags(text.getvalue())


def settings_of(preset):
    """Its values by dotted key, without the config's notes on how it was made."""
    values = surface.config_values(adn.preset(preset))
    return {key: value for key, value in values.items() if key not in ("preset", "changed")}


def described_surface(names, run_options, preset_names):
    defaults = settings_of("parity1")  # It changes no default.
    presets = {}
    for name in preset_names:
        values = settings_of(name)
        presets[name] = {key: value for key, value in values.items() if value != defaults[key]}
    commands = ("run", "list", "show", "probe", "report")
    return {
        "names": names,
        "run_options": run_options,
        "defaults": defaults,
        "presets": presets,
        "commands": {command: command_flags(command) for command in commands},
    }
