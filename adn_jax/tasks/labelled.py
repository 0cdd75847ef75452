"""Users' own classification and regression tasks."""

import dataclasses
import logging
import unicodedata
import zlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adn_jax.errors import InputError
from adn_jax.randomness import Purpose, host_rng
from adn_jax.tasks.assembly import Rows, assemble, split_rows
from adn_jax.tasks.datasets import (
    MISSING,
    Dataset,
    Labelled,
    checked_rows,
    in_order,
    name_of,
    numbered,
)
from adn_jax.tasks.encoding import encoded
from adn_jax.tasks.sequence import SPLITS, Names, Tasks

log = logging.getLogger("adn_jax")

MAX_CLASSES = 1000
_REGRESSION = "for regression, set `regression=True`"

Arrays = Sequence[Sequence[ArrayLike]]  # Per task, (x, y) or (x, y, x_test, y_test).
Splits = tuple[Rows, Rows, Rows]
LabelKind = Literal["classes", "bits", "values"]
_LOSSES = {"classes": "cross_entropy", "bits": "binary_cross_entropy", "values": "squared_error"}


class NotClasses(InputError):
    """Raised when classes are expected, but the labels are values to predict."""


class Parts(NamedTuple):
    """One task's rows in the combined data, with any validation and test rows that it brought."""

    name: str
    train: Rows
    validation: Rows | None = None
    test: Rows | None = None

    @property
    def needs_split(self) -> bool:
        return self.validation is None or self.test is None

    def split(
        self, train_fraction: float, rng: np.random.RandomState, by_class: bool = False
    ) -> Splits:
        """Returns the three splits. One that the task lacks is held out from its training rows."""
        if self.validation is not None and self.test is not None:
            return self.train, self.validation, self.test
        try:
            if self.validation is None:
                return split_rows(self.train, train_fraction, rng, self.test, by_class)
            train, test, validation = split_rows(
                self.train, train_fraction, rng, self.validation, by_class
            )
            return train, validation, test
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None


@dataclasses.dataclass(frozen=True, eq=False)
class CombinedData:
    """The rows of all tasks in one array. It does not depend on the seed, so it is built once."""

    x: np.ndarray  # [row, column] values, which are not yet encoded
    tasks: list[Parts]
    outputs: int
    classes: tuple[str, ...] | None  # It is None for bits and values.
    input_shape: tuple[int, ...] | None
    kind: LabelKind
    names: Names
    groups: np.ndarray | None = None  # [row] numbers, where rows belong together
    ranks: np.ndarray | None = None  # [row] places in the data, if a task column has divided it
    is_whole: bool = False

    @property
    def needs_split(self) -> bool:
        return any(task.needs_split for task in self.tasks)

    def whole(self) -> "CombinedData":
        """Holds no row out, unless the data brings test rows of its own."""
        if any(parts.validation or parts.test for parts in self.tasks):
            return self
        tasks = [parts._replace(validation=parts.train, test=parts.train) for parts in self.tasks]
        return dataclasses.replace(self, tasks=tasks, is_whole=True)

    def shuffled(self, split_seed: int) -> "CombinedData":
        """Shuffles the training rows of the tasks that need no split, as a split would have."""
        tasks = list(self.tasks)
        for task, parts in enumerate(tasks):
            if not parts.needs_split:
                order = host_rng(split_seed, Purpose.SPLIT, task).permutation(len(parts.train.rows))
                tasks[task] = parts._replace(train=parts.train.take(order))
        return dataclasses.replace(self, tasks=tasks)

    def split_by_group(self, train_fraction: float, split_seed: int) -> "CombinedData":
        """Holds out whole groups of rows. A group is in the same split in all its tasks."""
        if self.groups is None:
            return self
        distinct, groups = np.unique(self.groups, return_inverse=True)
        split_of_group, tasks = np.full(len(distinct), -1), []
        for task, parts in enumerate(self.tasks):
            if not parts.needs_split:
                tasks.append(parts)
                continue
            of_rows = groups[parts.train.rows]
            own = host_rng(split_seed, Purpose.SPLIT, task, 1).permutation(np.unique(of_rows))
            lacking = [key for key in ("validation", "test") if getattr(parts, key) is None]
            held_out = max(len(own) - max(int(train_fraction * len(own) + 1e-9), 1), len(lacking))
            for key, share in zip(
                lacking, np.array_split(range(held_out), len(lacking)), strict=True
            ):
                wanted = len(share) - np.sum(split_of_group[own] == SPLITS.index(key))
                split_of_group[own[split_of_group[own] < 0][: max(wanted, 0)]] = SPLITS.index(key)
            split_of_group[own] = np.maximum(split_of_group[own], 0)
            rows = {
                key: parts.train.take(np.flatnonzero(split_of_group[of_rows] == SPLITS.index(key)))
                for key in ("train", *lacking)
            }
            if empty := [key for key, part in rows.items() if not len(part.rows)]:
                raise InputError(
                    f"{parts.name}: its {len(own)} group(s) of `columns.group` leave no {empty[0]} "
                    "rows; use more groups"
                )
            tasks.append(parts._replace(**rows))
        return dataclasses.replace(self, tasks=tasks)

    def assemble(self, splits: Sequence[Splits]) -> Tasks:
        """Returns tasks whose rows and targets are still values, for `encoding.encoded`."""
        tasks = assemble(
            self.x[:0],
            splits,
            outputs=self.outputs,
            loss=_LOSSES[self.kind],
            classes=self.classes,
            input_shape=self.input_shape,
            names=self.names,
            groups=self.groups,
            ranks=self.ranks,
            is_whole=self.is_whole,
        )
        return tasks.replace(x=self.x)


def labelled_tasks(
    data: Arrays,
    train_fraction: float,
    split_seed: int,
    names: Sequence[str] | None = None,
    *,
    regression: bool = False,
    multi_label: bool = False,
) -> Tasks:
    """Makes tasks from your own arrays, with one head for the classes of all tasks.

    Args:
        data: One `(x, y)` or `(x, y, x_test, y_test)` per task. The tasks may differ in their
            numbers of rows, but not of features. Labels are whole numbers, names or one-hot rows.
        train_fraction: The fraction of `(x, y)` to train on. The rest is divided equally between
            validation and test, or all goes to validation if the task has its own test rows.
        split_seed: The seed of that split.
        names: What messages call each task.
        regression: Whether the labels are any numbers to predict, and not classes.
        multi_label: Whether each column of labels is a 0 or 1 of its own, so that a row may have
            several labels.

    >>> import numpy as np
    >>> labelled_tasks([(np.eye(10), ["dog", "cat"] * 5)], 0.6, split_seed=0).classes
    ('cat', 'dog')
    """
    if regression and multi_label:
        raise InputError("`regression` and `multi_label` exclude each other; set one of them")
    kind = "values" if regression else "bits" if multi_label else "classes"
    combined = combine(_as_datasets(data, names), kind)
    if doubt := doubt_about_classes(combined):
        log.warning("warning: %s", doubt)
    return encoded(tasks_in_turn(combined, train_fraction, split_seed), None)


def tasks_in_turn(combined: CombinedData, train_fraction: float, split_seed: int) -> Tasks:
    """Returns the tasks of the combined data, each split on its own."""
    splits = [
        parts.split(train_fraction, host_rng(split_seed, Purpose.SPLIT, task))
        for task, parts in enumerate(combined.tasks)
    ]
    return combined.assemble(splits)


def _as_datasets(data: Arrays, names: Sequence[str] | None = None) -> list[Dataset]:
    """Checks a user's arrays, and returns one dataset per task."""
    if not len(data):
        raise InputError("`data` has no tasks; give it at least one (x, y)")
    names = names or [f"task {task}" for task in range(len(data))]
    datasets = []
    for arrays, name in zip(data, names, strict=True):
        if not isinstance(arrays, tuple | list) or len(arrays) not in (2, 4):
            raise InputError(f"{name} must be (x, y) or (x, y, x_test, y_test)")
        parts = {"train": checked_rows(arrays[0], arrays[1], name)}
        if len(arrays) == 4 and arrays[2] is not None:
            parts["test"] = checked_rows(arrays[2], arrays[3], f"{name} (test rows)")
        datasets.append(Dataset(name, parts))
    return datasets


def kind_of_labels(datasets: Sequence[Dataset]) -> LabelKind:
    """Takes labels for classes, unless they are several bits a row, or numbers that measure."""
    labels = [part.y for dataset in datasets for part in dataset.parts.values()]
    if any(y.dtype.kind != "f" or y.shape[1] != labels[0].shape[1] for y in labels):
        return "classes"
    y = np.concatenate(labels)
    if y.shape[1] > 1:
        are_bits = np.isin(y, (0, 1)).all()
        return "values" if not are_bits else "classes" if (y.sum(axis=1) == 1).all() else "bits"
    distinct = len(np.unique(y))
    # No class could be learned from two or three rows.
    are_too_many = distinct > MAX_CLASSES or (distinct > 20 and len(y) < 3 * distinct)
    return "values" if are_too_many or (y % 1).any() else "classes"


def combine(datasets: Sequence[Dataset], kind: LabelKind = "classes") -> CombinedData:
    """Joins datasets, one per task. The classes are those found in any of them."""
    parts = [(dataset, key, part) for dataset in datasets for key, part in dataset.parts.items()]
    names = [d.name if key == "train" else f"{d.name} ({key} rows)" for d, key, _ in parts]
    inputs = [part.x.reshape(len(part.x), -1) for _, _, part in parts]
    _check_widths(inputs, names, "features")
    if kind != "classes":
        read = _values if kind == "values" else _bits
        labels = [read(part, name) for (_, _, part), name in zip(parts, names, strict=True)]
        _check_widths(labels, names, "targets")
        classes, outputs = None, labels[0].shape[1]
    else:
        found = [_labels(dataset, part) for dataset, _, part in parts]
        classes = in_order(found)
        if len(classes) > MAX_CLASSES:
            raise NotClasses(
                f"{names[0]}: {len(classes):,} different labels are over the limit of "
                f"{MAX_CLASSES:,} classes; {_REGRESSION}"
            )
        labels = [numbered(part, classes) for part in found]
        outputs = max(2, len(classes))
    ends = np.cumsum([len(x) for x in inputs])
    rows = (Rows(np.arange(end - len(y), end), y) for end, y in zip(ends, labels, strict=True))
    shapes = {part.x.shape[1:] for _, _, part in parts}
    shape = shapes.pop() if len(shapes) == 1 else ()
    x = np.concatenate(inputs) if len(inputs) > 1 else inputs[0]
    ranks = [part.ranks for _, _, part in parts if part.ranks is not None]
    return CombinedData(
        x=x,
        tasks=[Parts(d.name, **{key: next(rows) for key in d.parts}) for d in datasets],
        outputs=outputs,
        classes=None if classes is None else tuple(classes),
        input_shape=shape if len(shape) > 1 else None,
        kind=kind,
        names=_names(datasets),
        groups=_groups([part for _, _, part in parts]),
        ranks=np.concatenate(ranks) if len(ranks) == len(parts) else None,
    )


def _groups(parts: Sequence[Labelled]) -> np.ndarray | None:
    """Numbers the groups by their names alone, so that they are the same in any file and run."""
    if parts[0].groups is None:
        return None

    def numbers(part: Labelled) -> np.ndarray:
        if part.groups is None:
            return np.zeros(len(part.x), np.uint32)
        distinct, places = np.unique(part.groups, return_inverse=True)
        hashes = [zlib.crc32(name_of(group).encode()) or 1 for group in distinct]
        return np.array(hashes, np.uint32)[places]

    return np.concatenate(list(map(numbers, parts)))


def _names(datasets: Sequence[Dataset]) -> Names:
    named = next((dataset for dataset in datasets if dataset.names.targets), datasets[0])
    tasks = tuple(dataset.task for dataset in datasets)
    # Several files may each have a task of one name, which then names none of them.
    are_named = all(tasks) and len(set(tasks)) == len(tasks)
    inputs = [own.parts["train"].x for own in datasets if own.parts["train"].x.dtype.kind == "f"]
    holes = [np.flatnonzero(np.isnan(x.reshape(len(x), -1)).any(axis=0)) for x in inputs]
    flagged = tuple(sorted({int(column) for columns in holes for column in columns}))
    return named.names._replace(tasks=tasks if are_named else (), flagged=flagged)


def doubt_about_classes(combined: CombinedData) -> str | None:
    """Returns a warning if the labels do not look like classes, and otherwise None."""
    if combined.classes is None:
        return None
    name, classes, rows = combined.tasks[0].name, len(combined.classes), len(combined.x)
    if classes == 1:
        return f"{name}: every label is {combined.classes[0]}, so there is nothing to learn"
    if classes > 20 and rows < 10 * classes:
        return f"{name}: {rows:,} rows have {classes} different labels, each a class; {_REGRESSION}"
    if missing := [label for label in combined.classes if label in MISSING]:
        return f"{name}: '{missing[0]}' is read as a class; if it means no label, remove its rows"
    spellings: dict[str, str] = {}
    for label in combined.classes:
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).lower().strip("."), label)
        if first != label and len(label) > 1:  # Single letters may well differ by case.
            return (
                f"{name}: '{first}' and '{label}' are two classes; if they are one, spell it alike"
            )
    return None


def _check_widths(arrays: list[np.ndarray], names: list[str], kind: str) -> None:
    for array, name in zip(arrays, names, strict=True):
        if array.shape[1] != arrays[0].shape[1]:
            raise InputError(
                f"{name} has {array.shape[1]} {kind}, but {names[0]} has {arrays[0].shape[1]}; "
                "give all tasks the same width"
            )


def _values(part: Labelled, name: str) -> np.ndarray:
    """Returns the targets of a regression."""
    if part.y.dtype.kind == "U":
        raise InputError(
            f"{name}: regression needs numbers, but the labels are names such as "
            f"'{part.y[0, 0]:.40}'; choose other labels, or change `regression`"
        )
    return part.y


def _bits(part: Labelled, name: str) -> np.ndarray:
    """Returns labels that are each 0 or 1 as integers."""
    is_bit = (part.y == 0) | (part.y == 1)
    if not is_bit.all():
        row, column = np.argwhere(~is_bit)[0]
        label = name_of(part.y.item(row, column))
        raise InputError(
            f"{name}, {part.place(row)}: label '{label:.40}' is not 0 or 1; "
            "give each label a column of 0 and 1, or change `multi_label`"
        )
    return part.y.astype(np.int32)


def _labels(dataset: Dataset, part: Labelled) -> np.ndarray:
    """Returns one whole number or name per row, and decodes one-hot rows."""
    y = part.y
    if y.shape[1] > 1:
        one_hot = ((y == 1).sum(axis=1) == 1) & ((y == 0) | (y == 1)).all(axis=1)
        if not one_hot.all():
            raise NotClasses(
                f"{dataset.name}, {part.place(int(one_hot.argmin()))}: {y.shape[1]} labels that "
                f"are not one-hot; for several labels a row, set `multi_label=True`; "
                f"{_REGRESSION}"
            )
        return np.array(dataset.names.targets or range(y.shape[1]))[y.argmax(axis=1)]
    if y.dtype.kind == "f" and (y % 1).any():
        row = int(np.flatnonzero(y % 1)[0])
        raise NotClasses(
            f"{dataset.name}, {part.place(row)}: label {y[row, 0]:.9g} is not a class; "
            f"use whole numbers or names or, {_REGRESSION}"
        )
    return y[:, 0]
