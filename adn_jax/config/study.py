"""A checked config, which builds the tasks, the model and the learner of each of its runs."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from adn_jax.config.config_dicts import MODEL_FIELD, Config, flatten, is_mapping, make_config
from adn_jax.config.data_cache import DataCache
from adn_jax.config.file_tasks import Reading, data_of
from adn_jax.config.learners import build_learner, learner_parts
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.models import VARIANTS, Variant, own_variant
from adn_jax.config.objects import Json, Same, describe, same
from adn_jax.config.optimizers import needs_plain_rate
from adn_jax.config.presets import preset_values
from adn_jax.config.schema import GROUPS, SETTINGS, keys_of, owned, used_keys
from adn_jax.config.settings import Facts, Settings
from adn_jax.config.sweeps import Condition, Run, conditions_of
from adn_jax.config.tasks import boolean_functions, build_tasks, chosen_cues, source_of
from adn_jax.core import Learner
from adn_jax.errors import InputError
from adn_jax.models import Modular
from adn_jax.models.interface import Params
from adn_jax.tasks import Tasks
from adn_jax.tasks.seen import Earlier
from adn_jax.training.setup import Setup

_PLACEHOLDER = 0.5


def for_variant(key: str, value: Any, variant: str) -> Any:
    """Picks from a dict by variant, which falls back to its `default` and then to the key's."""
    if not (isinstance(value, dict) and key in SETTINGS):
        return value
    return value.get(variant, value.get("default", SETTINGS[key].default))


def stored_value(config: Json, key: str, variant: str) -> Json:
    """Returns a key's value in a config's JSON. A key that the JSON lacks has its default."""
    if key not in SETTINGS:
        return None
    group, name = key.split(".")
    return describe(for_variant(key, config[group].get(name, SETTINGS[key].default), variant))


def value_of_run(config: Json, entry: Mapping[str, Any], key: str) -> Json:
    """Returns the value that a run's entry trained with, whether it was set or swept."""
    if key in entry["overrides"]:
        return describe(for_variant(key, entry["overrides"][key], entry["variant"]))
    return stored_value(config, key, entry["variant"])


def condition_key(config: Json, variant: str, overrides: Mapping[str, Json]) -> str:
    """Returns text that is equal for equal conditions, whether a value was set or swept."""
    differing = {
        key: label
        for key, label in overrides.items()
        if key not in SETTINGS or label != stored_value(config, key, variant)
    }
    return json.dumps([variant, differing], sort_keys=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """A checked config. Make one with `check_config`."""

    values: dict[str, Any]  # Of every setting, by dotted key.
    given: frozenset[str]  # The keys that the user set, and not a preset.
    seeds: range
    models: dict[str, object]
    conditions: list[Condition]
    cache: DataCache = dataclasses.field(default_factory=DataCache)

    def runs(self) -> list[Run]:
        return [Run(condition, seed) for condition in self.conditions for seed in self.seeds]

    def with_values(self, changes: Mapping[str, Any]) -> "Study":
        changed = dataclasses.replace(self, values={**self.values, **changes})
        return changed.with_conditions(self.conditions)

    def with_conditions(self, conditions: Iterable[Condition]) -> "Study":
        """Returns the study of these conditions, each with its settings and listed once."""
        config = self.to_json()
        distinct: dict[str, Condition] = {}
        for condition in conditions:
            key = condition_key(config, condition.variant, condition.overrides)
            twin = distinct.setdefault(key, condition)
            if twin.name != condition.name:
                raise InputError(
                    f"the conditions '{twin.name}' and '{condition.name}' have a run in common; "
                    "remove it from one"
                )
        return dataclasses.replace(self, conditions=list(map(self.completed, distinct.values())))

    def completed(self, condition: Condition) -> Condition:
        """Returns the condition with its settings filled in."""
        values = self.values | condition.swept
        settings = {key: for_variant(key, v, condition.variant) for key, v in values.items()}
        return dataclasses.replace(condition, settings=settings)

    def variant(self, condition: Condition) -> Variant:
        name = condition.variant
        if name in VARIANTS:
            return VARIANTS[name]
        return own_variant(name, self.models[name], condition.settings, list(condition.swept))

    @naming_config_keys()
    def tasks(self, run: Run, earlier: Earlier | None = None, as_outline: bool = False) -> Tasks:
        """Builds a run's tasks. The other arguments are those of `build_tasks`."""
        # Only a first task that the user has set decides on places, and not one that follows them.
        first_task = self.completed(run.condition).settings["train.first_task"]
        settings = {**run.condition.settings, "train.first_task": first_task}
        variant = self.variant(run.condition)
        may_scale = settings["task.standardise"] and earlier is None
        if (
            may_scale
            and run.condition.variant in self.models
            and self.cache.once(self._takes_tokens, run.condition)
        ):
            settings = {**settings, "task.standardise": False}
        return build_tasks(settings, variant, run.seed, self.cache, earlier, as_outline)

    def _takes_tokens(self, condition: Condition) -> bool:
        """Tells whether a user's model takes whole numbers, which scaling would destroy."""
        plain = condition.with_settings({"task.standardise": False, "train.engine": "dense"})
        tasks = self.tasks(Run(plain, self.seeds[0]), as_outline=True)
        return self.learner(plain, tasks).setup(tasks).takes_integers

    def model(self, condition: Condition, tasks: Tasks, traced: Settings | None = None) -> object:
        """Builds the model. The values of `traced` replace those of their keys."""
        is_ours = condition.variant in VARIANTS
        functions = boolean_functions(condition.settings, self.cache) if is_ours else None
        variant = self.variant(condition)
        settings = owned({**condition.settings, **(traced or {})}, *variant.parts)
        model = variant.build(settings, tasks, functions)
        if type(model) is Modular and boolean_functions(condition.settings, self.cache):
            return model.clone(is_boolean=True)
        return model

    def learner(
        self, condition: Condition, tasks: Tasks, traced: Settings | None = None
    ) -> Learner:
        """Builds the model's learner. The values of `traced` replace those of their keys."""
        return build_learner(condition.settings, self.model(condition, tasks, traced), traced or {})

    def placeholders(self, condition: Condition) -> dict[str, float]:
        """Returns one fixed number for each of the condition's traced keys.

        Runs that can share a compiled program compare equal when they are built with these.
        """
        settings = condition.settings
        parts = (*self.variant(condition).parts, *learner_parts(settings))
        traced = [key for key in keys_of(*parts) if SETTINGS[key].traced]
        if "own_optimizer" in parts and needs_plain_rate(Same(settings["train.optimizer"])):
            traced.remove("train.learning_rate")
        return dict.fromkeys(traced, _PLACEHOLDER)

    def used_keys(
        self, condition: Condition, setup: Setup, params: Params, earlier: Tasks | None
    ) -> set[str]:
        """Returns the keys that have an effect on a condition, given what it has built."""
        settings, variant, seed = condition.settings, self.variant(condition), self.seeds[0]
        source = source_of(settings, seed, self.cache)
        parts = ("sweep", "tasks", "cues", source, *variant.parts, *learner_parts(settings))
        data = data_of(source, settings, Reading(seed, self.cache, earlier))
        cues = chosen_cues(settings, variant, seed, self.cache)
        fields = filter(MODEL_FIELD.fullmatch, condition.swept)
        return {*used_keys(Facts(settings, parts, data, cues, setup, params)), *fields}

    def to_json(self) -> dict[str, Json]:
        """Returns the config as results.json holds it."""
        swept: dict[str, dict[str, Json]] = {}
        for condition in self.conditions:
            for key, label in condition.overrides.items():
                swept.setdefault(key, {})[json.dumps(label)] = label
        content: dict[str, Json] = {
            "variants": list(dict.fromkeys(condition.variant for condition in self.conditions)),
            "seeds": len(self.seeds),
            "first_seed": self.seeds.start,
            "sweep": {key: list(labels.values()) for key, labels in swept.items()},
            "models": describe(self.models),
        }
        content |= {group: {} for group in GROUPS}
        for key in SETTINGS:
            group, name = key.split(".")
            content[group][name] = describe(self.values[key])
        return content


def check_config(config: Config) -> Study:
    """Checks every key on its own, and fills in those that `config` lacks."""
    if not is_mapping(config):
        raise InputError(f"a config is a ConfigDict, not {config!r:.40}; start from a preset")
    values = flatten(make_config(flatten(config)))
    conditions = conditions_of(values["sweep"], values["variants"], values["seeds"])
    _check_names(values, conditions)
    inherited = flatten(make_config(preset_values(values["preset"]) if values["preset"] else {}))
    edited = {key for key in SETTINGS if not same(values[key], inherited[key])}
    study = Study(
        values={key: values[key] for key in SETTINGS},
        given=frozenset({*values["changed"], *edited}),
        seeds=range(values["first_seed"], values["first_seed"] + values["seeds"]),
        models=values["models"],
        conditions=[],
    )
    return study.with_conditions(conditions)


def _check_names(values: Mapping[str, Any], conditions: list[Condition]) -> None:
    models = values["models"]
    for name in models:
        if name in VARIANTS or not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", str(name)):
            raise InputError(f"models has '{name}'; use a new name of a-z, 0-9 and _")
    known = [*VARIANTS, *models]
    named = [condition.variant for condition in conditions]
    for key in SETTINGS:
        if isinstance(values[key], dict):
            named += [name for name in values[key] if name != "default"]
    for name in named:
        if name not in known:
            raise InputError(f"unknown variant '{name}'; use {', '.join(known)}")
    for key in {key for condition in conditions for key in condition.swept}:
        if (field := MODEL_FIELD.fullmatch(key)) and field[1] not in models:
            raise InputError(f"{key} is swept, but no own model '{field[1]}' is trained")
