"""Builds a finished run's tasks and model again, without training."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NoReturn

import jax

from adn_jax import compat
from adn_jax.config import header
from adn_jax.config.config_dicts import Config, flatten, parse_value
from adn_jax.config.digests import data_digests, program_digests
from adn_jax.config.objects import Json, holds_object
from adn_jax.config.presets import load_config
from adn_jax.config.schema import SETTINGS
from adn_jax.config.study import Study, check_config, condition_key
from adn_jax.config.sweeps import Condition, Run
from adn_jax.errors import InputError
from adn_jax.randomness import seed_key_data
from adn_jax.results.entry import Entry
from adn_jax.results.warm_starts import with_sizes_of
from adn_jax.store.content import Content
from adn_jax.strategies import Strategy
from adn_jax.tasks import Tasks

# A trained model's outputs depend on none of these, so a stand-in serves for a user's object.
_STAND_INS = {"train.optimizer": "adamw", "train.schedule": "constant", "record.probes": ()}


def _not_stored(key: str, *_: object) -> NoReturn:
    raise InputError(
        f"{key} is your own code, which a run folder does not store; "
        "give the config too (--config FILE)"
    )


def _restored(key: str, label: Json) -> object:
    """Returns the value of a label. A user's object becomes a function that asks for the config."""
    if not holds_object(label):
        return parse_value(key, label)
    missing = functools.partial(_not_stored, key)
    return (Strategy(init=missing),) if key == "train.strategy" else _STAND_INS.get(key, missing)


def _stored_study(config: Json) -> Study:
    labels = flatten(config)
    values = {key: _restored(key, labels[key]) for key in SETTINGS if key in labels}
    names = config.get("models", {})
    models = {name: functools.partial(_not_stored, f"models['{name}']") for name in names}
    return dataclasses.replace(check_config({}), models=models, conditions=[]).with_values(values)


class Reopener:
    """The study of a run folder, checked against the config and the data that it ran with.

    Args:
        config: needed only for the user's own objects.
        files: the data's new place, if it has moved.
    """

    def __init__(
        self, path: Path, stored: Content, config: Config | None = None, files: object = None
    ) -> None:
        self.path, self.stored = path, stored
        if config is None:
            study = _stored_study(stored["config"])
        else:
            study = check_config(load_config(config) if isinstance(config, str) else config)
            study = header.with_labels_of(stored, study)
        moved = {} if files is None else {"task.files": parse_value("task.files", files)}
        self.study = study.with_values(compat.rules_of(stored) | moved)
        self._conditions = {self._key(c.variant, c.overrides): c for c in self.study.conditions}
        self._checked_models: set[str] = set()
        for name in self.study.values["task.files"]:
            if not Path(name).exists():
                raise InputError(
                    f"{name} is gone; give its new place with --config.task.files=PATH, "
                    "or from Python with files=PATH"
                )
        wanted = header.header_of(self.study, {}, seed=0)
        if config is None:
            wanted["config"] = stored["config"]
        self._refuse(header.value_differences(stored, wanted))

    def condition(self, entry: Entry) -> Condition:
        """Returns a run's condition, with the user's objects if the config was given."""
        variant, labels = entry["variant"], entry["overrides"]
        if known := self._conditions.get(self._key(variant, labels)):
            return known
        swept = {key: _restored(key, label) for key, label in labels.items()}
        return self.study.completed(Condition(variant, swept, labels))

    def tasks(self, entry: Entry) -> Tasks:
        condition = self.condition(entry)
        seed = self.stored["objects"]["seed"]
        self._check_digests(condition, data_digests(self.study, condition, seed))
        return self.study.tasks(Run(condition, entry["seed"]))

    def __call__(self, entry: Entry) -> tuple[Condition, Tasks]:
        """Returns all from which `study` builds the run's model and learner."""
        condition, tasks = self.condition(entry), self.tasks(entry)
        if "init_from" in entry:  # It took its sizes from its source, which may be gone.
            condition = with_sizes_of(condition, self.path, entry)
        key = self._key(condition.variant, condition.overrides)
        if condition.variant in self.study.models and key not in self._checked_models:
            self._checked_models.add(key)
            state = jax.eval_shape(
                self.study.learner(condition, tasks).init, seed_key_data(0), tasks
            )
            digests = program_digests(self.study, condition, tasks, state)
            name = f"models['{condition.variant}']"
            self._check_digests(condition, {name: digests[name]})
        return condition, tasks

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
