"""Writes to a run folder, beside any other processes that do."""

import contextlib
import os
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from adn_jax.config.header import Header, can_compare_objects, differences, refuse_differences
from adn_jax.config.objects import Json
from adn_jax.errors import InputError
from adn_jax.store import checkpoints_1
from adn_jax.store.checkpoints import Checkpoints
from adn_jax.store.content import (
    FINISHED,
    MISSING,
    RESULTS,
    Content,
    RunKey,
    content_if_begun,
    entries_by_key,
    finished_files,
    name_of,
    read_content,
    with_arrays,
)
from adn_jax.store.files import partial_files, write_json
from adn_jax.store.locks import Shard, claiming, holding
from adn_jax.store.migrations import BEGUN_IN, FORMAT
from adn_jax.store.untested import packed_entry

_RESULTS_LOCK = ".results.lock"
# Rewriting results.json takes time in proportion to the runs, so it gets a fixed share of the time.
_SECONDS_BETWEEN_MERGES = 10.0
_WORK_PER_MERGE = 50


class RunFolder:
    """A run folder, as one sweep writes to it.

    Args:
        header: all of results.json but its runs.
        planned: the first keys of each run's entry, in the order in which results list them.
    """

    def __init__(self, path: Path, header: Header, planned: Mapping[RunKey, Json]) -> None:
        self.path = path
        self.header = header
        self.planned = planned
        self.checkpoints = Checkpoints(path)
        self._merging = threading.Lock()
        self._next_merge = time.monotonic() + _SECONDS_BETWEEN_MERGES

    @contextlib.contextmanager
    def opened(self, shard: Shard) -> Iterator[set[RunKey]]:
        """Claims the shard's runs, writes the header, and yields the runs that are finished."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path}: {error.strerror}; choose a writable --out"
            ) from None
        with contextlib.ExitStack() as claim:
            with holding(self.path / _RESULTS_LOCK):
                claim.enter_context(claiming(self.path, shard))
                checkpoints_1.convert(self.path)
                # One that appears later may be a figure that another shard is about to finish.
                leftovers = self._partial_files()
                content = self._with_header(content_if_begun(self.path))
                entries = entries_by_key(content)
                self._write(content, entries)
            finished = with_arrays(self.path, entries)
            self.checkpoints.remove(self.checkpoints.names() & set(map(name_of, finished.values())))
            try:
                yield set(finished)
            except BaseException:
                with contextlib.suppress(Exception):  # The first error is the one to report.
                    self.merge()
                raise
            self.merge()
            # Another shard may be about to write into these, until every run is finished.
            if shard.total == 1 or MISSING not in self.content():
                for path in leftovers:
                    path.unlink(missing_ok=True)
                for emptied in (self.checkpoints.path, self.path / FINISHED):
                    with contextlib.suppress(OSError):
                        emptied.rmdir()

    def has_leftovers(self) -> bool:
        """Whether a kill left unmerged runs or half-written files that this process could clear."""
        is_untidy = finished_files(self.path) or self._partial_files()
        return bool(is_untidy) and os.access(self.path, os.W_OK)

    def _partial_files(self) -> list[Path]:
        below = [self.path / "runs", self.path / FINISHED, self.checkpoints.path]
        return partial_files([self.path, *below])

    def content(self) -> Content:
        """Reads the folder, and counts the runs that are missing from this sweep."""
        content = read_content(self.path)
        return self._counting_missing(content, entries_by_key(content))

    def add(self, entries: Sequence[Json]) -> None:
        """Lists runs as finished. Their arrays must be in place."""
        name = f"{time.time_ns()}-{secrets.token_hex(4)}.json"
        write_json(self.path / FINISHED / name, {"runs": list(map(packed_entry, entries))})
        self.checkpoints.remove(map(name_of, entries))
        if time.monotonic() >= self._next_merge and not self._merging.locked():
            self.merge()

    def merge(self) -> None:
        """Moves every worker's finished runs into results.json."""
        started = time.monotonic()
        with self._merging, holding(self.path / _RESULTS_LOCK):
            if files := finished_files(self.path):
                content = read_content(self.path, files)
                self._write(content, entries_by_key(content))
            for path in files:
                path.unlink(missing_ok=True)
        ended = time.monotonic()
        self._next_merge = ended + max(_SECONDS_BETWEEN_MERGES, _WORK_PER_MERGE * (ended - started))

    def _with_header(self, stored: Content | None) -> Content:
        if stored is None:
            return {"format": FORMAT, **self.header, "runs": []}
        # The plan checked this too, but another process may have begun the folder since.
        refuse_differences(self.path, differences(stored, self.header), "choose another --out")
        config, objects = dict(self.header["config"]), dict(self.header["objects"])
        config["models"] = stored["config"].get("models", {}) | config["models"]
        if can_compare_objects(stored):
            objects["digests"] = stored["objects"]["digests"] | objects["digests"]
        # The plan has found that no correction touches the folder, so its runs are as today's.
        stored = {key: value for key, value in stored.items() if key != BEGUN_IN}
        return stored | self.header | {"config": config, "objects": objects}

    def _write(self, content: Content, entries: Mapping[RunKey, Json]) -> None:
        places = {key: place for place, key in enumerate(self.planned)}
        in_order = sorted(entries.items(), key=lambda pair: places.get(pair[0], -1))
        header = {key: value for key, value in content.items() if key != "runs"}
        header = self._counting_missing(header, entries)
        runs = list(map(packed_entry, self._labelled_alike(in_order)))
        write_json(self.path / RESULTS, header | {"runs": runs})

    def _counting_missing(self, content: Content, entries: Mapping[RunKey, Json]) -> Content:
        counted = {key: value for key, value in content.items() if key != MISSING}
        if missing := len(self.planned.keys() - entries.keys()):
            counted[MISSING] = missing
        return counted

    def _labelled_alike(self, keyed: list[tuple[RunKey, Json]]) -> list[Json]:
        """Gives all runs of a condition one label, though a value was swept for only some."""
        overrides: dict[str, Json] = defaultdict(dict)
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
