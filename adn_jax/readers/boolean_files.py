"""Users' Boolean functions: a graph in JSON or TOML, or a truth table."""

import json
import tomllib
from collections.abc import Sequence
from pathlib import Path

from adn_jax.errors import InputError, listed
from adn_jax.readers.files import read_text, warn
from adn_jax.readers.logic_files import is_pla, read_pla, read_truth
from adn_jax.readers.truth_tables import MAX_BYTES, read_csv
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.graphs import FunctionGraph, function_graph

_KEYS = ("inputs", "gates", "outputs")


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def has_columns(path: Path) -> bool:
    """Says whether the file may be a CSV table, as it may if its ending names no other format."""
    return _ending(path) not in (".json", ".toml", ".pla", ".truth")


def read_function(path: Path, output_columns: Sequence[str] = ()) -> BooleanFunction:
    """Reads a graph or a truth table, in the format that the file's ending names."""
    if _ending(path) in (".json", ".toml"):
        return BooleanFunction.from_graph(str(path), read_graph(path))
    if _ending(path) == ".truth":
        return read_truth(path)
    if has_columns(path) and not is_pla(path):
        return read_csv(path, output_columns)
    if has_columns(path) and output_columns:
        warn(path, ["this is a PLA, so `output_columns` is not used"])
    return read_pla(path)


def read_graph(path: Path) -> FunctionGraph:
    text = read_text(path, MAX_BYTES)
    try:
        if _ending(path) == ".toml":
            fields = _fields(list(tomllib.loads(text).items()))
        else:
            fields = json.loads(text, object_pairs_hook=_fields)
        graph = _graph(fields if isinstance(fields, dict) else {})
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    if unused := [key for key in fields if key not in _KEYS]:
        warn(path, [f"key {listed(unused)} is not used; a graph has {listed(_KEYS)}"])
    return graph


def _fields(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Returns the pairs as a dict with lower-case keys, and refuses a key that comes twice."""
    fields = {}
    for key, value in pairs:
        if key.strip().lower() in fields:
            raise InputError(f"'{key}' is defined twice; rename one")
        fields[key.strip().lower()] = value
    return fields


def _graph(fields: dict[str, object]) -> FunctionGraph:
    def names(value: object, place: str, example: str) -> list[str]:
        if not (isinstance(value, list) and value and all(isinstance(v, str) for v in value)):
            raise InputError(f"{place} must be a list of names, such as {example}")
        return [name.strip().lower() for name in value]

    for key in _KEYS:
        if key not in fields:
            raise InputError(f"'{key}' is missing; a graph has 'inputs', 'gates' and 'outputs'")
    inputs, gates, outputs = (fields[key] for key in _KEYS)
    gate = '["xor", "x0", "x1"]'
    if not isinstance(gates, dict):
        raise InputError(f'gates must map names to gates, such as "a": {gate}')
    gates = _fields(list(gates.items()))
    return function_graph(
        inputs if type(inputs) is int else names(inputs, "inputs", '["x0", "x1"], or a count'),
        {name: names(value, f"gate '{name}'", gate) for name, value in gates.items()},
        names(outputs, "outputs", '["a", "b"]'),
    )
