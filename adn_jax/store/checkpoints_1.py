"""Converts the checkpoints of format 1, which kept a whole wave in one Orbax folder."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from adn_jax.randomness import seed_key_data
from adn_jax.store.arrays import Arrays
from adn_jax.store.checkpoints import Checkpoints
from adn_jax.store.files import PARTIAL

_RENAMED = {
    "state/state/trainee/": "state/",
    "state/state/position/stage": "state/task",
    "state/state/position/paused": "state/task_done",
    "state/state/position/": "state/",
    "state/state/best/0": "state/best_score",
    "state/state/best/1/": "state/best_params/",
    "state/references/": "references/",
}
log = logging.getLogger("adn_jax")


def convert(folder: Path) -> None:
    """Removes the old checkpoints only once the new ones are written, so a kill loses nothing."""
    checkpoints = Checkpoints(folder)
    old = sorted((path for path in checkpoints.path.glob("*") if path.name.isdigit()), reverse=True)
    converted = checkpoints.names()
    for path in old:
        contents = _intact_contents(path)
        if contents is None:
            log.warning("warning: checkpoint %s is damaged; falling back to the one before", path)
        elif not converted.issuperset(contents["runs"]):
            for name, arrays in _runs_of(path, contents):
                if name not in converted:
                    checkpoints.save(name, _converted(name, arrays))
            converted.update(contents["runs"])
    for path in old:
        # It is renamed first, so that a kill cannot leave half of it looking damaged.
        path.rename(path.with_name(f"{path.name}.old{PARTIAL}"))
    for path in checkpoints.path.glob(f"[0-9]*{PARTIAL}"):
        shutil.rmtree(path, ignore_errors=True)


def _intact_contents(path: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((path / "manifest.json").read_bytes())
        digest = hashlib.sha256(json.dumps(manifest["contents"], sort_keys=True).encode())
        for member in sorted((path / "arrays").rglob("*")):
            # File browsers leave hidden files of their own.
            if member.is_file() and not member.name.startswith(".") and member.name != "Thumbs.db":
                with member.open("rb") as file:
                    digest.update(member.relative_to(path).as_posix().encode())
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return manifest["contents"] if manifest["sha256"] == digest.hexdigest() else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _runs_of(path: Path, contents: dict[str, Any]) -> Iterator[tuple[str, Arrays]]:
    """Yields each run's arrays. The file has one flat array for each name, with all the runs."""
    import orbax.checkpoint as ocp  # It is slow to import, and nothing else needs it.

    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    checkpointer = ocp.Checkpointer(handler, multiprocessing_options=alone)
    flat: Any = checkpointer.restore((path / "arrays").absolute())
    starts = dict.fromkeys(contents["names"], 0)
    for run in contents["runs"]:
        arrays = {}
        for index, name in enumerate(contents["names"]):
            if (shape := contents["shapes"][run].get(name)) is not None:
                end = starts[name] + int(np.prod(shape))
                arrays[name] = np.asarray(flat[str(index)])[starts[name] : end].reshape(shape)
                starts[name] = end
        yield run, arrays


def _converted(run_name: str, old: Arrays) -> Arrays:
    curves = old.pop("state/state/curves")
    trained = ~np.isnan(curves[..., 1])
    (seed,) = re.findall(r"-seed(\d+)", run_name)
    arrays = {
        "curves": curves[trained],
        "curve_tasks": np.nonzero(trained)[0].astype(np.int32),
        "state/key": seed_key_data(int(seed)),
        "state/step": np.zeros((), np.int32),
    }
    for name, array in old.items():
        before = next((prefix for prefix in _RENAMED if name.startswith(prefix)), "")
        arrays[_RENAMED.get(before, "") + name.removeprefix(before)] = array
    if "state/best_score" in arrays:  # A model's other collections never changed.
        for name, array in list(arrays.items()):
            if re.match("state/variables/(?!params/|masks/|frozen/)", name):
                arrays[name.replace("variables", "best_state", 1)] = array
    return arrays
