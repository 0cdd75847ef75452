"""Config values as JSON, so that a folder can tell whether a config is the one it holds."""

import dataclasses
import functools
import hashlib
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

OWN_OBJECT = "python:"
_LIBRARIES = ("adn_jax", "builtins", "flax", "jax", "jaxlib", "numpy", "optax")


def describe(value: Any) -> Any:
    """Plain data as it is; a Python object as its name and a digest of its code and values."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): describe(own) for key, own in value.items()}
    if type(value) in (tuple, list):
        return [describe(item) for item in value]
    digest = hashlib.sha256()
    for part in _parts(value, ()):
        digest.update(part if isinstance(part, bytes) else part.encode())
    name = getattr(value, "__name__", type(value).__name__)
    return f"{OWN_OBJECT}{name}#{digest.hexdigest()[:12]}"


def _parts(value: Any, path: tuple[int, ...]) -> Iterator[str | bytes]:
    if id(value) in path or len(path) > 12:
        return
    children: list[Any] = []
    if inspect.isfunction(value) or inspect.isclass(value):
        yield value.__qualname__
        # A library's code changes with its version, which is no change of config.
        if str(value.__module__).partition(".")[0] not in _LIBRARIES:
            yield _source(value)
        if inspect.isfunction(value):
            closure = inspect.getclosurevars(value)
            constants = {k: v for k, v in closure.globals.items() if type(v) in (int, float, str)}
            children = [closure.nonlocals, constants, value.__defaults__, value.__kwdefaults__]
    elif isinstance(value, functools.partial):
        children = [value.func, value.args, value.keywords]
    elif dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
        children = [type(value), *(getattr(value, name) for name in fields)]
    elif isinstance(value, Mapping):
        children = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, tuple | list):
        children = list(value)
    elif hasattr(value, "__array__") and np.asarray(value).dtype != object:
        yield str(np.shape(value))
        yield np.asarray(value).tobytes()
    else:
        yield re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    for child in children:
        yield from _parts(child, (*path, id(value)))
        yield ","


def _source(value: Any) -> str:
    try:
        return inspect.getsource(value)
    except (OSError, TypeError):  # Typed at a prompt, or defined in a config file.
        members = vars(value).values() if inspect.isclass(value) else [value]
        codes = [inspect.unwrap(m).__code__ for m in members if inspect.isfunction(m)]
        plain = [[c for c in code.co_consts if not inspect.iscode(c)] for code in codes]
        return repr([plain, [(code.co_code, code.co_names) for code in codes]])
