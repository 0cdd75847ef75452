"""Brings every result of a joined job into the folder of process 0, while the workers train."""

import collections
import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from adn_jax.errors import RunError
from adn_jax.results.entry import Entry
from adn_jax.store.content import arrays_path, name_of
from adn_jax.store.files import replacing
from adn_jax.store.folder import RunFolder
from adn_jax.sweep.hosts import PIECE_BYTES, SILENCE_SECONDS, Hosts
from adn_jax.sweep.workers import Workers

ROUND_SECONDS = 1.0
READ_BYTES = 2**19
# A process sends about so much of its files in one round, which then fits in one collective.
ROUND_BYTES = PIECE_BYTES[-1] - 2 * READ_BYTES
Piece = dict[str, Any]  # It has some bytes of a run's file. The last has the run's entry too.


def sees_first_folder(hosts: Hosts, path: Path) -> bool:
    """Whether `path` is the folder of process 0, so that this process has nothing to send.

    A file system that is slow to show the marker only costs a needless copy of each result.
    """
    with contextlib.ExitStack() as stack:
        name = None
        if hosts.number == 0:
            marker = stack.enter_context(tempfile.NamedTemporaryFile(dir=path, prefix=".joined-"))
            name = Path(marker.name).name
        is_same = (path / hosts.all_gather(name)[0]).exists()
        hosts.all_gather(None)  # The marker stays until all have looked.
    return is_same


def deliver(hosts: Hosts, workers: Workers, sends: bool) -> None:
    """Gathers each process's status and new results about once a second, until all are idle.

    When one process stops its workers, so do all. Since every process keeps answering, a collective
    that fails or waits long means that one is lost.
    """
    folder = workers.folder
    unsent: collections.deque[Iterator[Piece]] = collections.deque()
    partial_files: dict[str, IO[bytes]] = {}
    while True:
        is_training = not workers.idle.is_set()
        while not workers.stored.empty():
            entry = workers.stored.get()
            if sends:
                unsent.append(_pieces(folder, entry))
        status = {
            "pieces": _next_pieces(unsent),
            "has_more": bool(unsent),
            "is_training": is_training,
            "is_stopping": workers.stopping.is_set(),
        }
        statuses = hosts.all_gather(status, SILENCE_SECONDS)
        if hosts.number == 0:
            pieces = [piece for status in statuses for piece in status["pieces"]]
            _receive(folder, pieces, partial_files)
        if any(status["is_stopping"] for status in statuses):
            workers.stopping.set()
        if any(status["has_more"] for status in statuses):
            continue
        if not any(status["is_training"] for status in statuses):
            return
        workers.idle.wait(ROUND_SECONDS)


def _pieces(folder: RunFolder, entry: Entry) -> Iterator[Piece]:
    name = name_of(entry)
    with arrays_path(folder.path, name).open("rb") as file:
        while data := file.read(READ_BYTES):
            yield {"name": name, "data": data}
    yield {"name": name, "data": b"", "entry": entry}


def _next_pieces(unsent: collections.deque[Iterator[Piece]]) -> list[Piece]:
    pieces, budget = [], ROUND_BYTES
    while unsent and budget > 0:
        pieces.append(piece := next(unsent[0]))
        budget -= len(piece["data"])
        if "entry" in piece:
            unsent.popleft()
    return pieces


def _receive(folder: RunFolder, pieces: list[Piece], partial_files: dict[str, IO[bytes]]) -> None:
    entries = []
    for piece in pieces:
        name = piece["name"]
        if Path(name).name != name:
            raise RunError(f"another process sent a run named '{name:.80}'; check its results.json")
        if name not in partial_files:
            partial_files[name] = tempfile.TemporaryFile(dir=folder.path, prefix=".")  # noqa: SIM115
        partial_files[name].write(piece["data"])
        if "entry" in piece:
            with (
                partial_files.pop(name) as whole,
                replacing(arrays_path(folder.path, name)) as file,
            ):
                whole.seek(0)
                shutil.copyfileobj(whole, file)
            entries.append(piece["entry"])
    if entries:
        folder.add(entries)
