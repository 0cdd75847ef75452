"""Labelled rows as a user gives them, checked but not yet numbered or split."""

import re
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adn_jax.errors import InputError
from adn_jax.tasks.sequence import NO_NAMES, Names

LARGEST = 1e150  # The square of a larger number would overflow as it is scaled.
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


class Columns(NamedTuple):
    """The columns that are no features, by name or position. The default label is `label`."""

    labels: tuple[str, ...] = ()
    task: str | None = None
    group: str | None = None
    ignored: tuple[str, ...] = ()

    @property
    def names(self) -> set[str]:
        """The names, in lower case, that the table's header should have."""
        keys = [*(self.labels or ["label"]), self.task, self.group, *self.ignored]
        return {key.lower() for key in keys if key and not key.removeprefix("-").isdecimal()}


class Labelled(NamedTuple):
    """Some rows with their labels. `checked_rows` builds them from a user's arrays."""

    x: np.ndarray  # [row, ...] numbers of any type, with NaN for a hole
    y: np.ndarray  # [row, column] numbers or names
    tasks: np.ndarray | None = None  # [row] numbers or names, where the rows mix several tasks
    lines: np.ndarray | None = None  # [row] line numbers, if from a text file
    groups: np.ndarray | None = None  # [row] numbers or names, where rows belong together
    ranks: np.ndarray | None = None  # [row] places in the data, once a task column has divided it

    def place(self, row: int) -> str:
        """Says where a user can find the row, for a message."""
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled._make(None if own is None else own[rows] for own in self)  # pyright: ignore[reportArgumentType]


class Dataset(NamedTuple):
    """The content of one file, or one task's arrays."""

    name: str
    parts: dict[str, Labelled]  # It has "train", and may have "validation" and "test".
    names: Names = NO_NAMES  # These are those of its columns.
    task: str = ""  # It is the value of the task column that these rows have.


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # It is slow to import, and its users have imported it.
    return pandas is not None and isinstance(value, pandas.DataFrame)


def checked_rows(x: ArrayLike, y: ArrayLike, name: str, may_have_holes: bool = False) -> Labelled:
    """Checks that the inputs are finite and have a label each. Errors begin with `name`.

    With `may_have_holes`, flat rows may have NaN.
    """
    try:
        x, y = np.asarray(x), np.asarray(y)
    except ValueError:
        raise InputError(f"{name}: the rows differ in length; give all the same width") from None
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name}: x holds {x.dtype}; give it numbers")
    if not (x.ndim and x.size and y.ndim and y.size) or len(x) != len(y):
        raise InputError(f"{name}: x has shape {x.shape} and y {y.shape}; give one label per row")
    y = checked_labels(y, name).reshape(len(y), -1)
    _check_finite(x.reshape(len(x), -1), name, "feature", may_have_holes and x.ndim <= 2)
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


def _check_finite(values: np.ndarray, name: str, kind: str, may_have_holes: bool = False) -> None:
    if values.dtype.kind != "f":
        return
    is_bad = np.abs(values) > min(LARGEST, float(np.finfo(values.dtype).max))
    if (is_bad := is_bad if may_have_holes else is_bad | np.isnan(values)).any():
        row, column = np.argwhere(is_bad)[0]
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


def _in_order_of_tasks(columns: list[np.ndarray]) -> list[str]:
    """Returns the tasks' names as the rows have them, if each is one block, and else by size."""
    first = columns[0]
    blocks = first[np.append(True, first[1:] != first[:-1])]
    names = in_order(columns)
    if len(blocks) == len(names) == len(np.unique(blocks)):
        return list(map(name_of, blocks))
    if all(column.dtype.kind == "f" for column in columns):
        return names

    def natural(name: str) -> list[int | str]:
        parts = re.split(r"(\d+)", name.lower())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    return sorted(names, key=natural)


def numbered(labels: np.ndarray, names: list[str]) -> np.ndarray:
    """Returns each label's position in `names`."""
    positions = {name: position for position, name in enumerate(names)}
    distinct = np.unique(labels)
    numbers = np.array([positions[name_of(label)] for label in distinct], np.int32)
    return numbers[np.searchsorted(distinct, labels)]


def by_task(dataset: Dataset, rows_before: int = 0) -> list[Dataset]:
    """Splits a dataset by the values of its task column. Without one, it is a single task."""
    columns = {key: part.tasks for key, part in dataset.parts.items() if part.tasks is not None}
    if not columns:
        return [dataset]
    names = _in_order_of_tasks(list(columns.values()))
    if len(names) > 1000:
        raise InputError(
            f"{dataset.name}: `columns.task` has {len(names):,} different values, over the "
            "limit of 1,000 tasks; choose another column"
        )
    numbers = {key: numbered(column, names) for key, column in columns.items()}
    ranked = {
        key: part._replace(ranks=rows_before + np.arange(len(part.x)))
        for key, part in dataset.parts.items()
    }
    datasets = []
    for task, name in enumerate(names):
        parts = {key: part.take(numbers[key] == task) for key, part in ranked.items()}
        for key, part in parts.items():
            if not len(part.x):
                raise InputError(f"{dataset.name}: task {name} has no {key} rows; add some")
        title = f"{dataset.name}, task {name}"
        datasets.append(dataset._replace(name=title, parts=parts, task=name))
    return datasets
