"""Configs: made from defaults, checked, and expanded into runs."""

import dataclasses
import difflib
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from adn_jax.errors import InputError
from adn_jax.runs.fingerprint import describe
from adn_jax.runs.settings import SELECTORS, SETTINGS, VARIANTS

GROUPS = ("task", "model", "train", "record")
MAX_RUNS = 100_000
Settings = dict[str, Any]  # By dotted key.


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    known = list(known)
    close = [name for name in known if name.endswith(f".{word.rpartition('.')[2]}")]
    close = close or difflib.get_close_matches(word, known, 1)
    return f"did you mean '{close[0]}'?" if close else otherwise


def parse_value(key: str, value: Any) -> Any:
    """The checked value of one key, from text or Python."""
    known = SETTINGS | SELECTORS
    if key not in known:
        hint = suggestion(key, known, "'adn show PRESET' lists the keys")
        raise InputError(f"unknown config key '{key}'; {hint}")
    if isinstance(value, Mapping | ConfigDict) and key.startswith(("model.", "train.")):
        return {variant: parse_value(key, own) for variant, own in value.items()}
    try:
        return known[key].parse(value)
    except ValueError as error:
        raise InputError(f"{key} must be {error}, not {value!r:.80}") from None


def make_config(values: Mapping[str, Any] | None = None) -> Any:
    """A `ConfigDict` of the defaults, with `values` set by dotted key."""
    # Untyped and unconverted, so that a key can hold none, an object or a dict by variant.
    config: Any = ConfigDict(type_safe=False, convert_dict=False)
    for group in GROUPS:
        config[group] = ConfigDict(type_safe=False, convert_dict=False)
    defaults = {key: setting.default for key, setting in (SETTINGS | SELECTORS).items()}
    for key, value in {**defaults, "sweep": {}, "models": {}, **(values or {})}.items():
        group, _, name = key.rpartition(".")
        value = dict(value) if key in ("sweep", "models") else parse_value(key, value)
        (config[group] if group else config)[name] = value
    return config


def flatten(config: Any) -> dict[str, Any]:
    """A config's values by dotted key."""
    flat = {}
    for key, value in config.items():
        if key in GROUPS and isinstance(value, Mapping | ConfigDict):
            flat |= {f"{key}.{name}": own for name, own in value.items()}
        else:
            flat[key] = value
    return flat


class RunSpec(NamedTuple):
    """What tells the runs of one folder apart."""

    variant: str
    seed: int
    overrides: dict[str, Any]  # The swept values.

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> "RunSpec":
        return cls(result["variant"], result["seed"], result["overrides"])

    @property
    def name(self) -> str:
        """Unique within a folder, and safe as a file name."""
        swept = json.dumps(describe(self.overrides), sort_keys=True)
        suffix = f"-{hashlib.sha256(swept.encode()).hexdigest()[:12]}" if self.overrides else ""
        return f"{self.variant}-seed{self.seed}{suffix}"


@dataclasses.dataclass(frozen=True)
class Study:
    """A checked config."""

    settings: Settings
    variants: tuple[str, ...]
    seeds: range
    sweep: dict[str, tuple[Any, ...]]
    models: dict[str, Any]

    def runs(self) -> list[RunSpec]:
        points = list(itertools.product(*self.sweep.values()))
        return [
            RunSpec(variant, seed, dict(zip(self.sweep, point, strict=True)))
            for variant, point, seed in itertools.product(self.variants, points, self.seeds)
        ]

    def settings_of(self, spec: RunSpec) -> Settings:
        """The values that hold for one run. A dict by variant falls back to its `default`."""
        swept = {key: parse_value(key, value) for key, value in spec.overrides.items()}
        return {
            key: value.get(spec.variant, value.get("default", SETTINGS[key].default))
            if isinstance(value, dict)
            else value
            for key, value in (self.settings | swept).items()
        }

    def to_json(self) -> dict[str, Any]:
        groups: dict[str, Any] = {group: {} for group in GROUPS}
        for key, value in self.settings.items():
            group, name = key.split(".")
            groups[group][name] = describe(value)
        runs = {"variants": self.variants, "seeds": len(self.seeds), "first_seed": self.seeds.start}
        return describe(runs | {"sweep": self.sweep, "models": self.models}) | groups


def check_config(config: Any) -> Study:
    """Checks every key on its own, and fills in those that `config` lacks."""
    if not isinstance(config, Mapping | ConfigDict):
        raise InputError(f"a config is a ConfigDict, not {config!r:.40}; start from a preset")
    values = flatten(make_config(flatten(config)))
    models, sweep = values["models"], values["sweep"]
    for name in models:
        if name in VARIANTS or not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", str(name)):
            raise InputError(f"models has '{name}'; use a new name of a-z, 0-9 and _")
    known = [*VARIANTS, *models]
    variants = tuple(dict.fromkeys(name.lower() for name in values["variants"]))
    by_variant = [name for key in SETTINGS if isinstance(values[key], dict) for name in values[key]]
    for name in (*variants, *set(by_variant) - {"default"}):
        if name not in known:
            raise InputError(f"unknown variant '{name}'; use {', '.join(known)}")
    for key, options in sweep.items():
        if key in SELECTORS or key.startswith("record.") or key == "task.files":
            raise InputError(f"{key} cannot be swept; set it once, or use one folder per value")
        if isinstance(options, str) or not isinstance(options, Iterable):
            options = [options]
        parsed = [parse_value(key, option) for option in options]
        if not parsed:
            raise InputError(f"the sweep of {key} has no values; write {key}=V1,V2")
        sweep[key] = tuple({json.dumps(describe(value)): value for value in parsed}.values())
    count = len(variants) * values["seeds"] * math.prod(map(len, sweep.values()))
    if count > MAX_RUNS:
        raise InputError(f"{count:,} runs are over the limit of {MAX_RUNS:,}; sweep fewer values")
    seeds = range(values["first_seed"], values["first_seed"] + values["seeds"])
    return Study({key: values[key] for key in SETTINGS}, variants, seeds, sweep, models)
