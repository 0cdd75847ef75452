"""Describes public names as JSON, in the same way for a release and for today's code."""

import dataclasses
import inspect
import json
import re

import flax.linen as nn

import adn_jax as adn


def as_json(value):
    return json.loads(json.dumps(value))


def resolve(dotted):
    found = adn
    for name in dotted.split("."):
        found = getattr(found, name)
    return found


def _is_plain(value):
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def parameters(target):
    """A function's parameters, or the fields of a NamedTuple or dataclass, in order."""
    skipped = {"self"}
    if inspect.isclass(target) and issubclass(target, nn.Module):
        skipped |= {"parent", "name"}  # Flax puts these after a module's own fields.
    described = []
    for parameter in inspect.signature(target).parameters.values():
        if parameter.name in skipped:
            continue
        entry = {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "optional": parameter.default is not parameter.empty,
        }
        if _is_plain(parameter.default):
            entry["default"] = as_json(parameter.default)
        described.append(entry)
    return described


def fields(target):
    """The names of a dataclass's or NamedTuple's fields; none for another class."""
    if dataclasses.is_dataclass(target):
        return [field.name for field in dataclasses.fields(target)]
    return list(getattr(target, "_fields", ()))


def has_attribute(target, name):
    """Whether the instances of a class have it, as a field or a property."""
    return name in fields(target) or hasattr(target, name)


def config_values(config):
    """A config's values by dotted key."""
    flat = {}
    for key, value in config.items():
        if key in ("task", "model", "train", "record"):
            flat |= {f"{key}.{name}": setting for name, setting in value.items()}
        else:
            flat[key] = value
    return flat


def flags(help_text):
    """The flags that a command's help lists, each with whether it takes a value."""
    found = re.findall(r"^  (--[a-z-]+)( \S)?", help_text, re.MULTILINE)
    return {flag: bool(value) for flag, value in found}
