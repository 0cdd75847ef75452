"""The run folder, as one of its workers writes to it."""

import contextlib
import os
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from adn_jax.errors import InputError
from adn_jax.store import content as contents
from adn_jax.store import migration
from adn_jax.store.agreement import can_compare_objects, check_agreement
from adn_jax.store.arrays import Arrays, write_arrays
from adn_jax.store.checkpoints import Checkpoints
from adn_jax.store.content import (
    FINISHED,
    FORMAT,
    MISSING,
    RESULTS,
    Content,
    Entry,
    RunKey,
    key_of,
    name_of,
)
from adn_jax.store.files import PARTIAL, write_json
from adn_jax.store.locks import Shard, claiming, holding

_RESULTS_LOCK = ".results.lock"
# What file systems, file browsers and batch jobs leave in a folder that is otherwise empty.
_STRAYS = ("lost+found", "Thumbs.db", "desktop.ini")
_LOG_ENDINGS = (".out", ".err", ".log", PARTIAL)
# Rewriting results.json takes time in proportion to the runs, so it gets a fixed share of time.
_SECONDS_BETWEEN_MERGES = 10.0
_WORK_PER_MERGE = 50


def stored_content(path: Path) -> Content | None:
    """None for a new folder. Refuses a folder of anything else, and writes nothing."""
    try:
        names = os.listdir(path) if path.exists() else []
    except OSError as error:
        raise InputError(f"cannot use {path}: {error.strerror}; choose another --out") from None
    others = [
        name
        for name in sorted(names)
        if not (name.startswith(".") or name in _STRAYS or name.endswith(_LOG_ENDINGS))
    ]
    if (path / RESULTS).exists():
        return contents.read_content(path)
    if others:
        raise InputError(f"{path} holds other files ({others[0]}); choose a new or empty --out")
    return None


def finished_runs(path: Path, content: Content | None) -> set[RunKey]:
    """A run whose arrays are gone does not count, and so trains again."""
    if content is None:
        return set()
    files = set(os.listdir(path / "runs")) if (path / "runs").is_dir() else set()
    whole = [entry for entry in content["runs"] if f"{name_of(entry)}.npz" in files]
    return {key_of(content["config"], entry) for entry in whole}


class RunFolder:
    """`header` is all of the results file but its runs; `planned` has an entry's first keys for
    every run of the study, in the order in which results list them.
    """

    def __init__(self, path: Path, header: Content, planned: Sequence[Entry]) -> None:
        self.path = path
        self.header = header
        self.planned = {key_of(header["config"], entry): entry for entry in planned}
        self.checkpoints = Checkpoints(path)
        self._merging = threading.Lock()
        self._next_merge = time.monotonic() + _SECONDS_BETWEEN_MERGES

    @contextlib.contextmanager
    def opened(self, shard: Shard) -> Iterator[set[RunKey]]:
        """Claims the shard's runs, and gives the runs that are finished."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path}: {error.strerror}; choose a writable --out"
            ) from None
        with contextlib.ExitStack() as claim:
            with holding(self.path / _RESULTS_LOCK):
                claim.enter_context(claiming(self.path, shard))
                content = self._with_header(stored_content(self.path))
                self._write(content)
                migration.migrate_checkpoints(self.path)
            finished = finished_runs(self.path, content)
            done = {name_of(e) for e in content["runs"] if key_of(content["config"], e) in finished}
            self.checkpoints.remove(done & self.checkpoints.names())
            try:
                yield finished
            except BaseException:
                with contextlib.suppress(Exception):  # The first error is the one to report.
                    self.merge()
                raise
            self.merge()
            if shard.total == 1 or self.planned.keys() <= self.finished():
                self.checkpoints.remove_folder_if_empty()
                with contextlib.suppress(OSError):
                    (self.path / FINISHED).rmdir()

    def has_loose_ends(self) -> bool:
        """Whether a kill left finished runs that results.json does not list yet."""
        return bool(contents.finished_files(self.path)) and os.access(self.path, os.W_OK)

    def content(self) -> Content:
        """It counts the runs missing from this sweep, whichever sweep last wrote here."""
        content = contents.read_content(self.path)
        listed = {key_of(content["config"], entry) for entry in content["runs"]}
        return self._counting_missing(content, listed)

    def finished(self) -> set[RunKey]:
        return finished_runs(self.path, contents.read_content(self.path))

    def save_arrays(self, name: str, arrays: Arrays) -> None:
        write_arrays(contents.arrays_path(self.path, name), arrays)

    def add(self, entries: list[Entry]) -> None:
        """Call after `save_arrays`: a run counts as finished once it is listed."""
        name = f"{time.time_ns()}-{secrets.token_hex(4)}.json"
        write_json(self.path / FINISHED / name, {"runs": entries})
        self.checkpoints.remove(map(name_of, entries))
        if time.monotonic() >= self._next_merge and not self._merging.locked():
            self.merge()

    def merge(self) -> None:
        """Moves every worker's finished runs into results.json."""
        started = time.monotonic()
        with self._merging, holding(self.path / _RESULTS_LOCK):
            if files := contents.finished_files(self.path):
                self._write(contents.read_content(self.path, files))
            for path in files:
                path.unlink(missing_ok=True)
        ended = time.monotonic()
        self._next_merge = ended + max(_SECONDS_BETWEEN_MERGES, _WORK_PER_MERGE * (ended - started))

    def _with_header(self, stored: Content | None) -> Content:
        if stored is None:
            return {"format": FORMAT, **self.header, "runs": []}
        # Again, since another worker may have come since this one looked.
        check_agreement(self.path, stored, self.header, "choose another --out")
        if stored["format"] == 1:
            stored = migration.migrated_results(stored)
        config, objects = dict(self.header["config"]), dict(self.header["objects"])
        config["models"] = stored["config"].get("models", {}) | config["models"]
        if can_compare_objects(stored, self.header["environment"]):
            objects["digests"] = stored["objects"]["digests"] | objects["digests"]
        runs = stored.pop("runs")
        return stored | self.header | {"config": config, "objects": objects, "runs": runs}

    def _write(self, content: Content) -> None:
        config = content["config"]
        places = {key: place for place, key in enumerate(self.planned)}
        keyed = [(key_of(config, entry), entry) for entry in content["runs"]]
        keyed.sort(key=lambda pair: places.get(pair[0], -1))
        header = {key: value for key, value in content.items() if key != "runs"}
        header = self._counting_missing(header, {key for key, _ in keyed})
        write_json(self.path / RESULTS, header | {"runs": self._labelled_alike(keyed)})

    def _counting_missing(self, content: Content, listed: set[RunKey]) -> Content:
        counted = {key: value for key, value in content.items() if key != MISSING}
        if missing := len(self.planned.keys() - listed):
            counted[MISSING] = missing
        return counted

    def _labelled_alike(self, keyed: list[tuple[RunKey, Entry]]) -> list[Entry]:
        """A value may have been set for some runs of a condition, and swept for others."""
        overrides: dict[str, Entry] = defaultdict(dict)
        titles = {}
        for (condition, _), entry in [*keyed, *self.planned.items()]:
            overrides[condition] |= entry["overrides"]
            if "condition" in entry:
                titles[condition] = {"condition": entry["condition"]}
        entries = []
        for (condition, _), entry in keyed:
            if entry["overrides"] != overrides[condition]:
                entry = entry | {"overrides": overrides[condition], "name": name_of(entry)}
            entries.append(entry | titles.get(condition, {}))
        return entries
