"""Puts a finished run's net, tasks and model together again, without training."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NoReturn

import jax
import numpy as np

from adn_jax.config import header
from adn_jax.config.config_dicts import Config, flatten, parse_value
from adn_jax.config.digests import data_digests, net_digests
from adn_jax.config.file_tasks import FILE_KEYS, data_files, file_digests
from adn_jax.config.learners import build_learner, build_strategies, hides_classes
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.objects import Json, describe, holds_object
from adn_jax.config.presets import load_config
from adn_jax.config.schema import SETTINGS
from adn_jax.config.settings import Settings
from adn_jax.config.study import Study, check_config, condition_key
from adn_jax.config.sweeps import Condition, Run
from adn_jax.errors import InputError
from adn_jax.randomness import seed_key_data
from adn_jax.results.entry import Entry, final_scores
from adn_jax.results.nets import TrainedNet, read_earlier, read_model, read_net, read_tasks
from adn_jax.results.predictor import restored
from adn_jax.store.arrays import named_leaves
from adn_jax.store.content import Content, name_of
from adn_jax.store.corrections import corrections_of_run, in_words
from adn_jax.store.migrations import with_labels_of
from adn_jax.strategies import Strategy
from adn_jax.strategies.hooks import changes_its_state
from adn_jax.tasks import Inference, Tasks

# A trained model's outputs depend on none of these, so a stand-in serves for a user's object.
_STAND_INS = {"train.optimizer": "adamw", "train.schedule": "constant", "record.probes": ()}
# Rounding may change the winners of a rare row. Other rows would change a score by more.
_SCORE_TOLERANCE = 1e-3


def _not_stored(key: str, *_: object, **__: object) -> NoReturn:
    raise InputError(
        f"{key} is your own code, which a run folder does not store; "
        "give the config too (--config FILE)"
    )


def _value_of(key: str, label: Json) -> object:
    """Returns the value of a label. A user's object becomes a function that asks for the config."""
    if not holds_object(label):
        return parse_value(key, label)
    missing = functools.partial(_not_stored, key)
    if key == "train.strategy":
        return (Strategy(init=missing, gate=missing),)
    if key == "task.inference":
        return Inference(missing, missing)
    return _STAND_INS.get(key, missing)


def _stored_study(config: Json) -> Study:
    labels = flatten(config)
    values = {key: _value_of(key, labels[key]) for key in SETTINGS if key in labels}
    names = config.get("models", {})
    models = {name: functools.partial(_not_stored, f"models['{name}']") for name in names}
    return dataclasses.replace(check_config({}), models=models, conditions=[]).with_values(values)


def _left_to_the_folder(study: Study, config: Json) -> dict[str, object]:
    """Returns the stored values of the keys that the user has not set. Defaults may change."""
    labels, stored = flatten(config), _stored_study(config).values
    unset = SETTINGS.keys() - study.given
    return {key: stored[key] for key in unset if not holds_object(labels.get(key))}


class Reopener:
    """The study of a run folder. It checks the config and the data against those that it ran with.

    Args:
        config: needed only for the user's own objects.
        files: the data's new place, if it has moved. The data is read only where it is needed.
    """

    def __init__(
        self, path: Path, stored: Content, config: Config | None = None, files: object = None
    ) -> None:
        self.path, self.stored = path, stored
        if config is None:
            study = _stored_study(stored["config"])
        else:
            study = check_config(load_config(config) if isinstance(config, str) else config)
            study = study.with_values(_left_to_the_folder(study, stored["config"]))
            self._refuse(header.value_differences(stored, stored | {"config": study.to_json()}))
        moved: dict[str, object] = {}
        if files is not None:  # Any test files follow the others.
            names, count = parse_value("task.files", files), len(study.values["task.files"])
            moved = {"task.files": names}
            if study.values["task.test_files"] and names[count:]:
                moved = dict(zip(FILE_KEYS, (names[:count], names[count:]), strict=True))
        self.study = with_labels_of(stored, study).with_values(moved)
        self._conditions = {self._key(c.variant, c.overrides): c for c in self.study.conditions}
        self._checked_models: set[str] = set()
        self._checked_runs: set[str] = set()

    def condition(self, entry: Entry) -> Condition:
        """Returns a run's condition, with the user's objects if the config was given."""
        variant, labels = entry["variant"], entry["overrides"]
        if known := self._conditions.get(self._key(variant, labels)):
            return known
        swept = {key: _value_of(key, label) for key, label in labels.items()}
        return self.study.completed(Condition(variant, swept, labels))

    def tasks(self, entry: Entry, is_in_doubt: bool = False) -> Tasks:
        """Builds a run's tasks again. If its data `is_in_doubt`, its scores must vouch for it."""
        self.study.cache.once(self._check_files)
        condition = self.condition(entry)
        seed = self.stored["objects"]["seed"]
        self._check_digests(condition, data_digests(self.study, condition, seed))
        # The stored encoding and splits count, since they may come from a warm start's source.
        stored = read_earlier(self.path, entry)
        appending = dataclasses.replace(
            condition, swept=condition.swept | {"train.first_task": None}
        )
        tasks = self.study.tasks(Run(appending, entry["seed"]), stored)
        if stored and tasks.num_tasks != stored.tasks.num_tasks:
            self._refuse(iter([f"{name_of(entry)} had other rows"]))
        if stored and stored.tasks.clusters != tasks.clusters:  # Format 3 had other room, or none.
            cues = ("clusters", "contexts", "task_vectors")
            tasks = dataclasses.replace(tasks, **{own: getattr(stored.tasks, own) for own in cues})
        doubts = [own for own in corrections_of_run(self.stored, entry) if own.changes_data]
        if (doubts or is_in_doubt) and name_of(entry) not in self._checked_runs:
            try:
                self._check_scores(entry, tasks)
            except InputError as error:
                raise InputError(
                    f"the rows of {name_of(entry)} in {self.path} cannot be made again, since "
                    f"{f'{in_words(doubts)}, and ' if doubts else ''}{error}"
                ) from None
            self._checked_runs.add(name_of(entry))
        return tasks

    def _check_scores(self, entry: Entry, tasks: Tasks) -> None:
        """Refuses rows on which the run's net does not give the scores that it recorded."""
        settings = {**self.condition(entry).settings, "train.engine": "dense"}
        try:
            net = self.net_on(entry, lambda: tasks, settings)
            learner, state = restored(net, self.model(entry, net), settings)
        except InputError as error:
            raise InputError(f"its net cannot vouch for them: {error}") from None
        for split, recorded in final_scores(entry).items():
            scores = np.asarray(learner.evaluate(state, tasks, split))
            found = scores if np.shape(recorded) == scores.shape else scores.mean()
            if not np.allclose(found, recorded, rtol=0, atol=_SCORE_TOLERANCE):
                raise InputError(
                    f"its net has other scores on today's {split} rows; "
                    "train it again into a new folder"
                )

    def net_tasks(self, entry: Entry) -> Tasks:
        """Returns the tasks of a run's net. Only a run that did not store them needs its data."""
        if stored := read_tasks(self.path, entry):
            return stored
        try:
            return self.tasks(entry)
        except InputError as error:
            reason = f"format 1 or 2 stored {name_of(entry)} without its cues and scaling"
            raise InputError(f"{reason}, so its data is needed: {error}") from None

    @naming_config_keys()
    def net(self, entry: Entry) -> TrainedNet:
        return self.net_on(entry, lambda: self.net_tasks(entry), self.condition(entry).settings)

    def net_on(
        self,
        entry: Entry,
        tasks: Callable[[], Tasks],
        settings: Settings,
        own_model: Callable[[Tasks], object] | None = None,
    ) -> TrainedNet:
        """Reads a run's net. The last two arguments can lend it objects that the folder lacks."""
        if entry["status"] != "done":
            raise InputError(f"{name_of(entry)} diverged, so it has no net; choose another run")
        read_model(self.path, entry)  # A run without weights is refused before any data is read.
        net = read_net(self.path, entry, tasks(), hides_classes(settings))
        if net.strategy_state is not None:
            return net
        # An older run kept no state of its strategy. Gates that never change can be drawn again.
        gating = [member for member in build_strategies(settings) if member.gates_by_task]
        if any(map(changes_its_state, gating)):
            raise InputError(
                f"{self.path} was written before folders kept a strategy's state, so it lacks "
                "your strategy's learned gates; train the run again"
            )
        if not gating:
            return net._replace(gates_by_task=False)
        model = net.model or (own_model or functools.partial(self._checked_model, entry))(net.tasks)
        learner = build_learner({**settings, "train.first_task": None}, model, {})
        state = learner.init(seed_key_data(entry["seed"]), net.tasks).strategy_state
        return net._replace(strategy_state=named_leaves({"strategy_state": state}))

    def model(self, entry: Entry, net: TrainedNet) -> object:
        """Returns the net's model. A user's own comes from the config, and must be unchanged.

        So must the gates of their strategy.
        """
        has_own_gates = net.gates_by_task and holds_object(
            describe(self.condition(entry).settings["train.strategy"])
        )
        if net.model and not has_own_gates:
            return net.model
        checked = self._checked_model(entry, net.tasks)
        return net.model or checked

    def _checked_model(self, entry: Entry, tasks: Tasks) -> object:
        condition = self.condition(entry)
        model = self.study.model(condition, tasks)
        if (key := self._key(condition.variant, condition.overrides)) not in self._checked_models:
            self._checked_models.add(key)
            # Our own strategies are not hashed, and may now refuse a net that they once trained.
            is_own = holds_object(describe(condition.settings["train.strategy"]))
            changes = {} if is_own else {"train.strategy": ("none",)}
            learner = build_learner({**condition.settings, **changes}, model, {})
            state = jax.eval_shape(learner.init, seed_key_data(0), tasks)
            self._check_digests(condition, net_digests(self.study, condition, tasks, state))
        return model

    def with_data_of(self, study: Study, num_tasks: int) -> "Reopener":
        """Borrows from another study the files that have moved, and the objects that it lacks.

        A source that is code may have grown since, so only its first tasks are taken.
        """
        labels, stored = flatten(self.stored["config"]), self.study.values
        values = {key: study.values[key] for key in SETTINGS if holds_object(labels.get(key))}
        if "task.source" in values and not stored["task.order"]:
            values |= {"task.num_tasks": num_tasks, "task.order": tuple(range(num_tasks))}
        names = stored["task.files"]
        if not all(map(os.path.exists, names)):
            wanted = self.stored["file_digests"]
            found = {
                wanted.index(digests[0]): name
                for name in study.values["task.files"]
                if os.path.exists(name) and (digests := file_digests([name]))[0] in wanted
            }
            if len(found) == len(names):
                values["task.files"] = tuple(found[place] for place in sorted(found))
        other = copy.copy(self)
        other.study = dataclasses.replace(self.study.with_values(values), models=study.models)
        return other

    def _check_files(self) -> None:
        names = data_files(self.study.values)
        for name in names:
            if not Path(name).exists():
                raise InputError(
                    f"{name} is gone; give its new place with --config.task.files=PATH, "
                    "or from Python with files=PATH"
                )
        wanted = self.stored | {"file_digests": file_digests(names)}
        self._refuse(header.value_differences(self.stored, wanted))

    def _check_digests(self, condition: Condition, digests: dict[str, str]) -> None:
        by_condition = {self._key(condition.variant, condition.overrides): digests}
        self.study.cache.warn(header.unchecked_objects(self.path, self.stored, by_condition))
        if header.can_compare_objects(self.stored):
            self._refuse(header.digest_differences(self.stored, by_condition))

    def _refuse(self, differences: Iterator[str]) -> None:
        fix = "give the config and data that it ran with"
        header.refuse_differences(self.path, differences, fix)

    def _key(self, variant: str, overrides: Mapping[str, Json]) -> str:
        return condition_key(self.stored["config"], variant, overrides)
