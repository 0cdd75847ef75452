"""`train.init_from`: runs that go on from the trained nets of another folder."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.config.file_tasks import SPLIT_KEYS
from adn_jax.config.learners import build_strategies
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.models import VARIANTS
from adn_jax.config.objects import Json, describe, holds_object, names_in
from adn_jax.config.schema import keys_of
from adn_jax.config.study import Study, value_of_run
from adn_jax.config.sweeps import Condition, Run
from adn_jax.config.tasks import record_of
from adn_jax.errors import InputError, listed
from adn_jax.losses import HIDDEN_LOGIT
from adn_jax.models import Modular, Variables
from adn_jax.randomness import seed_key_data
from adn_jax.readers.files import in_one_warning
from adn_jax.results.conditions import done, grouped, show
from adn_jax.results.entry import Entry, final_by_task
from adn_jax.results.nets import (
    gates_by_task,
    kind_of_strategy,
    read_earlier,
    read_model,
    trained_classes,
)
from adn_jax.results.predictor import restored
from adn_jax.results.reopen import Reopener
from adn_jax.store.arrays import filled, filled_variables
from adn_jax.store.content import MISSING, arrays_path, name_of, read_content, read_run
from adn_jax.strategies.base import Memory
from adn_jax.strategies.combination import combine, kind_of
from adn_jax.tasks import Tasks
from adn_jax.tasks.seen import Earlier
from adn_jax.training import loop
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
    def earlier(self) -> Earlier:
        """What the source has seen. An older one does not say, so its rows are made again."""
        stored = read_earlier(self.source.path, self.entry)
        if stored and stored.seen:
            return stored
        try:
            tasks = self._with_old_data.tasks(self.entry, self._borrows_source)
        except InputError as error:
            raise InputError(
                f"{KEY}: a net of format 3 or older does not say which rows it has seen, so its "
                f"data must be at hand and unchanged: {error}"
            ) from None
        seen = record_of(self.source.condition(self.entry).settings, tasks)
        return Earlier(tasks, seen, trained_classes(tasks))

    @property
    def _borrows_source(self) -> bool:
        return holds_object(value_of_run(self.source.stored["config"], self.entry, "task.source"))

    @property
    def _with_old_data(self) -> Reopener:
        return self.study.cache.once(self.source.with_data_of, self.study)

    def tasks(self) -> Tasks:
        """Returns the run's tasks among the source's, with its encoding, classes and cues."""
        return self.study.tasks(self.run, self.earlier)

    def carries_strategy(self, tasks: Tasks) -> bool:
        """Whether the strategy is the same, and its state is of use for tasks that do not train."""
        settings = self.run.condition.settings
        if settings["train.first_task"] != self.tasks_trained and not tasks.absent:
            return False
        if (kind := kind_of_strategy(self.source.path, self.entry)) is not None:
            return kind == kind_of(combine(*build_strategies(settings)))
        if gates_by_task(self.source.path, self.entry) is None:  # It has no state.
            return False
        # Format 3 has only labels, which tell no two objects apart unless they have names.
        if holds_object(value_of_run(self.source.stored["config"], self.entry, "train.strategy")):
            self.study.cache.warn(
                f"{KEY}: format 3 does not say which strategy an object was, so yours starts afresh"
            )
            return False
        return self._is_unchanged("train.strategy")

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
        old, condition = (
            value_of_run(self.source.stored["config"], self.entry, key),
            self.run.condition,
        )
        labels = describe(condition.settings[key]), condition.overrides.get(key, ...)
        return names_in(old) in map(names_in, labels)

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
                carried("strategy_state", "its strategy") if self.carries_strategy(tasks) else None,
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

    def check(self, tasks: Tasks) -> None:
        """Refuses a start that would change the old tasks' outputs before anything trains."""
        condition = self.run.condition.with_settings({"train.engine": "dense", "train.restarts": 1})
        learner, key = (
            self.study.learner(condition, tasks),
            jnp.asarray(seed_key_data(self.run.seed)),
        )
        strategy = learner.setup(tasks).strategy
        if tasks.absent and strategy.has_hooks and not self.carries_strategy(tasks):
            raise InputError(
                f"{KEY}: the strategy is not that of {self.source.path}, so it knows nothing of "
                f"task {listed(tasks.absent)}; use the same strategy, or list the old data too"
            )
        state = learner.init(key, tasks)
        variables, strategy_state, inference = self.start(state, tasks)
        if tasks.absent and state.inference is not None and inference is None:
            raise InputError(
                f"{KEY}: task.inference needs the rows of task {listed(tasks.absent)}; "
                f"use the rule of {self.source.path}, or list the old data too"
            )
        state = state.replace(variables=variables)
        if strategy_state is not None:
            state = state.replace(strategy_state=strategy_state)
        if inference is not None:
            state = state.replace(inference=inference)
        if old_net := self._old_net():
            for task in range(self.tasks_trained):
                # Any rows show whether a task without rows has kept its outputs.
                lender = tasks.present[0] if task in tasks.absent else task
                x = tasks.batch(tasks.test, lender, np.arange(_CHECKED_ROWS)).x
                if not _are_alike(old_net(x, task), learner.predict(state, tasks, x, task), tasks):
                    self._refuse(f"task {task} would get other outputs before any training")
        if strategy.isolates_tasks and strategy.report and strategy_state is not None:
            begun = learner.call(loop.init, tasks, key, variables, True, strategy_state, inference)
            if strategy.report(begun.strategy_state).get("short_of_neurons"):
                self.study.cache.warn(
                    f"{KEY}: {name_of(self.entry)} has too few free neurons left for task "
                    f"{begun.task}; lower train.protect_neurons, or start from a wider net"
                )

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(
            f"{KEY}: {reason}; use the model settings and the gating strategy of {self.source.path}"
        )

    def _old_net(self) -> Any:
        """Returns the source as a function of rows and a task. It borrows the user's objects."""
        source, condition = self.source, self.run.condition
        settings = {**source.condition(self.entry).settings, "train.loss": None}
        settings |= {"task.inference": "mean", "task.inference_on": "inputs"}  # The task is given.
        if holds_object(describe(settings["train.strategy"])):
            settings["train.strategy"] = condition.settings["train.strategy"]
        own_model = functools.partial(self.study.model, condition)
        net = source.net_on(self.entry, lambda: self.earlier.tasks, settings, own_model)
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
        earlier = self.earlier.tasks
        adds_classes = tasks.outputs > earlier.outputs
        may_grow = adds_classes or tasks.num_tasks > self.tasks_trained
        if not may_grow or old.ndim != fresh.ndim or np.any(np.less(fresh.shape, old.shape)):
            raise InputError(
                f"{name} has shape {old.shape} there, but {fresh.shape} here; "
                "use the same model sizes and features"
            )
        grown = np.array(fresh)
        widths = old.shape[-1], fresh.shape[-1]
        if adds_classes and widths == (earlier.model_outputs, tasks.model_outputs):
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
        tasks, protocol = start.tasks(), PROTOCOLS[condition.settings["train.protocol"]]
        if not protocol.mixes_tasks:
            has_further = tasks.num_tasks > start.tasks_trained
            values["train.first_task"] = (
                start.tasks_trained if has_further else tasks.present[0] or None
            )
        unset = {key: value for key, value in values.items() if condition.settings[key] is None}
        condition = condition.with_settings(unset)
        late = [
            task for task in tasks.absent if task >= (condition.settings["train.first_task"] or 0)
        ]
        if late and not protocol.mixes_tasks:
            raise InputError(
                f"{KEY}: its task {late[0]} would train again, but that data is not listed; "
                "list it too, or add a further task"
            )
        _warn_of_unused_wishes(start, tasks)
        return condition

    return dataclasses.replace(study, conditions=list(map(inheriting, study.conditions)))


def _warn_of_unused_wishes(start: WarmStart, tasks: Tasks) -> None:
    new, old = start.run.condition.settings, start.source.condition(start.entry).settings
    has_old_tasks = tasks.present[0] < start.tasks_trained
    notes = {
        "its rows were not scaled, so these are not either": (
            new["task.standardise"] and start.earlier.tasks.scaling is None
        ),
        "its tasks keep their splits, whatever the fraction and the seed are now": (
            has_old_tasks and any(old[key] != new[key] for key in SPLIT_KEYS)
        ),
        f"its tasks keep their places, so those listed are task {listed(tasks.places)}": (
            list(tasks.places) != sorted(tasks.places)
        ),
        f"its task {listed(tasks.absent)} is not among this data, and is not tested": tasks.absent,
    }
    start.study.cache.warn(in_one_warning(KEY, [note for note, holds in notes.items() if holds]))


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
