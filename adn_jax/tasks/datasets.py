"""Labelled rows as a user gives them, checked but not yet numbered or split."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adn_jax.errors import InputError

# pandas, R, Excel and databases write these for a missing value. `None` is often a real class.
MISSING = (
    "",
    "nan",
    "NaN",
    "NA",
    "<NA>",
    "N/A",
    "n/a",
    "NULL",
    "#N/A",
    "#VALUE!",
    "#REF!",
    "#DIV/0!",
)


class Labelled(NamedTuple):
    """Some rows with their labels. `checked_rows` builds them from a user's arrays."""

    x: np.ndarray  # [row, ...] float32
    y: np.ndarray  # [row, column] numbers or names
    tasks: np.ndarray | None = None  # [row] numbers or names, where the rows mix several tasks
    lines: np.ndarray | None = None  # [row] line numbers, if from a text file

    def place(self, row: int) -> str:
        """Says where a user can find the row, for a message."""
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def take(self, rows: np.ndarray) -> "Labelled":
        lines = None if self.lines is None else self.lines[rows]
        return Labelled(self.x[rows], self.y[rows], lines=lines)


class Dataset(NamedTuple):
    """The content of one file, or one task's arrays."""

    name: str
    parts: dict[str, Labelled]  # It has "train", and may have "validation" and "test".
    features: tuple[str, ...] = ()  # The names of a table's columns, if it has a header.
    targets: tuple[str, ...] = ()
    task: str = ""  # It is the value of the task column that these rows have.


def checked_rows(x: ArrayLike, y: ArrayLike, name: str) -> Labelled:
    """Checks that the inputs are finite and have a label each. Errors begin with `name`."""
    try:
        x, y = np.asarray(x), np.asarray(y)
    except ValueError:
        raise InputError(f"{name}: the rows differ in length; give all the same width") from None
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name}: x holds {x.dtype}; give it numbers")
    if not (x.ndim and x.size and y.ndim and y.size) or len(x) != len(y):
        raise InputError(f"{name}: x has shape {x.shape} and y {y.shape}; give one label per row")
    with np.errstate(over="ignore"):
        x = x.astype(np.float32, copy=False)
    y = checked_labels(y, name).reshape(len(y), -1)
    _check_finite(x.reshape(len(x), -1), name, "feature")
    return Labelled(x, y)


def checked_labels(labels: np.ndarray, name: str) -> np.ndarray:
    """Returns the labels as finite numbers or as names, and refuses a mixture."""
    if labels.dtype.kind == "O" and len({isinstance(label, str) for label in labels.flat}) == 1:
        labels = np.array(labels.tolist())  # A data frame keeps its text as objects.
    if labels.dtype.kind == "S":
        return np.char.decode(labels, errors="backslashreplace")
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{name}: some labels are missing or odd; give all numbers or all names")
    _check_finite(labels.reshape(len(labels), -1), name, "label")
    return labels.astype(float)


def _check_finite(values: np.ndarray, name: str, kind: str) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(
            f"{name}, row {row}, {kind} {column}: {values[row, column]} is not a finite number; "
            "fill in or remove the row"
        )


def name_of(label: float | str) -> str:
    """Spells a label as users write it: 3, not 3.0."""
    return str(label) if isinstance(label, str) else f"{label + 0:.16g}"


def in_order(labels: list[np.ndarray]) -> list[str]:
    """Returns the names of the distinct labels: numbers by size, then the others by spelling."""

    def rank(name: str) -> tuple[float, str]:
        is_number = re.fullmatch(r"-?\d+(\.\d+)?", name)
        return float(name) if is_number else np.inf, name

    return sorted({name_of(label) for part in labels for label in np.unique(part)}, key=rank)


def numbered(labels: np.ndarray, names: list[str]) -> np.ndarray:
    """Returns each label's position in `names`."""
    positions = {name: position for position, name in enumerate(names)}
    distinct = np.unique(labels)
    numbers = np.array([positions[name_of(label)] for label in distinct], np.int32)
    return numbers[np.searchsorted(distinct, labels)]


def by_task(dataset: Dataset) -> list[Dataset]:
    """Splits a dataset by the values of its task column. Without one, it is a single task."""
    columns = {key: part.tasks for key, part in dataset.parts.items() if part.tasks is not None}
    if not columns:
        return [dataset]
    names = in_order(list(columns.values()))
    if len(names) > 1000:
        raise InputError(
            f"{dataset.name}: `columns.task` has {len(names):,} different values, over the "
            "limit of 1,000 tasks; choose another column"
        )
    numbers = {key: numbered(column, names) for key, column in columns.items()}
    datasets = []
    for task, name in enumerate(names):
        parts = {key: part.take(numbers[key] == task) for key, part in dataset.parts.items()}
        for key, part in parts.items():
            if not len(part.x):
                raise InputError(f"{dataset.name}: task {name} has no {key} rows; add some")
        title = f"{dataset.name}, task {name}"
        datasets.append(dataset._replace(name=title, parts=parts, task=name))
    return datasets
