"""Truth tables in CSV, with columns of any names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.cells import number
from adn_jax.readers.files import warn
from adn_jax.readers.table_files import opened_table
from adn_jax.readers.tables import Table
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.graphs import MAX_GATES

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 4 * 2**20
MAX_COLUMNS = MAX_GATES  # of inputs, and of outputs
_WORDS = {"t": "1", "yes": "1", "f": "0", "no": "0"}


def check_widths(path: Path, inputs: int, outputs: int) -> None:
    for count, kind in ((inputs, "inputs"), (outputs, "outputs")):
        if not 1 <= count <= MAX_COLUMNS:
            raise InputError(f"{path}: a table has from 1 to {MAX_COLUMNS} {kind}, not {count:,}")


def read_csv(path: Path, output_columns: Sequence[str]) -> BooleanFunction:
    """Reads a truth table. Its distinct rows are sorted, so the file's order does not matter."""
    with opened_table(path, {"x0", *map(str.lower, output_columns)}, MAX_BYTES) as table:
        if len(table.names) > 2 * MAX_COLUMNS:
            raise InputError(
                f"{path}: {len(table.names):,} columns are over the limit of {MAX_COLUMNS} inputs "
                f"and {MAX_COLUMNS} outputs; keep fewer"
            )
        cells = table.whole(range(len(table.names)))
    text = cells.astype(object).to_numpy(object, na_value="").astype(str).astype(object)
    filled = [column for column in range(len(table.names)) if text[:, column].any()]
    values = _values(text)
    inputs, outputs = _choose_columns(table, values, cells, output_columns)
    if not inputs:
        raise InputError(f"{path}: no column of bits is left for the inputs; add one")
    check_widths(path, len(inputs), len(outputs))
    x = _bits(table, values, cells, inputs)
    y = _bits(table, values, cells, outputs)
    x, y = _distinct_rows(table, x, y, cells.index.to_numpy())
    present = [c for c, name in enumerate(table.names) if name or c in filled]
    if unused := [table.names[c] or c for c in present if c not in inputs + outputs]:
        table.notes.append(f"column {listed(unused)} is not used as an input or an output")
    warn(path, table.notes)
    if not table.has_header:
        return BooleanFunction(str(path), x, y)
    input_names = tuple(table.names[column] for column in inputs)
    output_names = tuple(table.names[column] for column in outputs)
    return BooleanFunction(str(path), x, y, None, input_names, output_names)


def _choose_columns(
    table: Table, values: np.ndarray, cells: "pd.DataFrame", output_columns: Sequence[str]
) -> tuple[list[int], list[int]]:
    """Returns the positions of the input columns and of the output columns."""
    # A column without a single bit holds remarks.
    has_bits = [_are_bits(column).any() for column in values.T]
    named = [column for column, name in enumerate(table.names) if name and has_bits[column]]
    if output_columns:
        positions = (table.position(key, "`output_columns`") for key in output_columns)
        outputs = list(dict.fromkeys(positions))
        return [column for column in named if column not in outputs], outputs
    inputs, outputs = _numbered(table, "x"), _numbered(table, "y")
    if inputs and outputs:
        return inputs, outputs
    inputs = named[_enumerating_columns(table, _bits(table, values, cells, named))] if named else []
    outputs = [column for column in named if column not in inputs]
    table.notes.append(
        f"{listed([table.names[c] for c in inputs])} are taken for the inputs, and "
        f"{listed([table.names[c] for c in outputs])} for the outputs; "
        "`output_columns` names others"
    )
    return inputs, outputs


def _numbered(table: Table, letter: str) -> list[int]:
    """Finds the columns x0, x1, ... or y0, y1, ... It finds none if their numbers have a gap."""
    names = [name.lower() for name in table.names]
    count = sum(bool(re.fullmatch(rf"{letter}\d+", name)) for name in names)
    wanted = [f"{letter}{i}" for i in range(count)]
    return [names.index(name) for name in wanted] if set(wanted) <= set(names) else []


def _enumerating_columns(table: Table, bits: np.ndarray) -> slice:
    """Finds the leftmost, or else rightmost, columns that list all their combinations."""
    rows = len(np.unique(bits, axis=0))
    count = rows.bit_length() - 1
    if rows == 2**count and 0 < count < bits.shape[1]:
        for columns in (slice(count), slice(-count, None)):
            if len(np.unique(bits[:, columns], axis=0)) == rows:
                return columns
    raise InputError(
        f"{table.name}: cannot tell the outputs among {listed(table.names)}, since no columns at "
        "either end list every combination once; name the outputs in `output_columns`, or "
        "give it the header x0,x1,...,y0,y1,... without gaps"
    )


def _distinct_rows(
    table: Table, x: np.ndarray, y: np.ndarray, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sorts the rows and drops repeats. Rows that contradict each other are refused."""
    x, first, inverse = np.unique(x, axis=0, return_index=True, return_inverse=True)
    first_alike = first[inverse.ravel()]
    differs = (y != y[first_alike]).any(axis=1)
    if differs.any():
        row = differs.argmax()
        raise InputError(
            f"{table.name}: line {lines[row]} contradicts line {lines[first_alike[row]]}: "
            "the same inputs have other outputs; remove one"
        )
    if len(x) < len(y):
        table.notes.append(f"line {listed(np.delete(lines, first).tolist())} repeats a row")
    return x, y[first]


def _values(cells: np.ndarray) -> np.ndarray:
    """Returns each cell's number, or NaN. Each distinct spelling is parsed once."""
    words = {cell: cell.strip().lower().replace(",", ".") for cell in set(cells.flat)}
    numbers = {cell: number(_WORDS.get(word) or word, ".") for cell, word in words.items()}
    return np.array([numbers[cell] for cell in cells.flat]).reshape(cells.shape)


def _are_bits(values: np.ndarray) -> np.ndarray:
    return np.isin(values, (-1, 0, 1))


def _bits(
    table: Table, values: np.ndarray, cells: "pd.DataFrame", columns: list[int]
) -> np.ndarray:
    """Returns `columns` as Booleans `[row, column]`, and refuses a cell that is not a bit."""
    for column in columns:
        own = values[:, column]
        valid = _are_bits(own)
        if not valid.all():
            problem = "is not 0/1, -1/+1 or true/false; fix it"
            raise table.error(cells, int(valid.argmin()), column, problem)
        if 0 in own and -1 in own:
            row = int(max((own == 0).argmax(), (own == -1).argmax()))
            raise table.error(cells, row, column, "makes both 0 and -1 stand for false; use one")
    return values.take(columns, axis=1) == 1
