"""Reads a run folder: results.json, the runs that have finished since, and their arrays."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from adn_jax.config.objects import Json
from adn_jax.config.schema import GROUPS
from adn_jax.config.study import condition_key
from adn_jax.config.sweeps import run_name
from adn_jax.errors import InputError
from adn_jax.store.arrays import DAMAGE, Arrays, read_arrays
from adn_jax.store.files import PARTIAL
from adn_jax.store.migrations import FORMAT, upgraded, upgraded_arrays
from adn_jax.store.untested import unpacked_entry

RESULTS = "results.json"
FINISHED = "finished"  # It has a file for each wave, until a worker moves its entries into RESULTS.
MISSING = "missing_runs"  # RESULTS has this key while the latest sweep is unfinished.
# File systems, file browsers and batch jobs leave these in a folder that is otherwise empty.
_STRAYS = ("lost+found", "Thumbs.db", "desktop.ini")
_LOG_ENDINGS = (".out", ".err", ".log", PARTIAL)
Content = dict[str, Any]  # The header, and the entries under "runs".
RunKey = tuple[str, int]


def name_of(entry: Mapping[str, Any]) -> str:
    """Returns the name of a run's files. An entry keeps it if its `overrides` have since grown."""
    return entry.get("name") or run_name(entry["variant"], entry["seed"], entry["overrides"])


def key_of(config: Json, entry: Mapping[str, Any]) -> RunKey:
    """Returns a key that is equal for the same run, however its settings were given."""
    return condition_key(config, entry["variant"], entry["overrides"]), entry["seed"]


def entries_by_key(content: Content) -> dict[RunKey, Json]:
    return {key_of(content["config"], entry): entry for entry in content["runs"]}


def arrays_path(folder: Path, name: str) -> Path:
    return folder / "runs" / f"{name}.npz"


def with_arrays(folder: Path, entries: Mapping[RunKey, Json]) -> dict[RunKey, Json]:
    """Leaves out the runs whose arrays are gone, since those train again."""
    files = set(os.listdir(folder / "runs")) if (folder / "runs").is_dir() else set()
    return {key: entry for key, entry in entries.items() if f"{name_of(entry)}.npz" in files}


def read_run(folder: Path, entry: Mapping[str, Any], *prefixes: str) -> Arrays:
    """Reads those of a finished run's arrays whose names start with one of the `prefixes`."""
    path = arrays_path(folder, name_of(entry))
    try:
        return upgraded_arrays(read_arrays(path, lambda name: name.startswith(prefixes)))
    except DAMAGE:
        raise InputError(
            f"{path} is missing or damaged; restore it, or delete it and run its config again"
        ) from None


def read_weights(folder: Path, entry: Mapping[str, Any], prefix: str) -> Arrays:
    if not (arrays := read_run(folder, entry, prefix)):
        raise InputError(f"{folder} holds no weights; run it with record.weights=true")
    return arrays


def read_results(path: Path) -> Content:
    """Reads a results file of any format, and returns its content in today's."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a folder that 'adn run' wrote") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); restore it or use another folder") from None
    version = content.get("format") if isinstance(content, dict) else None
    if type(version) is int and version > FORMAT:
        raise InputError(f"{path} has format {version}, newer than {FORMAT}; upgrade adn-jax")
    is_ours = version in range(1, FORMAT + 1) and _has_groups(content.get("config"))
    if not is_ours or (runs := _entries(content.get("runs"))) is None:
        raise InputError(f"{path} was not written by adn-jax, or is damaged; use another folder")
    return upgraded(content | {"runs": runs})


def _entries(runs: object) -> list[Json] | None:
    """Returns the entries of a stored list of runs, or None if it is damaged."""
    if not isinstance(runs, list):
        return None
    try:
        entries = list(map(unpacked_entry, runs))
    except (AttributeError, IndexError, TypeError, ValueError):
        return None
    keys = {"variant", "seed", "overrides", "status"}
    return entries if all(keys <= entry.keys() for entry in entries) else None


def _has_groups(config: object) -> bool:
    return isinstance(config, dict) and all(isinstance(config.get(g), dict) for g in GROUPS)


def finished_files(folder: Path) -> list[Path]:
    return sorted((folder / FINISHED).glob("[!.]*.json"))


def read_content(folder: Path, finished: Iterable[Path] | None = None) -> Content:
    """Reads the header and every finished run's entry, also while workers are writing."""
    # The waves' files come first, since one that has gone meanwhile is in results.json by then.
    newer = []
    for path in finished_files(folder) if finished is None else finished:
        try:
            runs = _entries(json.loads(path.read_bytes())["runs"])
        except FileNotFoundError:
            continue
        except (ValueError, KeyError, TypeError):
            runs = None
        if runs is None:
            raise InputError(f"{path} is damaged; delete it, and its runs will train again")
        newer += runs
    content = read_results(folder / RESULTS)
    if not newer:
        return content
    entries = entries_by_key(content | {"runs": content["runs"] + newer})
    if MISSING in content:
        added = len(entries) - len(content["runs"])
        content[MISSING] = max(content[MISSING] - added, 0)
    return content | {"runs": list(entries.values())}


def content_if_begun(folder: Path) -> Content | None:
    """Returns None for a new folder, and refuses a folder that holds anything but runs."""
    try:
        names = os.listdir(folder) if folder.exists() else []
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}; choose another --out") from None
    if (folder / RESULTS).exists():
        return read_content(folder)
    for name in sorted(names):
        if not (name.startswith(".") or name in _STRAYS or name.endswith(_LOG_ENDINGS)):
            raise InputError(f"{folder} holds other files ({name}); choose a new or empty --out")
    return None
