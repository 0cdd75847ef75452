"""Expands `config.sweep` into conditions."""

import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from adn_jax.config.config_dicts import MODEL_FIELD, is_mapping, parse_value
from adn_jax.config.file_tasks import FILE_KEYS
from adn_jax.config.objects import (
    OWN_OBJECT,
    Json,
    Same,
    describe,
    holds_object,
    numbered,
    swept_label,
)
from adn_jax.config.schema import SELECTORS
from adn_jax.config.settings import Settings
from adn_jax.errors import InputError

MAX_RUNS = 100_000


@dataclasses.dataclass(frozen=True, eq=False)
class Condition:
    """A variant with its swept values. Its runs differ only in their seeds."""

    variant: str
    swept: dict[str, Any]
    overrides: dict[str, Json]  # The labels of the swept values, as results have them.
    name: str | None = None  # A user may name a condition of a listed sweep.
    settings: Settings = dataclasses.field(default_factory=dict)  # `Study` fills these in.

    def with_settings(self, changes: Settings) -> "Condition":
        return dataclasses.replace(self, settings={**self.settings, **changes})


class Run(NamedTuple):
    """One condition with one seed."""

    condition: Condition
    seed: int

    @property
    def name(self) -> str:
        return run_name(self.condition.variant, self.seed, self.condition.overrides)

    @property
    def identity(self) -> dict[str, Json]:
        """The first keys of the run's entry in the results."""
        condition = self.condition
        keys = {"variant": condition.variant, "seed": self.seed, "overrides": condition.overrides}
        return keys if condition.name is None else keys | {"condition": condition.name}


def run_name(variant: str, seed: int, overrides: Mapping[str, Json]) -> str:
    """Returns a name that is unique within a folder, and safe as a file name."""
    if not overrides:
        return f"{variant}-seed{seed}"
    swept = json.dumps(overrides, sort_keys=True)
    return f"{variant}-seed{seed}-{hashlib.sha256(swept.encode()).hexdigest()[:12]}"


_Labelled = tuple[Any, Json]  # A swept value and its label.


class _Labeller:
    """Gives each distinct value of a key a label of its own."""

    def __init__(self) -> None:
        self.known: dict[tuple[str, Same], _Labelled] = {}
        self.taken: set[tuple[str, str]] = set()

    def values(self, key: str, given: Any) -> list[_Labelled]:
        """Parses and labels the values that a key is swept over. A dict gives them names."""
        if key in SELECTORS or key.startswith("record.") or key in FILE_KEYS:
            raise InputError(f"{key} cannot be swept; set it once, or use one folder per value")
        if is_mapping(given):
            named = [(str(name), value) for name, value in dict(given).items()]
        else:
            named = [(None, value) for value in ([given] if _is_one_value(given) else given)]
        if not named:
            raise InputError(f"the sweep of {key} has no values; write {key}=V1,V2")
        labelled = [self._labelled(key, parse_value(key, value), name) for name, value in named]
        return list({json.dumps(label): (value, label) for value, label in labelled}.values())

    def _labelled(self, key: str, value: object, name: str | None) -> _Labelled:
        if (key, Same(value)) in self.known:
            return self.known[key, Same(value)]
        label = plain = swept_label(value)
        if name is not None and holds_object(describe(value)):
            label = f"{OWN_OBJECT}{name}"
            if (key, json.dumps(label)) in self.taken:
                raise InputError(f"two values of {key} are named '{name}'; rename one")
        number = 1
        while holds_object(label) and (key, json.dumps(label)) in self.taken:
            number += 1
            label = numbered(plain, number)
        self.taken.add((key, json.dumps(label)))
        self.known[key, Same(value)] = value, label
        return value, label


def _is_one_value(given: object) -> bool:
    # A named tuple, such as a strategy or an optimiser, is one value too.
    return isinstance(given, str) or not isinstance(given, Iterable) or hasattr(given, "_fields")


def conditions_of(sweep: Any, variants: tuple[str, ...], seeds: int) -> list[Condition]:
    """Expands a sweep, which maps keys to their values or is a list of changes.

    An item of the list maps keys to one value each, and may have `name`, `variants` and `sweep`.
    """
    listed = [{"sweep": sweep}] if is_mapping(sweep) else sweep
    if not (isinstance(listed, list | tuple) and listed and all(map(is_mapping, listed))):
        raise InputError("sweep must be a dict from keys to values, or a list of dicts of changes")
    labeller = _Labeller()
    conditions: list[Condition] = []
    count = 0
    for changes in map(dict, listed):
        name = changes.pop("name", None)
        named = parse_value("variants", changes.pop("variants", variants))
        own_variants = list(dict.fromkeys(variant.lower() for variant in named))
        product = dict(changes.pop("sweep", {}))
        if both := product.keys() & changes.keys():
            raise InputError(f"a condition both sets and sweeps {min(both)}; remove one")
        swept = {key: [value] for key, value in changes.items()} | product
        values = {key: labeller.values(key, given) for key, given in swept.items()}
        count += seeds * len(own_variants) * math.prod(map(len, values.values()))
        if count > MAX_RUNS:
            raise InputError(
                f"{count:,} runs are over the limit of {MAX_RUNS:,}; sweep fewer values"
            )
        conditions += _product(None if name is None else str(name), own_variants, values)
    return conditions


def _product(
    name: str | None, variants: Sequence[str], values: Mapping[str, list[_Labelled]]
) -> Iterator[Condition]:
    """Yields every combination. A field of a user's model is swept for that model alone."""
    owners = {key: field[1] for key in values if (field := MODEL_FIELD.fullmatch(key))}
    for key, owner in owners.items():
        if owner not in variants:
            raise InputError(f"{key} is swept, but no own model '{owner}' is trained")
    for variant in variants:
        keys = [key for key in values if owners.get(key, variant) == variant]
        for point in itertools.product(*(values[key] for key in keys)):
            swept = {key: value for key, (value, _) in zip(keys, point, strict=True)}
            labels = {key: label for key, (_, label) in zip(keys, point, strict=True)}
            yield Condition(variant, swept, labels, name)


def with_flags(sweep: Any, fixed: Mapping[str, object], swept: Mapping[str, Sequence[str]]) -> Any:
    """Applies the command line's flags to a config's sweep. The flags win."""
    if is_mapping(sweep):
        return {key: values for key, values in sweep.items() if key not in fixed} | dict(swept)
    if not (fixed or swept):
        return sweep
    conditions = []
    for changes in sweep:
        kept = {key: v for key, v in changes.items() if key not in fixed and key not in swept}
        conditions.append(kept | {"sweep": with_flags(changes.get("sweep", {}), fixed, swept)})
    return conditions
