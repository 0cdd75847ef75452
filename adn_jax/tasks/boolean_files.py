"""Users' Boolean functions: a graph in JSON or TOML, or a truth table in CSV."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from adn_jax.errors import InputError
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.files import read_text
from adn_jax.tasks.graphs import MAX_INPUTS, FunctionGraph, function_graph
from adn_jax.tasks.tables import Table, read_table

MAX_BYTES = 4 * 2**20
_WORDS = {"true": 1, "t": 1, "yes": 1, "false": 0, "f": 0, "no": 0}


def read_function(path: Path) -> BooleanFunction:
    if path.suffix.lower() in (".json", ".toml"):
        return BooleanFunction.from_graph(str(path), read_graph(path))
    return BooleanFunction(str(path), *read_truth_table(path))


def read_graph(path: Path) -> FunctionGraph:
    text = read_text(path, MAX_BYTES)
    try:
        if path.suffix.lower() == ".toml":
            return _graph(_fields(list(tomllib.loads(text).items())))
        return _graph(json.loads(text, object_pairs_hook=_fields))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key.strip().lower() in fields:
            raise InputError(f"'{key}' is defined twice; rename one")
        fields[key.strip().lower()] = value
    return fields


def _graph(fields: Any) -> FunctionGraph:
    def names(value: Any, place: str, example: str) -> list[str]:
        if not (isinstance(value, list) and value and all(isinstance(v, str) for v in value)):
            raise InputError(f"{place} must be a list of names, such as {example}")
        return [name.strip().lower() for name in value]

    for key in ("inputs", "gates", "outputs"):
        if not isinstance(fields, dict) or key not in fields:
            raise InputError(f"'{key}' is missing; a graph has 'inputs', 'gates' and 'outputs'")
    inputs, gate = fields["inputs"], '["xor", "x0", "x1"]'
    if not isinstance(fields["gates"], dict):
        raise InputError(f'gates must map names to gates, such as "a": {gate}')
    gates = _fields(list(fields["gates"].items()))
    return function_graph(
        inputs if type(inputs) is int else names(inputs, "inputs", '["x0", "x1"], or a count'),
        {name: names(value, f"gate '{name}'", gate) for name, value in gates.items()},
        names(fields["outputs"], "outputs", '["a", "b"]'),
    )


def read_truth_table(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in counting order, so that their order in the file does not matter."""
    table = read_table(
        path, MAX_BYTES, lambda names: {"x0", "y0"} <= set(names), "x0,x1,...,y0,y1,..."
    )
    inputs, outputs = _columns(table, "x"), _columns(table, "y")
    if len(inputs) > MAX_INPUTS:
        raise InputError(f"{path}: {len(inputs)} inputs are over the limit of {MAX_INPUTS}")
    false_values: dict[int, float] = {}

    def bit(line: int, column: int, cell: str) -> bool:
        try:
            value = _WORDS.get(cell.lower())
            value = float(cell.replace(",", ".").replace("−", "-")) if value is None else value
        except ValueError:
            value = None
        if value is None or value not in (-1, 0, 1):
            raise table.error(line, column, f"'{cell[:40]}' is not 0/1, -1/+1 or true/false")
        if value < 1 and false_values.setdefault(column, value) != value:
            raise table.error(line, column, "it holds both 0 and -1; use one of them for false")
        return value == 1

    rows: dict[tuple[bool, ...], tuple[int, tuple[bool, ...]]] = {}
    for line, cells in table.rows:
        x, y = (tuple(bit(line, c, cells[c]) for c in columns) for columns in (inputs, outputs))
        first_line, first_y = rows.setdefault(x, (line, y))
        if first_y != y:
            raise InputError(
                f"{path}: line {line} contradicts line {first_line}: "
                "the same inputs have other outputs; remove one"
            )
    if not rows:
        raise InputError(f"{path}: the table has no rows")
    return np.array(sorted(rows)), np.array([rows[x][1] for x in sorted(rows)])


def _columns(table: Table, letter: str) -> list[int]:
    count = sum(bool(re.fullmatch(rf"{letter}\d+", name)) for name in table.header)
    for name in (f"{letter}{i}" for i in range(count)):
        if name not in table.header:
            raise InputError(f"{table.path}: column {name} is missing; number them without gaps")
    return [table.header.index(f"{letter}{i}") for i in range(count)]
