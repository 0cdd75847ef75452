"""Checkpoints of unfinished runs. Each run has its own file, so any worker can take it up."""

import contextlib
import logging
from collections.abc import Iterable
from pathlib import Path

from adn_jax.store.arrays import DAMAGE, Arrays, read_arrays, write_arrays
from adn_jax.store.files import PARTIAL, write_failure
from adn_jax.store.migrations import upgraded_arrays

log = logging.getLogger("adn_jax")


class Checkpoints:
    """Keeps the two newest checkpoints of each run, as `NAME.npz` and `NAME.older.npz`."""

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / "checkpoints"

    def _newest_first(self, name: str) -> tuple[Path, Path]:
        return self.path / f"{name}.npz", self.path / f"{name}.older.npz"

    def names(self) -> set[str]:
        """Returns the names of the runs that have a checkpoint."""
        return {path.name.partition(".")[0] for path in self.path.glob("[!.]*.npz")}

    def size(self, name: str) -> int:
        """Returns the newest one's size, or 0. Unlike a host's clock, it follows the epochs."""
        for path in self._newest_first(name):
            with contextlib.suppress(FileNotFoundError):
                return path.stat().st_size
        return 0

    def save(self, name: str, arrays: Arrays) -> None:
        newest, older = self._newest_first(name)
        try:
            newest.replace(older)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise write_failure(newest, error) from error
        write_arrays(newest, arrays)

    def load(self, name: str) -> Arrays | None:
        """Reads the newest intact checkpoint. A damaged one is deleted, with a warning."""
        for path in self._newest_first(name):
            try:
                return upgraded_arrays(read_arrays(path))
            except FileNotFoundError:
                continue
            except PermissionError:
                raise
            except DAMAGE:
                fallback = "falling back to the one before, if any"
                log.warning("warning: checkpoint %s is damaged; %s", path, fallback)
                path.unlink(missing_ok=True)
        return None

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            for path in self._newest_first(name):
                path.unlink(missing_ok=True)

    def remove_leftovers(self, names: set[str]) -> None:
        """Deletes what a kill left half written of these runs, which no other worker may save."""
        for path in self.path.glob(f"*{PARTIAL}"):
            if path.is_file() and path.name.partition(".")[0] in names:
                path.unlink(missing_ok=True)
