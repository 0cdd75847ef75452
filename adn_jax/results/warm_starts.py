"""`train.init_from`: runs that go on from the trained nets of another folder."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
from adn_jax.readers.folders import file_digest
from adn_jax.results.conditions import show
from adn_jax.results.entry import Entry, final_by_task
from adn_jax.results.growing import grown
from adn_jax.results.nets import (
    gates_by_task,
    kind_of_strategy,
    read_earlier,
    read_model,
    trained_classes,
)
from adn_jax.results.predictor import restored
from adn_jax.results.reopen import Reopener
from adn_jax.results.starting_runs import KEY, source_of
from adn_jax.store.arrays import filled, filled_variables
from adn_jax.store.content import arrays_path, name_of, read_run
from adn_jax.store.migrations import upgraded_clusters
from adn_jax.strategies.base import Memory
from adn_jax.strategies.combination import combine, kind_of
from adn_jax.tasks import Tasks
from adn_jax.tasks.seen import Earlier
from adn_jax.training import loop
from adn_jax.training.protocols import PROTOCOLS
from adn_jax.training.setup import Setup
from adn_jax.training.state import State

_CHECKED_ROWS = 32  # So many rows of each old task show whether its outputs have changed.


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
        is_code = holds_object(self._old_value("task.source"))
        source = self.study.cache.once(self.source.with_data_of, self.study, self.tasks_trained)
        try:
            tasks = source.tasks(self.entry, is_in_doubt=is_code)
        except InputError as error:
            raise InputError(
                f"{KEY}: a net of format 3 or older does not say which rows it has seen, so its "
                f"data must be at hand and unchanged: {error}"
            ) from None
        seen = record_of(self.source.condition(self.entry).settings, tasks)
        return Earlier(tasks, seen, trained_classes(tasks))

    def _old_value(self, key: str) -> Json:
        return value_of_run(self.source.stored["config"], self.entry, key)

    def tasks(self) -> Tasks:
        """Returns the run's tasks among the source's, with its encoding, classes and cues."""
        return self.study.tasks(self.run, self.earlier)

    @property
    def _has_found_tasks(self) -> bool:
        return "clusters" in self.entry

    def carries_strategy(self, tasks: Tasks) -> bool:
        """Whether the strategy is the same, and its state is of use for tasks that do not train."""
        settings = self.run.condition.settings
        goes_on = settings["train.first_task"] == self.tasks_trained or tasks.absent
        if not (goes_on or (tasks.clusters and self._has_found_tasks)):
            return False
        if (kind := kind_of_strategy(self.source.path, self.entry)) is not None:
            return kind == kind_of(combine(*build_strategies(settings)))
        if gates_by_task(self.source.path, self.entry) is None:  # It has no state.
            return False
        # Format 3 has only labels, which tell no two objects apart unless they have names.
        if holds_object(self._old_value("train.strategy")):
            self.study.cache.warn(
                f"{KEY}: format 3 does not say which strategy an object was, so yours starts afresh"
            )
            return False
        return self._is_unchanged("train.strategy")

    @functools.cached_property
    def carries_inference(self) -> bool:
        """Whether the source has found tasks, or summarised the skipped ones, by one rule."""
        skipped = self.run.condition.settings["train.first_task"] or 0
        return (
            all(map(self._is_unchanged, keys_of("inference")))
            and (skipped <= self.tasks_trained or self._has_found_tasks)
            and bool(read_run(self.source.path, self.entry, "inference"))
        )

    def _is_unchanged(self, key: str) -> bool:
        condition = self.run.condition
        labels = describe(condition.settings[key]), condition.overrides.get(key, ...)
        return names_in(self._old_value(key)) in map(names_in, labels)

    def start(self, fresh: State, tasks: Tasks) -> tuple[Variables, Memory, Any]:
        """Returns the variables to start from, and the strategy's and inference's states or None.

        Whatever further tasks add to an array is taken from the run's `fresh` state.
        """
        prefixes = "variables/", "strategy_state/", "inference"
        stored = read_run(self.source.path, self.entry, *prefixes)
        stored = upgraded_clusters(stored, self.earlier.tasks)
        has_inference = self.carries_inference and bool(tasks.clusters) == self._has_found_tasks
        weights = {name: array for name, array in stored.items() if name.startswith("variables/")}
        grow = functools.partial(grown, self.earlier.tasks, tasks)

        def carried(field: str, what: str) -> Any:
            template = {field: getattr(fresh, field)}
            return filled(template, stored, what, functools.partial(grow, False))[field]

        try:
            return (
                filled_variables(fresh.variables, weights, functools.partial(grow, True)),
                carried("strategy_state", "its strategy") if self.carries_strategy(tasks) else None,
                carried("inference", "its task inference") if has_inference else None,
            )
        except InputError as error:
            raise InputError(f"{KEY}: {error}") from None

    def description(self) -> dict[str, str]:
        """Returns what the new run's entry says of its source."""
        folder, name = self.source.path, name_of(self.entry)
        digest = file_digest(arrays_path(folder, name))
        return {"folder": str(folder), "run": name, "sha256": digest}

    def check(self, tasks: Tasks) -> None:
        """Refuses a start that lacks what it needs of the old tasks, or changes their outputs."""
        condition = self.run.condition.with_settings({"train.engine": "dense", "train.restarts": 1})
        learner = self.study.learner(condition, tasks)
        key = jnp.asarray(seed_key_data(self.run.seed))
        setup, fresh = learner.setup(tasks), learner.init(key, tasks)
        strategy, keeps_cues = setup.strategy, self._keeps_cues(setup)
        variables, memory, inference = self.start(fresh, tasks)
        starts_afresh = {
            "train.strategy": strategy.has_hooks and memory is None,
            "task.inference": setup.inference is not None and inference is None,
        }
        if tasks.absent and (afresh := [name for name, holds in starts_afresh.items() if holds]):
            raise InputError(
                f"{KEY}: {afresh[0]} is not that of {self.source.path}, so it knows nothing of "
                f"task {listed(tasks.absent)}; use the same, or list the old data too"
            )
        state = fresh.replace(
            variables=variables,
            strategy_state=fresh.strategy_state if memory is None else memory,
            inference=fresh.inference if inference is None else inference,
        )
        if keeps_cues:
            self._check_outputs(functools.partial(learner.predict, state, tasks), tasks)
        if strategy.isolates_tasks and strategy.report and memory is not None:
            begun = learner.call(loop.init, tasks, key, variables, True, memory, inference)
            if strategy.report(begun.strategy_state).get("short_of_neurons"):
                self.study.cache.warn(
                    f"{KEY}: {name_of(self.entry)} has too few free neurons left for task "
                    f"{begun.task}; lower train.protect_neurons, or start from a wider net"
                )

    def _keeps_cues(self, setup: Setup) -> bool:
        """Whether each cue stands for the task that it did. If not, it warns or refuses."""
        strategy = setup.strategy
        if not (setup.knows_task and (setup.finds_tasks or self._has_found_tasks)):
            return True
        keeps_found = setup.finds_tasks and self._has_found_tasks and self.carries_inference
        if keeps_found and (self.carries_strategy(setup.tasks) or not strategy.isolates_tasks):
            return True
        if strategy.isolates_tasks or strategy.gates_by_task:
            raise InputError(
                f"{KEY}: this strategy keeps apart either tasks that were told or those that were "
                f"found; use the protocol, context, inference and strategy of {self.source.path}"
            )
        self.study.cache.warn(
            f"{KEY}: the tasks are not found as they were there, so an old task may get other cues"
        )
        return False

    def _check_outputs(self, new_net: Callable[..., jax.Array], tasks: Tasks) -> None:
        if (old_net := self._old_net()) is None:
            return
        for task in range(self.tasks_trained):
            # Any rows show whether a task without rows has kept its outputs.
            lender = tasks.present[0] if task in tasks.absent else task
            x = tasks.batch(tasks.test, lender, np.arange(_CHECKED_ROWS)).x
            if not _are_alike(old_net(x, task), new_net(x, task), tasks):
                raise InputError(
                    f"{KEY}: task {task} would get other outputs before any training; use the "
                    f"model settings and the gating strategy of {self.source.path}"
                )

    def _old_net(self) -> Any:
        """Returns the source as a function of rows and a task. It borrows the user's objects."""
        source, condition = self.source, self.run.condition
        settings = {**source.condition(self.entry).settings, "train.loss": None}
        if self._has_found_tasks:
            settings["task.inference"] = condition.settings["task.inference"]
        else:  # The task is given.
            settings |= {"task.inference": "mean", "task.inference_on": "inputs"}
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
    earlier, has_old_tasks = start.earlier.tasks, tasks.present[0] < start.tasks_trained
    notes = {
        "its rows were not scaled, so these are not either": (
            new["task.standardise"] and (earlier.features or earlier).scaling is None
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
    names = [name for name in ("segments", "hidden") if hasattr(model, name) and model.hidden]
    return {f"model.{name}": getattr(model, name) for name in names}
