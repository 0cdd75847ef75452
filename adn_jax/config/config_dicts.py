"""Makes and changes the `ConfigDict` that users hold, and checks each of its values."""

import ast
import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from adn_jax.config.schema import GROUPS, SELECTORS, SETTINGS
from adn_jax.errors import InputError

Config = Any  # It is a ConfigDict, whose attributes no type describes.
MODEL_FIELD = re.compile(r"models\.(\w+)\.(\w+)")
# A config also remembers the preset that it began as, and the keys that were then changed.
_EXTRAS: dict[str, object] = {"sweep": {}, "models": {}, "preset": None, "changed": ()}


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    known = list(known)
    close = [name for name in known if name.endswith(f".{word.rpartition('.')[2]}")]
    close = close or difflib.get_close_matches(word, known, 1)
    return f"did you mean '{close[0]}'?" if close else otherwise


def is_mapping(value: object) -> bool:
    return isinstance(value, Mapping | ConfigDict)


def parse_value(key: str, value: Any) -> Any:
    """Returns the checked value of one key, given as text or as a Python value."""
    if MODEL_FIELD.fullmatch(key):
        return _literal(value)
    known = SETTINGS.get(key) or SELECTORS.get(key)
    if known is None:
        hint = suggestion(key, SETTINGS | SELECTORS, "'adn show PRESET' lists the keys")
        raise InputError(f"unknown config key '{key}'; {hint}")
    if is_mapping(value) and key.startswith(("model.", "train.")):
        return {variant: parse_value(key, item) for variant, item in value.items()}
    try:
        return known.parse(value)
    except ValueError as error:
        raise InputError(f"{key} must be {error}, not {value!r:.80}") from None


def _literal(value: object) -> object:
    """A field of a user's model has no parser, so text is read as Python would read it."""
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval(value.title() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return value


def make_config(values: Mapping[str, Any] | None = None) -> Config:
    """Returns a `ConfigDict` of the defaults, with `values` set by dotted key."""
    # Types are not fixed, so that a key can hold none, an object or a dict by variant.
    config: Config = ConfigDict(type_safe=False, convert_dict=False)
    for group in GROUPS:
        config[group] = ConfigDict(type_safe=False, convert_dict=False)
    defaults = {key: setting.default for key, setting in (SETTINGS | SELECTORS).items()}
    for key, value in {**defaults, **_EXTRAS, **(values or {})}.items():
        if MODEL_FIELD.fullmatch(key):
            raise InputError(f"{key} can only be swept; write --sweep {key}={value}")
        if key in _EXTRAS:
            config[key] = dict(value) if is_mapping(value) else value
            continue
        parsed = parse_value(key, value)
        group, _, name = key.rpartition(".")
        (config[group] if group else config)[name] = parsed
    return config


def flatten(config: Config) -> dict[str, Any]:
    """Returns a config's values by dotted key."""
    flat = {}
    for key, value in config.items():
        if key in GROUPS and is_mapping(value):
            flat |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            flat[key] = value
    return flat


def changed_config(config: Config, changes: Mapping[str, Any]) -> Config:
    values = flatten(config)
    changed = (*values.get("changed", ()), *(key for key in changes if key in SETTINGS))
    return make_config({**values, **changes, "changed": tuple(dict.fromkeys(changed))})
