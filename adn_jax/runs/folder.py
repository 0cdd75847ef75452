"""The run folder: one config, its results, and each run's arrays."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from adn_jax.errors import InputError
from adn_jax.runs.config import GROUPS, RunSpec
from adn_jax.runs.fingerprint import describe
from adn_jax.runs.settings import SETTINGS
from adn_jax.runs.storage import PARTIAL, replacing, write_json

FORMAT = 1
RESULTS = "results.json"
LOCK = ".lock"


def arrays_path(folder: Path, spec: RunSpec) -> Path:
    return folder / "runs" / f"{spec.name}.npz"


def read_results(path: Path) -> dict[str, Any]:
    """The content of a results file, in the current format."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a folder that 'adn run' wrote") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); restore it or use another folder") from None
    version = content.get("format") if isinstance(content, dict) else None
    if type(version) is int and version > FORMAT:
        raise InputError(f"{path} has format {version}, newer than {FORMAT}; upgrade adn-jax")
    if version != FORMAT or not _has_layout(content):
        raise InputError(f"{path} was not written by adn-jax, or is damaged; use another folder")
    return content


def _has_layout(content: dict[str, Any]) -> bool:
    config, runs = content.get("config"), content.get("runs")
    keys = {"variant", "seed", "overrides", "status"}
    return (
        isinstance(config, dict)
        and all(isinstance(config.get(group), dict) for group in GROUPS)
        and isinstance(runs, list)
        and all(isinstance(run, dict) and keys <= set(run) for run in runs)
    )


def changed_key(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """Says how two results' configs differ, if they do. A key that one lacks has its default."""
    for key, setting in SETTINGS.items():
        group, name = key.split(".")
        old, new = (
            c["config"][group].get(name, describe(setting.default)) for c in (stored, wanted)
        )
        if old != new and key != "task.files":
            return f"{key} is {json.dumps(old):.80} there, not {json.dumps(new):.80}"
    if stored.get("file_digests", []) != wanted["file_digests"]:
        return "task.files had other contents"
    for name, model in wanted["config"]["models"].items():
        if stored["config"].get("models", {}).get(name, model) != model:
            return f"models['{name}'] was another model"
    return None


class RunFolder:
    """Adds runs to the folder of one config. `header` is all of the results file but its runs."""

    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        self.path, self.header = path, header
        self.runs: list[dict[str, Any]] = []

    def finished(self) -> list[str]:
        """The names of the runs there. Refuses a folder of anything else; writes nothing."""
        path = self.path
        try:
            names = set(os.listdir(path)) if path.exists() else set()
        except OSError as error:
            raise InputError(f"cannot use {path}: {error.strerror}; choose another --out") from None
        if RESULTS in names:
            stored = read_results(path / RESULTS)
            if change := changed_key(stored, self.header):
                raise InputError(f"{path} holds another run: {change}; choose another --out")
            self.runs = stored["runs"]
            models = stored["config"].get("models", {}) | self.header["config"]["models"]
            self.header["config"]["models"] = models
        elif others := sorted(names - {LOCK, RESULTS + PARTIAL, ".DS_Store"}):
            raise InputError(f"{path} holds other files ({others[0]}); choose a new or empty --out")
        return [RunSpec.of(run).name for run in self.runs]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The system drops the lock if the process is killed."""
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"another process is writing to {self.path}; wait for it, or choose another --out"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path}: {error.strerror}; choose a writable --out"
            ) from None
        try:
            self.finished()  # Another writer may have come and gone.
            self.add([])
            yield
        finally:
            lock.release()

    def save_arrays(self, spec: RunSpec, arrays: dict[str, Any]) -> None:
        with replacing(arrays_path(self.path, spec)) as file:
            np.savez(file, **arrays)

    def add(self, results: list[dict[str, Any]]) -> None:
        """Call after `save_arrays`: a run counts as finished once it is listed."""
        self.runs += results
        write_json(self.path / RESULTS, {"format": FORMAT, **self.header, "runs": self.runs})
