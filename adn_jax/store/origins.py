"""`train.init_from`: runs that go on from the finished runs of another folder."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import chex
import jax
import numpy as np

from adn_jax.config.models import VARIANTS
from adn_jax.config.objects import describe
from adn_jax.config.settings import Settings
from adn_jax.config.study import Run, Study, stored_value
from adn_jax.config.sweeps import Condition
from adn_jax.errors import InputError
from adn_jax.models import Variables
from adn_jax.store.arrays import Arrays, flat_variables
from adn_jax.store.conditions import done, grouped, show
from adn_jax.store.content import Content, Entry, arrays_path, name_of, read_content
from adn_jax.store.run_arrays import read_weights

KEY = "train.init_from"
# With these and the seed unchanged, the old tasks draw the cues that they had.
_CUE_KEYS = (
    "task.context",
    "task.task_vector",
    "task.context_size",
    "task.task_vector_size",
    "task.vector_kind",
    "task.vector_ones",
    "task.task_vector_scale",
    "task.correlation",
    "task.baseline_vectors",
)
_WEIGHTS = ("variables/params/", "variables/frozen/")


def _read(folder: Path, entry: Entry, prefix: str) -> Arrays:
    return read_weights(folder, entry, prefix, "restore it")


def sizes_of(folder: Path, entry: Entry) -> dict[str, Any]:
    """The sizes of a stored model, some of which would otherwise follow the number of tasks."""
    model = json.loads(str(_read(folder, entry, "model")["model"]))
    if entry["variant"] not in VARIANTS:  # A user's model takes no sizes from the config.
        return {}
    if model["class"] != "Modular":
        segments = {"model.segments": model["segments"]} if "segments" in model else {}
        return segments | {"model.hidden": tuple(model["hidden"])}
    widths = "model.slots" if model["pool"] else "model.modules"
    names = ("pool", "module_inputs", "module_hidden")
    sizes = {f"model.{name}": model[name] for name in names if model[name]}
    return sizes | {widths: tuple(model["layers"])}


def _tasks_trained(entry: Entry) -> int:
    return len(entry["task_accuracy" if "task_accuracy" in entry else "accuracy"])


class Origins:
    """Finds the run that each run starts from: the one of its variant and seed. It only reads."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._folders = functools.cache(self._read_folder)
        self._inherited = functools.cache(self._inherit)

    @classmethod
    def of(cls, study: Study) -> "Origins":
        return study.inherit if isinstance(study.inherit, cls) else cls(study)

    def __call__(self, condition: Condition) -> dict[str, Any]:
        """As `Study.inherit`: the source's sizes, and its tasks skipped where others are added."""
        return self._inherited(condition)

    def source(self, run: Run) -> tuple[Path, Entry] | None:
        settings = self._study.settings(run.condition)
        if settings.peek(KEY) is None:
            return None
        folder = Path(settings.peek(KEY))
        content, finished = self._folders(folder)
        variant = run.condition.variant
        found = finished.get((variant, run.seed), [])
        if len(found) > 1:
            found = [entry for entry in found if _has_settings(entry, settings)]
        if len(found) != 1:
            swept = {key for e in finished.get((variant, run.seed), ()) for key in e["overrides"]}
            fix = f"set {', '.join(sorted(swept))} as one has them" if swept else "use those it has"
            raise InputError(
                f"{KEY}: {folder} has {len(found)} finished runs of {variant} with seed {run.seed} "
                f"to start from; {fix}"
            )
        _check_cues(content, found[0], settings)
        return folder, found[0]

    def provenance(self, run: Run) -> Entry:
        """For the run's entry."""
        if (source := self.source(run)) is None:
            return {}
        folder, entry = source
        with arrays_path(folder, name_of(entry)).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"init_from": {"folder": str(folder), "run": name_of(entry), "sha256": digest}}

    def variables(self, run: Run, fresh: Variables, num_tasks: int) -> Variables:
        """The source's variables. What further tasks add to an array stays as in `fresh`."""
        source = self.source(run)
        assert source is not None
        stored = {_place(name): array for name, array in _read(*source, "variables/").items()}
        wanted = {_place(name): leaf for name, leaf in flat_variables(fresh).items()}
        if unmatched := stored.keys() ^ wanted.keys():
            raise InputError(
                f"{KEY}: only one of the two models has {min(unmatched)}; "
                f"use the model settings of {source[0]}"
            )
        may_grow = num_tasks > _tasks_trained(source[1])
        leaves = [_grown(name, stored[name], leaf, may_grow) for name, leaf in wanted.items()]
        return jax.tree.unflatten(jax.tree.structure(fresh), leaves)

    def _read_folder(self, folder: Path) -> tuple[Content, dict[tuple[str, int], list[Entry]]]:
        content = read_content(folder)
        return content, grouped(done(content["runs"]), lambda run: (run["variant"], run["seed"]))

    def _inherit(self, condition: Condition) -> dict[str, Any]:
        run = Run(condition, self._study.seeds[0])
        if (source := self.source(run)) is None:
            return {}
        settings = self._study.settings(condition)
        trained = _tasks_trained(source[1])
        adds_tasks = self._study.tasks(settings, run).num_tasks > trained
        in_turn = settings.peek("train.protocol") == "continual"
        first_task = {"train.first_task": trained} if adds_tasks and in_turn else {}
        for key, size in sizes_of(*source).items():
            if settings.peek(key) not in (None, size):
                raise InputError(f"{KEY}: {key} was {show(size)}; use the same model sizes")
        return sizes_of(*source) | first_task


def with_origins(study: Study) -> Study:
    return dataclasses.replace(study, inherit=Origins(study))


def _has_settings(entry: Entry, settings: Settings) -> bool:
    swept = entry["overrides"].items()
    return all(key in settings.by_key and describe(settings.peek(key)) == v for key, v in swept)


def _check_cues(content: Content, entry: Entry, settings: Settings) -> None:
    for key in _CUE_KEYS:
        old = entry["overrides"].get(key, stored_value(content["config"], key, entry["variant"]))
        if old != describe(settings.peek(key)):
            raise InputError(f"{KEY}: its cues were drawn with {key}={show(old)}; set that again")


def _place(name: str) -> str:
    """Weights may be frozen in one model and not in the other."""
    for prefix in _WEIGHTS:
        name = name.replace(prefix, "variables/", 1)
    return name.removeprefix("variables/")


def _grown(name: str, old: np.ndarray, fresh: chex.Array, may_grow: bool) -> np.ndarray:
    if old.shape == fresh.shape:
        return old
    differences = np.subtract(fresh.shape, old.shape) if old.ndim == fresh.ndim else np.array([-1])
    # A further task adds to one axis: a selection's rows, a head's outputs or a one-hot's inputs.
    if not may_grow or (differences < 0).any() or np.count_nonzero(differences) > 1:
        raise InputError(
            f"{KEY}: {name} has shape {old.shape} there, but {fresh.shape} here; "
            "use the same model sizes and features, and list the old tasks first"
        )
    grown = np.array(fresh)
    grown[tuple(slice(size) for size in old.shape)] = old
    return grown
