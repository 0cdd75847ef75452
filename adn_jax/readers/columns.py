"""Chooses which of a table's columns a net reads, and turns their cells into values.

A row of values has one number for each chosen column: the cell's own, the place of its category,
-1 for a category that is not known, or NaN for a hole. `tasks/encoding.py` makes features of it.
"""

import collections
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.cells import Cells, number, possible_marks
from adn_jax.readers.tables import Table
from adn_jax.tasks.datasets import LARGEST
from adn_jax.tasks.sequence import Names

if TYPE_CHECKING:
    import pandas as pd

MAX_CATEGORIES = 1000
_FEW = 20  # So few distinct cells are categories, however short the table is.
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b|\d{4}-\d\d$|\d{1,2}:\d\d")
_ID = re.compile(r"(?i:(.*[\W_])?(id|index|idx|row|no|nr))|.*[a-z](Id|ID)")
Pieces = Sequence[tuple["pd.Series", str]]  # One column of several tables, each with its mark.


class Unusable(Exception):
    """Says what a column holds in place of numbers or categories."""


def _holds_numbers(column: "pd.Series") -> bool:
    return column.dtype.kind in "biuf"


def _counts_rows(name: str, column: "pd.Series", mark: str) -> bool:
    """Tells whether each row has a whole number of its own: counted from 0 or 1, or as an id."""
    first = np.array([number(cell, mark) for cell in column.iloc[: 5 * _FEW].tolist()])
    if len(first) < _FEW or np.any(first % 1) or len(set(first)) < len(first):
        return False
    if not _holds_numbers(column):
        cells = Cells.of(column, mark)
        column = type(column)(cells.numbers[cells.codes])
    is_range = column.min() in (0, 1) and column.max() - column.min() == len(column) - 1
    return bool(column.is_unique and (is_range or _ID.fullmatch(name)))


def _counted_names(pieces: Pieces) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for column, mark in pieces:
        cells = Cells.of(column, mark)
        for name, count in zip(cells.names(), np.bincount(cells.codes), strict=False):
            counts[name] += int(count)
    del counts[""]
    return +counts


def categories_of(name: str, pieces: Pieces, is_alone: bool) -> tuple[str, ...]:
    """Returns a column's categories, or none for numbers. It raises `Unusable` for all else."""
    if all(column.isna().all() for column, _ in pieces):
        raise Unusable("is empty")
    if not is_alone and any(_counts_rows(name, *piece) for piece in pieces):
        raise Unusable("numbers the rows")
    if all(_holds_numbers(column) for column, _ in pieces):
        return ()
    counts = _counted_names(pieces)
    words = [own for own in counts if np.isnan(number(own, "."))]
    filled, odd = counts.total(), sum(counts[word] for word in words)
    if not filled:
        raise Unusable("is empty")
    if 2 * sum(counts[word] for word in words if _DATE.match(word)) > filled:
        raise Unusable("holds dates or times")
    # A few words among numbers are slips, which reading the values will point out.
    has_slips = odd <= max(filled / 20, filled > 2) or all(map(possible_marks, words))
    is_declared = all(column.dtype == "category" for column, _ in pieces)
    if not is_declared and (has_slips or (len(counts) > _FEW + len(words) and len(words) <= 3)):
        return ()
    if 2 * len(counts) > filled and (len(counts) > _FEW or len(counts) == filled > 4):
        raise Unusable("holds ids or free text")
    if len(counts) > MAX_CATEGORIES:
        raise InputError(
            f"the column {name} has {len(counts):,} categories, over the limit of "
            f"{MAX_CATEGORIES:,}; join the rare ones, or name it in `columns.ignored`"
        )
    return tuple(sorted(counts))


def feature_places(table: Table, present: list[int], names: Names, width: int) -> list[int]:
    """Finds a net's `width` columns among those `present`: by name, or else by their order."""
    if table.has_header and names.features:
        by_name = {name.lower(): place for place, name in enumerate(table.names)}
        if missing := [name for name in names.features if name not in by_name]:
            raise InputError(f"{table.name} lacks the column {listed(missing)}; add it")
        known = {*names.features, *(name for _, name in names.skipped)}
        if extra := [table.names[at] for at in present if table.names[at].lower() not in known]:
            raise InputError(
                f"{table.name} has the column {listed(extra)}, which the other rows lack; "
                "remove it, or name it in `columns.ignored` to train, or in `keep` to predict"
            )
        return [by_name[name] for name in names.features]
    if len(present) == width + len(names.skipped):
        skipped = {index for index, _ in names.skipped}
        present = [place for index, place in enumerate(present) if index not in skipped]
    if len(present) != width:
        raise InputError(
            f"{table.name} has {len(present)} columns of features, but the other rows have "
            f"{width}; give it the same columns"
        )
    if names.features:
        table.notes.append(f"it has no header, so its columns are {listed(names.features)}")
    return present


def values_of(table: Table, block: "pd.DataFrame", places: list[int], names: Names) -> np.ndarray:
    """Returns a block's values `[row, column]`, and notes the categories that are not known."""
    values = np.empty((len(block), len(places)), order="F")
    categories = names.categories or [()] * len(places)
    for index, (place, known) in enumerate(zip(places, categories, strict=True)):
        column: pd.Series = block[place]  # pyright: ignore[reportAssignmentType]
        if known:
            values[:, index] = _codes(table, place, Cells.of(column, table.mark), known)
        elif _holds_numbers(column):
            values[:, index] = column.to_numpy(float, na_value=np.nan)
        else:
            cells = Cells.of(column, table.mark)
            is_word = np.isnan(cells.numbers) & (cells.names() != "")
            values[:, index] = np.where(is_word, np.inf, cells.numbers)[cells.codes]
        if (is_bad := np.abs(values[:, index]) > LARGEST).any():
            problem = f"is not a finite number with '{table.mark}' for decimals; fix or empty it"
            raise table.error(block, int(is_bad.argmax()), place, problem)
    return values


def _codes(table: Table, place: int, cells: Cells, known: tuple[str, ...]) -> np.ndarray:
    # A spelling that differs only in its letter case is the same category.
    codes = {name.lower(): float(code) for code, name in enumerate(known)}
    codes |= {name: code for code, name in enumerate(known)} | {"": np.nan}
    names = cells.names()
    found = np.array([codes.get(name, codes.get(name.lower(), -1)) for name in names])
    note = f"column {table.names[place]} has a category that training did not have"
    if (found == -1).any() and not any(own.startswith(note) for own in table.notes):
        table.notes.append(f"{note}, such as '{names[found == -1][0]:.40}', which counts as none")
    return found[cells.codes]
