"""`train.init_from`: runs that go on from the trained nets of another folder."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np

from adn_jax.config.file_tasks import SPLIT_KEYS
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.models import VARIANTS
from adn_jax.config.objects import Json, describe, holds_object, names_in
from adn_jax.config.schema import keys_of
from adn_jax.config.study import Study, value_of_run
from adn_jax.config.sweeps import Condition, Run
from adn_jax.errors import InputError
from adn_jax.losses import HIDDEN_LOGIT
from adn_jax.models import Modular, Variables
from adn_jax.randomness import seed_key_data
from adn_jax.results.conditions import done, grouped, show
from adn_jax.results.entry import Entry, final_by_task
from adn_jax.results.nets import gates_by_task, read_model
from adn_jax.results.predictor import restored
from adn_jax.results.reopen import Reopener
from adn_jax.store.arrays import filled, filled_variables
from adn_jax.store.content import MISSING, arrays_path, name_of, read_content, read_run
from adn_jax.store.corrections import corrections_of_run
from adn_jax.strategies.base import Memory
from adn_jax.tasks import Tasks
from adn_jax.training.protocols import PROTOCOLS
from adn_jax.training.state import State

_CHECKED_ROWS = 32  # So many rows of each old task show whether its outputs have changed.
KEY = "train.init_from"


@dataclasses.dataclass(frozen=True)
class WarmStart:
    """A run, and the finished run of another folder that it starts from. That is only read."""

    study: Study
    run: Run
    source: Reopener
    entry: Entry

    @property
    def tasks_trained(self) -> int:
        return len(final_by_task(self.entry))

    @functools.cached_property
    def earlier(self) -> Tasks | None:
        """The source's tasks, or None if only its weights can be taken over."""
        try:
            return self.source.net_tasks(self.entry)
        except InputError as error:
            self.study.cache.warn(
                f"{KEY}: {self.source.path} has only weights, so it is not checked that the old "
                f"tasks' outputs stay as they are ({error})"
            )
            return None

    def tasks(self) -> Tasks:
        """Returns the run's tasks, with the source's columns, scaling, classes and cues."""
        return self.study.tasks(self.run, self.earlier)

    @functools.cached_property
    def carries_strategy(self) -> bool:
        """Whether the run goes on after the source's last task, under the same strategy."""
        settings = self.run.condition.settings
        return (
            self.earlier is not None
            and settings["train.first_task"] == self.tasks_trained
            and self._is_unchanged("train.strategy")
            and gates_by_task(self.source.path, self.entry) is not None
        )

    @functools.cached_property
    def carries_inference(self) -> bool:
        """Whether the source has clusters, or summaries of the skipped tasks by the same rule."""
        skipped = self.run.condition.settings["train.first_task"] or 0
        return (
            all(map(self._is_unchanged, keys_of("inference")))
            and (skipped <= self.tasks_trained or "clusters" in self.entry)
            and bool(read_run(self.source.path, self.entry, "inference"))
        )

    def _is_unchanged(self, key: str) -> bool:
        old = value_of_run(self.source.stored["config"], self.entry, key)
        return names_in(old) == names_in(describe(self.run.condition.settings[key]))

    def start(self, fresh: State, tasks: Tasks) -> tuple[Variables, Memory, Any]:
        """Returns the variables to start from, and the strategy's and inference's states or None.

        Whatever further tasks add to an array is taken from the run's `fresh` state.
        """
        prefixes = "variables/", "strategy_state/", "inference"
        stored = read_run(self.source.path, self.entry, *prefixes)
        weights = {name: array for name, array in stored.items() if name.startswith("variables/")}
        grow = functools.partial(self._grown, tasks)

        def carried(field: str, what: str) -> Any:
            template = {field: getattr(fresh, field)}
            return filled(template, stored, what, functools.partial(grow, False))[field]

        try:
            return (
                filled_variables(fresh.variables, weights, functools.partial(grow, True)),
                carried("strategy_state", "its strategy") if self.carries_strategy else None,
                carried("inference", "its task inference") if self.carries_inference else None,
            )
        except InputError as error:
            raise InputError(f"{KEY}: {error}") from None

    def description(self) -> dict[str, str]:
        """Returns what the new run's entry says of its source."""
        folder, name = self.source.path, name_of(self.entry)
        with arrays_path(folder, name).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"folder": str(folder), "run": name, "sha256": digest}

    def check(self, tasks: Tasks, shapes: State) -> None:
        """Refuses a start that would change the old tasks' outputs before anything trains."""
        if self.earlier is None:
            blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes.variables)
            self.start(shapes.replace(variables=blank, inference=None), tasks)
            # Outputs that the tasks share are named after the classes of all, so their names grow.
            old = [] if tasks.names.class_groups else self.entry.get("classes", [])
            if old != list(tasks.classes or ())[: len(old)]:
                self._refuse(f"its classes were {show(old):.80}")
            return
        condition = self.run.condition.with_settings({"train.engine": "dense", "train.restarts": 1})
        learner = self.study.learner(condition, tasks)
        state = learner.init(seed_key_data(self.run.seed), tasks)
        variables, strategy_state, inference = self.start(state, tasks)
        state = state.replace(variables=variables)
        if strategy_state is not None:
            state = state.replace(strategy_state=strategy_state)
        if inference is not None:
            state = state.replace(inference=inference)
        old_net = self._old_net()
        if old_net is None:
            return
        for task in range(min(self.tasks_trained, tasks.num_tasks)):
            x = tasks.batch(tasks.test, task, np.arange(_CHECKED_ROWS)).x
            if not _are_alike(old_net(x, task), learner.predict(state, tasks, x, task), tasks):
                self._refuse(f"task {task} would get other outputs before any training")

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(
            f"{KEY}: {reason}; use the model settings and the gating strategy of "
            f"{self.source.path}, and list its tasks first"
        )

    def _old_net(self) -> Any:
        """Returns the source as a function of rows and a task. It borrows the user's objects."""
        source, condition = self.source, self.run.condition
        settings = {**source.condition(self.entry).settings, "train.loss": None}
        settings |= {"task.inference": "mean", "task.inference_on": "inputs"}  # The task is given.
        if holds_object(describe(settings["train.strategy"])):
            settings["train.strategy"] = condition.settings["train.strategy"]
        net = source.net(self.entry, settings, lambda tasks: self.study.model(condition, tasks))
        try:
            model = net.model or self.study.model(condition, net.tasks)
            learner, state = restored(net, model, settings | {"train.engine": "dense"})
        except InputError:
            if net.model:
                raise
            self.study.cache.warn(
                f"{KEY}: your model cannot be built at its old sizes, so it is not checked that "
                "the old tasks' outputs stay as they are"
            )
            return None
        return functools.partial(learner.predict, state, net.tasks)

    def _grown(
        self, tasks: Tasks, is_model: bool, name: str, old: np.ndarray, fresh: Any
    ) -> np.ndarray:
        """Puts an array of the source into a larger one, for further tasks or classes."""
        earlier = self.earlier
        adds_classes = earlier is not None and tasks.outputs > earlier.outputs
        may_grow = adds_classes or tasks.num_tasks > self.tasks_trained
        if not may_grow or old.ndim != fresh.ndim or np.any(np.less(fresh.shape, old.shape)):
            raise InputError(
                f"{name} has shape {old.shape} there, but {fresh.shape} here; "
                "use the same model sizes and features, and list the old tasks first"
            )
        grown = np.array(fresh)
        widths = old.shape[-1], fresh.shape[-1]
        if earlier and adds_classes and widths == (earlier.model_outputs, tasks.model_outputs):
            old = _with_further_outputs(old, earlier.outputs, grown, tasks.outputs, is_model)
        grown[tuple(map(slice, old.shape))] = old
        return grown


def _with_further_outputs(
    old: np.ndarray, outputs: int, fresh: np.ndarray, new_outputs: int, is_model: bool
) -> np.ndarray:
    """Widens each head on the last axis of `old` from `outputs` to `new_outputs`."""
    heads = old.reshape(*old.shape[:-1], -1, outputs)
    wider = fresh.reshape(*fresh.shape[:-1], -1, new_outputs)
    wider = wider[tuple(map(slice, heads.shape[:-1]))].copy()
    if is_model:
        # A new class starts as a copy of the first with a lower bias, so that it never wins.
        is_bias = old.ndim == 1 and old.dtype.kind == "f"
        wider[...] = heads[..., :1] - 1 if is_bias else heads[..., :1]
    wider[..., :outputs] = heads
    return wider.reshape(*old.shape[:-1], -1)


def _are_alike(before: jax.Array, after: jax.Array, tasks: Tasks) -> bool:
    old, new = np.asarray(before), np.asarray(after)
    kept, added = new[:, : old.shape[1]], new[:, old.shape[1] :]
    if kept.shape != old.shape:
        return False
    # A head hides the classes that its task lacks, and new rows may have others.
    is_hidden = np.minimum(kept, old) <= HIDDEN_LOGIT
    is_outvoted = tasks.train.labels.ndim == 2 and (added > kept.max(axis=1)[:, None]).any()
    # A rounding error can change the winners of a rare row.
    are_close = (np.isclose(kept, old, rtol=1e-3, atol=1e-3) | is_hidden).all(axis=1)
    return bool(are_close.mean() > 0.9 and not is_outvoted)


def warm_start_of(study: Study, run: Run) -> WarmStart | None:
    if run.condition.settings[KEY] is None:
        return None
    return WarmStart(study, run, *source_of(study, run))


@naming_config_keys()
def with_warm_starts(study: Study) -> Study:
    """Fills in what each condition takes from its source: its sizes, and the tasks to skip."""

    def inheriting(condition: Condition) -> Condition:
        if (start := warm_start_of(study, Run(condition, study.seeds[0]))) is None:
            return condition
        values = _sizes(start.source.path, start.entry)
        for key, size in values.items():
            if condition.settings[key] not in (None, size):
                raise InputError(f"{KEY}: {key} was {show(size)}; use the same model sizes")
        if (
            PROTOCOLS[condition.settings["train.protocol"]].turns(start.tasks())
            > start.tasks_trained
        ):
            values["train.first_task"] = start.tasks_trained
        _warn_of_other_data(start)
        unset = {key: value for key, value in values.items() if condition.settings[key] is None}
        return condition.with_settings(unset)

    return dataclasses.replace(study, conditions=list(map(inheriting, study.conditions)))


def _warn_of_other_data(start: WarmStart) -> None:
    new, old = start.run.condition.settings, start.source.condition(start.entry).settings
    if new["task.standardise"] and start.earlier and start.earlier.scaling is None:
        start.study.cache.warn(
            f"{KEY}: its rows were not scaled, so task.standardise has no effect"
        )
    is_split_alike = all(old[key] == new[key] for key in SPLIT_KEYS)
    corrections = corrections_of_run(start.source.stored, start.entry)
    if not is_split_alike or any(correction.changes_data for correction in corrections):
        start.study.cache.warn(
            f"{KEY}: {start.source.path} may have split its rows in another way, so the old tasks "
            "may now be tested on rows that they trained on"
        )


def _sizes(folder: Path, entry: Entry) -> dict[str, Any]:
    """Returns a stored model's sizes, some of which would otherwise follow the number of tasks."""
    model: Any = read_model(folder, entry)
    if entry["variant"] not in VARIANTS:  # A user's model takes no sizes from the config.
        return {}
    if isinstance(model, Modular):
        names = ("pool", "module_inputs", "module_hidden")
        sizes = {f"model.{name}": size for name in names if (size := getattr(model, name))}
        return sizes | {"model.slots" if model.pool else "model.modules": model.layers}
    names = [name for name in ("segments", "hidden") if hasattr(model, name)]
    return {f"model.{name}": getattr(model, name) for name in names}


def source_of(study: Study, run: Run) -> tuple[Reopener, Entry]:
    """Returns the folder, and its run of the same variant, seed and swept values."""
    settings, variant = run.condition.settings, run.condition.variant
    source, entries = study.cache.once(_opened, Path(settings[KEY]))
    config, of_variant = source.stored["config"], entries.get(variant, [])
    candidates = done(entry for entry in of_variant if entry["seed"] == run.seed)
    keys = study.cache.once(_varying_keys, source, variant)
    found = [e for e in candidates if all(_has(config, e, run.condition, k) for k in keys)]
    if len(found) != 1:
        fix = f"set {', '.join(sorted(keys))} as a finished one has" if keys else "use those it has"
        raise InputError(
            f"{KEY}: {source.path} has {len(found)} finished runs of {variant} with seed "
            f"{run.seed} to start from; {fix}"
        )
    for key in keys_of("cues"):  # With these and the seed unchanged, a task draws the same cues.
        if not _has(config, found[0], run.condition, key):
            old = show(value_of_run(config, found[0], key))
            raise InputError(f"{KEY}: its cues were drawn with {key}={old}; set that again")
    return source, found[0]


def _opened(folder: Path) -> tuple[Reopener, dict[str, list[Entry]]]:
    content = read_content(folder)
    return Reopener(folder, content), grouped(content["runs"], lambda run: run["variant"])


def _varying_keys(source: Reopener, variant: str) -> set[str]:
    """Returns the keys in which a variant's runs differ, those still to be trained included."""
    config = source.stored["config"]
    entries = [entry for entry in source.stored["runs"] if entry["variant"] == variant]
    planned = config["sweep"] if source.stored.get(MISSING) else {}
    varying = set()
    for key in {*planned, *(key for entry in entries for key in entry["overrides"])}:
        values = [*planned.get(key, ()), *(value_of_run(config, entry, key) for entry in entries)]
        if len(set(map(json.dumps, values))) > 1:
            varying.add(key)
    return varying


def _has(config: Json, entry: Entry, condition: Condition, key: str) -> bool:
    """Whether a source's run had the value that `condition` has."""
    labels = describe(condition.settings.get(key)), condition.overrides.get(key, ...)
    return value_of_run(config, entry, key) in labels
