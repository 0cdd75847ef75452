"""Checkpoints of unfinished runs: Orbax arrays under a manifest of checksums.

A checkpoint holds the runs of one wave, but each resumes on its own, on any layout.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from adn_jax.errors import InputError
from adn_jax.runs.folder import FORMAT
from adn_jax.runs.storage import PARTIAL, replacing, write_failure

Arrays = dict[str, np.ndarray]
KEPT_PER_RUN = 2
MANIFEST = "manifest.json"
log = logging.getLogger("adn_jax")


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and short runs never need it.

    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(folder: Path, contents: Any) -> str:
    """Orbax restores a flipped bit without a word, so we keep our own."""
    digest = hashlib.sha256(json.dumps(contents, sort_keys=True).encode())
    for path in sorted(path for path in (folder / "arrays").rglob("*") if path.is_file()):
        with path.open("rb") as file:
            digest.update(path.relative_to(folder).as_posix().encode())
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    # One spare entry, since Orbax refuses an empty array.
    return np.concatenate([*(array.ravel() for array in arrays), np.zeros(1, arrays[0].dtype)])


class Checkpoints:
    """The checkpoints of one run folder."""

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder.absolute() / "checkpoints"

    def save(self, runs: dict[str, Arrays]) -> None:
        """Saves named arrays for each of some named runs."""
        # One flat array per name for all runs, since Orbax is slow on thousands of small ones.
        shapes = {
            run: {k: list(a.shape) for k, a in arrays.items()} for run, arrays in runs.items()
        }
        names = sorted({name for arrays in runs.values() for name in arrays})
        flat = {
            str(index): _joined([arrays[name] for arrays in runs.values() if name in arrays])
            for index, name in enumerate(names)
        }
        contents = {"format": FORMAT, "names": names, "runs": list(runs), "shapes": shapes}
        number = max((int(folder.name) for folder in self._newest_first()), default=0) + 1
        final = self.path / f"{number:06d}"
        partial = final.with_name(final.name + PARTIAL)
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            _checkpointer().save(partial / "arrays", flat)
            with replacing(partial / MANIFEST) as file:
                manifest = {"contents": contents, "sha256": _checksum(partial, contents)}
                file.write(json.dumps(manifest).encode())
            partial.rename(final)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as ValueError.
            raise write_failure(final, error) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def verify(self) -> list[str]:
        """Drops damaged checkpoints, with a warning, and names the runs that can resume."""
        runs = []
        for folder in self._newest_first():
            try:
                manifest = json.loads((folder / MANIFEST).read_bytes())
                intact = manifest["sha256"] == _checksum(folder, manifest["contents"])
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                intact = False
            if not intact:
                log.warning(
                    "warning: checkpoint %s is damaged; falling back to the one before, if any",
                    folder,
                )
                shutil.rmtree(folder, ignore_errors=True)
            elif (contents := self._contents(folder))["format"] > FORMAT:
                raise InputError(f"{folder} has a newer format than {FORMAT}; upgrade adn-jax")
            else:
                runs += contents["runs"]
        return runs

    def restore(self, wanted: Collection[str]) -> dict[str, Arrays]:
        """The newest saved arrays of each of the `wanted` runs."""
        found: dict[str, Arrays] = {}
        for folder in self._newest_first():
            contents = self._contents(folder)
            if not (set(contents["runs"]) & set(wanted)) - set(found):
                continue
            flat = _checkpointer().restore(folder / "arrays")
            runs: dict[str, Arrays] = {run: {} for run in contents["runs"]}
            for index, name in enumerate(contents["names"]):
                start = 0
                for run, arrays in runs.items():
                    if (shape := contents["shapes"][run].get(name)) is not None:
                        end = start + int(np.prod(shape))
                        arrays[name] = np.asarray(flat[str(index)])[start:end].reshape(shape)
                        start = end
            found = {run: arrays for run, arrays in runs.items() if run in wanted} | found
        return found

    def prune(self, finished: Collection[str]) -> None:
        """Keeps the two newest checkpoints of each unfinished run."""
        copies: dict[str, int] = {}
        for folder in self._newest_first():
            unfinished = set(self._contents(folder)["runs"]) - set(finished)
            copies |= {run: copies.get(run, 0) + 1 for run in unfinished}
            if all(copies[run] > KEPT_PER_RUN for run in unfinished):
                # Renamed first, so that a kill cannot leave half of it looking damaged.
                folder.rename(folder.with_name(f"{folder.name}.old{PARTIAL}"))
        for leftover in self.path.glob(f"*{PARTIAL}") if copies else [self.path]:
            shutil.rmtree(leftover, ignore_errors=True)

    def _newest_first(self) -> list[Path]:
        return sorted((p for p in self.path.glob("*") if p.name.isdigit()), reverse=True)

    @staticmethod
    def _contents(folder: Path) -> dict[str, Any]:
        return json.loads((folder / MANIFEST).read_bytes())["contents"]
