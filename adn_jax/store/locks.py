"""Locks that keep two workers off the same runs. The system drops them if a process is killed."""

import contextlib
import errno
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from adn_jax.errors import InputError

WAIT_SECONDS = 120
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# Without flock, a file with this ending is the lock by being there, and outlives a kill.
_HELD = ".held"


class Shard(NamedTuple):
    """The part of a sweep that process `number` of `total` trains: every `total`-th run."""

    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, value: "str | tuple[int, int]") -> "Shard":
        text = value if isinstance(value, str) else "/".join(map(str, value))
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"--shard must be I/N, with I from 0 to N-1, not '{text:.40}'")
        return cls(int(match[1]), int(match[2]))

    @property
    def lock_name(self) -> str:
        return ".lock" if self.total == 1 else f".shard-{self.number}-of-{self.total}.lock"


def _has_flock(folder: Path) -> bool:
    """Tries `flock`, since versions of filelock differ in what they do without it."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder, prefix=".") as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _NO_FLOCK:
                return False
            raise
    return True


def _acquired(path: Path, timeout: float) -> filelock.BaseFileLock:
    folder = path.parent
    if _has_flock(folder):
        lock = filelock.FileLock(path, thread_local=False)
        fix = "wait for it or choose another --out"
    else:
        lock = filelock.SoftFileLock(f"{path}{_HELD}", thread_local=False)
        fix = f"wait for it, or if no job is running there, remove {folder / f'.*{_HELD}'}"
    try:
        lock.acquire(timeout)
    except filelock.Timeout:
        raise InputError(f"another process is writing to {folder}; {fix}") from None
    return lock


@contextlib.contextmanager
def holding(path: Path, timeout: float = WAIT_SECONDS) -> Iterator[None]:
    try:
        lock = _acquired(path, timeout)
    except OSError as error:
        raise InputError(
            f"cannot write to {path.parent}: {error.strerror}; choose a writable --out"
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def claiming(folder: Path, shard: Shard) -> Iterator[None]:
    """Holds a shard's lock. It refuses if that shard, or one of another total, is at work."""
    with holding(folder / shard.lock_name, timeout=0):
        found = [*folder.glob(".lock*"), *folder.glob(".shard-*.lock*")]
        for name in {path.name.removesuffix(_HELD) for path in found}:
            same_division = name == shard.lock_name or name.endswith(f"-of-{shard.total}.lock")
            if name.endswith(".lock") and not same_division:
                with holding(folder / name, timeout=0):
                    pass
        yield
