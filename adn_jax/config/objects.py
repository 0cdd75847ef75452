"""Says when two of a user's Python objects are the same, and labels them for results."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

OWN_OBJECT = "python:"
Json = Any


def same(first: object, second: object) -> bool:
    """Whether two values are one object or compare equal, so that either can serve."""
    if first is second:
        return True
    try:
        return type(first) is type(second) and bool(first == second)
    except (TypeError, ValueError):  # Arrays compare entry by entry.
        return False


class Same:
    """Wraps any value as a dict key, with `same` as its equality."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and same(self.value, other.value)

    def __hash__(self) -> int:
        try:
            return hash(self.value)
        except TypeError:
            return hash(type(self.value))


def describe(value: object) -> Json:
    """Returns a value's label: plain data as JSON, and an object by its name.

    A label does not tell two objects apart. `same` does so within a command, and a digest of what
    they compute from one command to the next.
    """
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, tuple | list) and type(value) in (tuple, list):
        return [describe(item) for item in value]
    return f"{OWN_OBJECT}{getattr(value, '__name__', type(value).__name__)}"


def swept_label(value: Any) -> Json:
    """Returns a swept value's label, in which NumPy's numbers are plain numbers too."""
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, np.floating):
        return float(str(value))  # By way of text, 0.1 does not become 0.100000001.
    is_list = isinstance(value, tuple | list) and type(value) in (tuple, list)
    if is_list or (isinstance(value, np.ndarray) and value.ndim == 1 and value.size <= 16):
        return [swept_label(item) for item in value]
    return describe(value)


def holds_object(label: Json) -> bool:
    return f"'{OWN_OBJECT}" in repr(label)


def names_in(label: Json) -> str:
    """Leaves the objects' names of a label, without a number or an older format's hash."""
    return re.sub(r"#[0-9a-f]+[-\d]*", "", repr(label))


def numbered(label: Json, number: int) -> Json:
    """Adds a number to a label, for a further object of the same name."""
    if isinstance(label, list):
        return [numbered(item, number) for item in label]
    if isinstance(label, dict):
        return {key: numbered(item, number) for key, item in label.items()}
    return f"{label}#{number}" if holds_object(label) else label
