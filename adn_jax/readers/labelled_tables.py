"""Divides a table's columns into labels, tasks and features, and reads their values."""

import re
from typing import NamedTuple

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.cells import label_name, label_number, number, possible_marks
from adn_jax.readers.files import warn
from adn_jax.readers.tables import Chunk, Table
from adn_jax.tasks.datasets import MISSING, Dataset, Labelled

MAX_BYTES = 256 * 2**20
MAX_LABEL = 250  # characters. NumPy gives every row room for the longest name.
_TASK_HINT = "if it names each row's task, set `columns.task=task`"


class Columns(NamedTuple):
    """The label columns and the task column, by name or position. The default label is `label`."""

    labels: tuple[str, ...] = ()
    task: str | None = None

    @property
    def names(self) -> set[str]:
        """The names, in lower case, that the table's header should have."""
        keys = [*(self.labels or ["label"]), self.task or "0"]
        return {key.lower() for key in keys if not key.removeprefix("-").isdecimal()}


def table_dataset(table: Table, columns: Columns) -> Dataset:
    labels = [table.position(key, "`columns.labels`") for key in columns.labels or ["label"]]
    task = [table.position(columns.task, "`columns.task`")] if columns.task else []
    text = labels + task
    features = [column for column, name in enumerate(table.names) if name and column not in text]
    if not features or len(set(text)) < len(text):
        raise InputError(
            f"{table.path}: labels, tasks and features each need columns of their own; "
            "check `columns.labels` and `columns.task`"
        )
    mark = decimal_mark(table, features + labels)
    others = sorted(set(range(len(table.names))) - set(features))
    lines, cells, x = all_rows(table, features, others, mark)
    cells = dict(zip(others, cells.T, strict=True))
    values = [_labels(table, column, cells[column], lines, mark) for column in text]
    y, tasks = np.stack(values[: len(labels)], axis=1), values[-1] if task else None
    if unnamed := [column for column in others if column not in text and cells[column].any()]:
        table.notes.append(f"column {listed(unnamed)} (from 0) has no name, so it is not used")
    names = tuple(table.names[column].lower() for column in features)
    if "task" in names:
        table.notes.append(f"the column 'task' is read as a feature; {_TASK_HINT}")
    if not table.has_header and len(x) > 3 and (np.diff(x[:, 0]) == 1).all():
        table.notes.append(f"column {features[0]} counts the rows, but is read as a feature")
    warn(table.path, table.notes)
    dataset = Dataset(str(table.path), {"train": Labelled(x, y, tasks, lines)})
    if not table.has_header:
        return dataset
    return dataset._replace(features=names, targets=tuple(table.names[c] for c in labels))


def all_rows(table: Table, features: list[int], others: list[int], mark: str) -> Chunk:
    """Reads the whole table, with the `features` as numbers and the `others` as text."""
    # This has room for as many rows as the text could hold. Unused pages cost no memory.
    x = np.empty((len(table.text) // (2 * len(features)) + 1, len(features)), np.float32)
    all_lines, all_text, filled = [np.zeros(0, int)], [np.empty((0, len(others)), object)], 0
    for lines, text, numbers in table.chunks(others, mark):
        if not np.isfinite(numbers).all():
            row, feature = np.argwhere(~np.isfinite(numbers))[0]
            is_task = table.names[features[feature]].lower() == "task"
            fix = _TASK_HINT if is_task else "fix it, or remove its row or column"
            problem = f"is not a finite number with '{mark}' for decimals; {fix}"
            raise table.error(int(lines[row]), features[feature], problem)
        x[filled : filled + len(lines)] = numbers
        filled += len(lines)
        all_lines.append(lines)
        all_text.append(text)
    return Chunk(np.concatenate(all_lines), np.concatenate(all_text), x[:filled])


def decimal_mark(table: Table, columns: list[int]) -> str:
    """Returns the decimal mark of the first number that can be read in only one way."""
    # The mark is a point unless a cell has a comma, or semicolons separate the cells.
    if table.delimiter == ",":
        in_question = '"' in table.text and re.search(r'"[^",\n]*\d,\d', table.text)
    else:
        in_question = "," in table.text or (table.delimiter == ";" and "." in table.text)
    if not in_question:
        return "."
    doubts: dict[str, tuple[int, int, str]] = {}
    for chunk in table.chunks(columns, size=2**16):
        for (row, column), cell in np.ndenumerate(chunk.text):
            marks = possible_marks(cell) if "," in cell or "." in cell else ""
            if len(marks) == 1:
                return marks
            if marks:
                place = int(chunk.lines[row]), columns[column], cell
                doubts.setdefault("," if "," in cell else ".", place)
    if "," in doubts and (table.delimiter != ";" or "." in doubts):
        raise table.error(*doubts[","][:2], "may be a decimal or thousands; save it ungrouped")
    if table.delimiter != ";" or not doubts:
        return "."
    mark, (line, column, cell) = doubts.popitem()
    table.notes.append(
        f"'{cell}' on line {line}, column {table.names[column]}, may be a decimal or thousands, "
        f"and is read as {number(cell, mark):g}; if it is thousands, save it ungrouped"
    )
    return mark


def _labels(
    table: Table, column: int, cells: np.ndarray, lines: np.ndarray, mark: str
) -> np.ndarray:
    """Returns a column as numbers if all its cells are numbers, and otherwise as names."""
    import pandas as pd

    codes, distinct = pd.factorize(cells)
    is_long = np.array([len(cell) > MAX_LABEL for cell in distinct])
    if is_long.any():
        problem = f"is over the limit of {MAX_LABEL} characters for a label; shorten it"
        raise table.error(lines[is_long[codes].argmax()], column, problem)
    names = np.array([label_name(cell) for cell in distinct])
    values = np.array([label_number(cell, mark) for cell in distinct])
    is_missing = np.isin(names, MISSING) | np.isinf(values)
    if is_missing.any():
        problem = "marks a missing label; remove the row or, if this is a name, spell it otherwise"
        raise table.error(lines[is_missing[codes].argmax()], column, problem)
    is_name = np.isnan(values)
    if not is_name.any():
        return values[codes]
    if not is_name.all():
        row = is_name[codes].argmax()
        table.notes.append(
            f"column {table.names[column]} has numbers, but also '{names[codes[row]]:.40}' on "
            f"line {lines[row]}, so all are read as names"
        )
    return names[codes]
