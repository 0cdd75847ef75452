"""Stores a matrix by its tested cells where those are few, as under `record.evaluate=ends`.

Its size then grows with the number of tasks, and not with the square. Readers get it back whole.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_LEAST_COLUMNS = 16
_MOST_TESTED = 1 / 8
_READING = re.compile(r"(recorded/)?(task|epoch)/")


def _are_few(tested: int, rows: int, columns: int) -> bool:
    return columns >= _LEAST_COLUMNS and tested < _MOST_TESTED * rows * columns


def packed_entry(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Writes such a matrix as its `shape` and its `cells`, each a row, a column and a value."""

    def packed(value: Any) -> Any:
        if not (isinstance(value, list) and value and isinstance(value[0], list)):
            return value
        shape = [len(value), len(value[0])]
        if not _are_few(sum(len(row) - row.count(None) for row in value), *shape):
            return value
        cells = (
            [i, j, cell]
            for i, row in enumerate(value)
            for j, cell in enumerate(row)
            if cell is not None
        )
        return {"shape": shape, "cells": list(cells)}

    return {key: packed(value) for key, value in entry.items()}


def unpacked_entry(entry: Mapping[str, Any]) -> dict[str, Any]:
    def unpacked(value: Any) -> Any:
        if not (isinstance(value, dict) and value.keys() == {"shape", "cells"}):
            return value
        rows, columns = value["shape"]
        matrix = [[None] * columns for _ in range(rows)]
        for i, j, cell in value["cells"]:
            matrix[i][j] = cell
        return matrix

    return {key: unpacked(value) for key, value in entry.items()}


def packed_array(name: str, value: Any) -> np.ndarray:
    """Turns such readings `[moment, task, ...]` into one record. Other arrays stay as they are."""
    array = np.asarray(value)
    if not (_READING.match(name) and array.ndim >= 2 and array.dtype.kind == "f"):
        return array
    is_tested = ~np.isnan(array).all(axis=tuple(range(2, array.ndim)))
    if not _are_few(is_tested.sum(), *is_tested.shape):
        return array
    fields = {
        "shape": np.array(array.shape),
        "cells": np.argwhere(is_tested),
        "values": array[is_tested],
    }
    layout = [(field, own.dtype, own.shape) for field, own in fields.items()]
    return np.array(tuple(fields.values()), layout)


def unpacked_array(array: np.ndarray) -> np.ndarray:
    if array.dtype.names != ("shape", "cells", "values"):
        return array
    whole = np.full(array["shape"], np.nan, array["values"].dtype)
    whole[tuple(array["cells"].T)] = array["values"]
    return whole
