"""Says when two of a user's Python objects are the same, and labels them for results."""

import dataclasses
import functools
import hashlib
import inspect
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

OWN_OBJECT = "python:"
_LIBRARIES = ("adn_jax", "builtins", "flax", "jax", "jaxlib", "numpy", "optax")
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
    """Returns a value's label: plain data as JSON, and an object as its name with a hash.

    The hash covers what the object was made from, and so tells `sgd(0.1)` from `sgd(0.2)` from one
    command to the next. It decides neither which objects are the same, nor whether one has changed.
    """
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, tuple | list) and type(value) in (tuple, list):
        return [describe(item) for item in value]
    digest = hashlib.sha256()
    for part in _ingredients(value, {}):
        digest.update(part if isinstance(part, bytes) else part.encode())
    name = getattr(value, "__name__", type(value).__name__)
    return f"{OWN_OBJECT}{name}#{digest.hexdigest()[:12]}"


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


def without_hashes(label: Json) -> str:
    """Removes the hashes from a label, which leaves the objects' names."""
    return re.sub(r"#[0-9a-f]{12}[-\d]*", "", repr(label))


def numbered(label: Json, number: int) -> Json:
    """Adds a number to a label, for a further object that was made from the same things."""
    if isinstance(label, list):
        return [numbered(item, number) for item in label]
    if isinstance(label, dict):
        return {key: numbered(item, number) for key, item in label.items()}
    return f"{label}-{number}" if holds_object(label) else label


def _ingredients(value: Any, visited: dict[int, object]) -> Iterator[str | bytes]:
    if value is None or isinstance(value, bool | int | float | str):
        yield repr(value)
        return
    if id(value) in visited:
        return
    visited[id(value)] = value  # It is kept, so that its id is not used again.
    parts: list[object] = []
    if inspect.isfunction(value):
        yield value.__qualname__
        closure = inspect.getclosurevars(value)
        parts = [closure.nonlocals, value.__defaults__, value.__kwdefaults__]
        # A library's code changes with its version, which is no change of config.
        if str(value.__module__).partition(".")[0] not in _LIBRARIES:
            numbers = {k: v for k, v in closure.globals.items() if type(v) in (int, float, str)}
            parts += [value.__code__, numbers]
    elif isinstance(value, types.CodeType):
        parts = [value.co_consts, value.co_names]
    elif inspect.isclass(value) or inspect.ismodule(value):
        yield value.__name__
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
        parts = [type(value), *(getattr(value, name) for name in fields)]
    elif isinstance(value, Mapping):
        parts = [(key, value[key]) for key in sorted(value, key=str)]
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, tuple | list):
        parts = list(value)
    elif hasattr(value, "__array__") and isinstance(getattr(value, "dtype", None), np.dtype):
        yield f"{value.shape}"
        yield repr(value.tolist()) if value.dtype == object else np.asarray(value).tobytes()
    else:
        yield re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    for part in parts:
        yield from _ingredients(part, visited)
        yield ","
