"""`train.init_from`: runs that go on from the finished runs of another folder."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import chex
import jax
import numpy as np

from adn_jax.config.builder import Settings
from adn_jax.config.models import VARIANTS
from adn_jax.config.objects import Json, describe
from adn_jax.config.study import Study, stored_value
from adn_jax.config.sweeps import Condition, Run
from adn_jax.config.tasks import CUE_KEYS
from adn_jax.errors import InputError
from adn_jax.models import Variables
from adn_jax.results.conditions import done, grouped, show
from adn_jax.results.entry import Entry
from adn_jax.store.arrays import flat_variables
from adn_jax.store.content import arrays_path, name_of, read_content, read_weights

KEY = "train.init_from"
_WEIGHTS = ("variables/params/", "variables/frozen/")


class WarmStart(NamedTuple):
    """The finished run that another run starts from. Its folder is only ever read."""

    folder: Path
    entry: Entry

    @property
    def tasks_trained(self) -> int:
        return len(self.entry["task_accuracy" if "task_accuracy" in self.entry else "accuracy"])

    def description(self) -> dict[str, str]:
        """Returns what the new run's entry says of its source."""
        name = name_of(self.entry)
        with arrays_path(self.folder, name).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"folder": str(self.folder), "run": name, "sha256": digest}

    def variables(self, fresh: Variables, num_tasks: int) -> Variables:
        """Returns the source's variables. What further tasks add stays as it is in `fresh`."""
        weights = read_weights(self.folder, self.entry, "variables/")
        stored = {_place(name): array for name, array in weights.items()}
        wanted = {_place(name): leaf for name, leaf in flat_variables(fresh).items()}
        if unmatched := stored.keys() ^ wanted.keys():
            raise InputError(
                f"{KEY}: only one of the two models has {min(unmatched)}; "
                f"use the model settings of {self.folder}"
            )
        may_grow = num_tasks > self.tasks_trained
        leaves = [_grown(name, stored[name], leaf, may_grow) for name, leaf in wanted.items()]
        return jax.tree.unflatten(jax.tree.structure(fresh), leaves)


def warm_start_of(study: Study, run: Run) -> WarmStart | None:
    """Finds the source's run of the same variant and seed, if the run has a source."""
    settings, variant = run.condition.settings, run.condition.variant
    if settings[KEY] is None:
        return None
    folder = Path(settings[KEY])
    config, finished = study.cache.once(_finished_runs, folder)
    candidates = found = finished.get((variant, run.seed), [])
    if len(found) > 1:
        found = [entry for entry in found if _has_settings(entry, settings)]
    if len(found) != 1:
        swept = {key for entry in candidates for key in entry["overrides"]}
        fix = f"set {', '.join(sorted(swept))} as one has them" if swept else "use those it has"
        raise InputError(
            f"{KEY}: {folder} has {len(found)} finished runs of {variant} with seed {run.seed} "
            f"to start from; {fix}"
        )
    _check_cues(config, found[0], settings)
    return WarmStart(folder, found[0])


def with_warm_starts(study: Study) -> Study:
    """Fills in what each condition takes from its source: its sizes, and the tasks to skip."""

    def inheriting(condition: Condition) -> Condition:
        run = Run(condition, study.seeds[0])
        if (source := warm_start_of(study, run)) is None:
            return condition
        adds_tasks = study.tasks(run).num_tasks > source.tasks_trained
        if adds_tasks and condition.settings["train.protocol"] == "continual":
            condition = _filled(condition, {"train.first_task": source.tasks_trained})
        return with_sizes_of(condition, *source)

    return dataclasses.replace(study, conditions=list(map(inheriting, study.conditions)))


def with_sizes_of(condition: Condition, folder: Path, entry: Entry) -> Condition:
    """Fills in a stored model's sizes, some of which would otherwise follow the number of tasks."""
    sizes = _sizes(folder, entry)
    for key, size in sizes.items():
        if condition.settings[key] not in (None, size):
            raise InputError(f"{KEY}: {key} was {show(size)}; use the same model sizes")
    return _filled(condition, sizes)


def _filled(condition: Condition, values: Settings) -> Condition:
    unset = {key: value for key, value in values.items() if condition.settings[key] is None}
    return condition.with_settings(unset)


def _sizes(folder: Path, entry: Entry) -> dict[str, Any]:
    model = json.loads(str(read_weights(folder, entry, "model")["model"]))
    if entry["variant"] not in VARIANTS:  # A user's model takes no sizes from the config.
        return {}
    if model["class"] != "Modular":
        segments = {"model.segments": model["segments"]} if "segments" in model else {}
        return segments | {"model.hidden": tuple(model["hidden"])}
    widths = "model.slots" if model["pool"] else "model.modules"
    names = ("pool", "module_inputs", "module_hidden")
    sizes = {f"model.{name}": model[name] for name in names if model[name]}
    return sizes | {widths: tuple(model["layers"])}


def _finished_runs(folder: Path) -> tuple[Json, dict[tuple[str, int], list[Entry]]]:
    content = read_content(folder)
    finished = grouped(done(content["runs"]), lambda run: (run["variant"], run["seed"]))
    return content["config"], finished


def _has_settings(entry: Entry, settings: Settings) -> bool:
    swept = entry["overrides"].items()
    return all(key in settings and describe(settings[key]) == label for key, label in swept)


def _check_cues(config: Json, entry: Entry, settings: Settings) -> None:
    for key in CUE_KEYS:
        old = entry["overrides"].get(key, stored_value(config, key, entry["variant"]))
        if old != describe(settings[key]):
            raise InputError(f"{KEY}: its cues were drawn with {key}={show(old)}; set that again")


def _place(name: str) -> str:
    """Drops a weight's collection from its name, since only one model may have it frozen."""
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
