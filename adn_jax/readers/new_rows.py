"""Reads the rows that a trained net is to predict on, a block at a time, with or without labels."""

import itertools
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.boolean_files import has_columns, read_function
from adn_jax.readers.cells import label_name, label_number
from adn_jax.readers.files import text_blocks, warn
from adn_jax.readers.idx import files_in, is_idx, read_idx
from adn_jax.readers.labelled_tables import Columns, all_rows, decimal_mark
from adn_jax.readers.logic_files import is_pla
from adn_jax.readers.npz import array_names, opened_npz
from adn_jax.readers.tables import Table, table_of
from adn_jax.tasks.datasets import checked_labels, checked_rows, name_of

_BLOCK_VALUES = 2**22


class Wanted(NamedTuple):
    """What a net expects of a file.

    Attributes:
        width: the number of features.
        features: their names, if its training data had any.
        columns: the label and task columns that the file may have too.
        needs_task_column: whether it is an error if the task column is missing.
        keep: further columns, whose cells are passed on as they are.
        classes, tasks: the names that the net has for them, if any.
    """

    width: int
    features: tuple[str, ...]
    columns: Columns
    needs_task_column: bool = False
    keep: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()


class NewRows(NamedTuple):
    """Some consecutive rows. Tasks and labels are text, and None if the file has no such column."""

    x: np.ndarray
    tasks: np.ndarray | None = None
    labels: np.ndarray | None = None
    kept: tuple[tuple[str, np.ndarray], ...] = ()


def read_new_rows(path: Path, wanted: Wanted) -> Iterator[NewRows]:
    """Reads a table, an `.npz` file, IDX images or a truth table."""
    if path.suffix.lower() == ".npz":
        return _from_arrays(path, wanted)
    is_images = path.is_dir() or is_idx(path)
    if not is_images and has_columns(path) and not _is_pla(path):
        return _from_table(path, wanted)
    if wanted.keep or wanted.needs_task_column:
        raise InputError(f"{path} has no columns to keep or to take the task from")
    return _from_images(path) if is_images else _from_function(path, wanted)


def _is_pla(path: Path) -> bool:
    # A large table is no PLA, and must not be read whole to find that out.
    return path.stat().st_size < 2**20 and is_pla(path)


def _from_images(path: Path) -> Iterator[NewRows]:
    """Reads a file of images, or a folder's test images with their labels."""
    images, labels = files_in(path)[2:] if path.is_dir() else (path, None)
    x, names = read_idx(images), labels and _as_names(read_idx(labels))
    for block in _blocks(len(x), x[0].size):
        yield NewRows(x[block], labels=None if names is None else names[block])


def _from_function(path: Path, wanted: Wanted) -> Iterator[NewRows]:
    function = read_function(path)
    names = [name.lower() for name in function.input_names or ()]
    if wanted.features and sorted(names) == sorted(wanted.features):
        yield NewRows(function.x[:, [names.index(name) for name in wanted.features]])
        return
    if wanted.features and names:
        warn(path, [f"its inputs {listed(names)} are taken for {listed(wanted.features)}"])
    yield NewRows(function.x)


def _from_arrays(path: Path, wanted: Wanted) -> Iterator[NewRows]:
    """Reads the array `x`. A file that has only parts, such as `x_train`, gives its test part."""
    roles = array_names(wanted.columns._replace(labels=wanted.columns.labels[:1]))
    with opened_npz(path) as file:
        stored = {key.lower(): key for key in file.files}
        parts = ["train", "test"] if "x" in stored else ["test", "train"]
        found = [
            [next((stored[name] for name in role if name in stored), None) for role in roles[part]]
            for part in parts
        ]
        x, labels, *task = next((keys for keys in found if keys[0]), [None] * 2)
        task = task[0] if task else None
        missing = [name for name in wanted.keep if name not in file.files]
        missing += ["x"] * (x is None)
        missing += [wanted.columns.task] * (wanted.needs_task_column and task is None)
        if missing or x is None:
            raise InputError(f"{path} holds {listed(file.files)}, but no {missing[0]}; add it")
        if unused := [key for key in file.files if key not in (x, labels, task, *wanted.keep)]:
            warn(path, [f"array {listed(unused)} is not used; the rows are those of {x}"])
        texts = {key: _as_names(file[key]) for key in (labels, task, *wanted.keep) if key}
        start = 0
        for rows in _array_blocks(path, x):
            block = slice(start, start := start + len(rows))
            own = {key: values[block] for key, values in texts.items() if values is not None}
            rows = checked_rows(rows, np.zeros(len(rows)), f"{path}, from row {block.start}").x
            kept = tuple((key, own[key]) for key in wanted.keep)
            yield NewRows(rows, own.get(task or ""), own.get(labels or ""), kept)
        for key, values in texts.items():
            if values is not None and len(values) != start:
                raise InputError(f"{path}: {key} has {len(values)} rows, but {x} has {start}")


def _array_blocks(path: Path, key: str) -> Iterator[np.ndarray]:
    """Yields an array's rows without loading it whole, if it is stored row by row."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
        is_small_header = np.lib.format.read_magic(member) == (1, 0)
        if is_small_header:
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(member)
            if shape and not by_column and dtype.kind in "biuf":
                width = math.prod(shape[1:])
                for block in _blocks(shape[0], width):
                    data = member.read((block.stop - block.start) * width * dtype.itemsize)
                    yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])
                return
        member.seek(0)
        yield np.atleast_1d(np.lib.format.read_array(member, allow_pickle=False))


def _blocks(rows: int, width: int) -> Iterator[slice]:
    size = max(_BLOCK_VALUES // max(width, 1), 1)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def _as_names(values: np.ndarray) -> np.ndarray | None:
    """Returns one text for each row, or None if the rows have several values each."""
    if values.size != len(values):
        return None
    distinct, places = np.unique(checked_labels(values.ravel(), "the file"), return_inverse=True)
    return np.array([name_of(value) for value in distinct])[places]


def _from_table(path: Path, wanted: Wanted) -> Iterator[NewRows]:
    blocks = text_blocks(path)
    first = next(blocks, "")
    is_one_column = wanted.width == 1 and not re.search(r"\S[\t;|, ]+\S", first[: 2**16])
    if is_one_column:  # The table reader needs two columns, so a second one is added.
        first, blocks = _with_zeros(first), map(_with_zeros, blocks)
    names = {*wanted.features, *wanted.columns.names}
    table = table_of(path, first, names)
    features, labels, task, kept = _roles(table, wanted, is_one_column)
    others = [column for column in range(len(table.names)) if column not in features]
    mark = decimal_mark(table, features)
    # The reader lists the features in the order of the file.
    order = np.argsort(np.argsort(features))
    for text in itertools.chain([None], blocks):
        table = table if text is None else table.followed_by(text)
        _, cells, x = all_rows(table, sorted(features), others, mark)
        column = dict(zip(others, cells.T, strict=True))
        yield NewRows(
            x[:, order],
            None if task is None else _cell_names(column[task], mark, wanted.tasks),
            _cell_names(column[labels[0]], mark, wanted.classes) if len(labels) == 1 else None,
            tuple((table.names[place], column[place]) for place in kept),
        )
    warn(path, table.notes)


def _with_zeros(text: str) -> str:
    return re.sub(r"(?m)(\S)[ \t]*$", r"\1\t0", text)


def _roles(
    table: Table, wanted: Wanted, is_one_column: bool
) -> tuple[list[int], list[int], int | None, list[int]]:
    """Returns the columns of the features in the net's order, the labels, the task and the rest."""
    present = [place for place, name in enumerate(table.names) if name][
        : 1 if is_one_column else None
    ]
    by_name = {table.names[place].lower(): place for place in present if table.has_header}
    kept = [table.position(key, "`keep`") for key in wanted.keep]
    label_keys, task_key = wanted.columns.labels or ("label",), wanted.columns.task
    spare = len(present) - len(kept) - wanted.width

    def find(keys: Sequence[str], room: int) -> list[int]:
        """Finds columns by name, or by their positions in training if the file has room."""
        if named := [by_name[key.lower()] for key in keys if key.lower() in by_name]:
            return named
        are_positions = all(key.removeprefix("-").isdecimal() for key in keys)
        if are_positions and room >= len(keys) and not (by_name and wanted.features):
            return [table.position(key, "the column") for key in keys]
        return []

    task = None
    if task_key and wanted.needs_task_column:
        task = table.position(task_key, "`task_of_rows`")
    elif task_key:
        task = next(iter(find([task_key], spare)), None)
    labels = [place for place in find(label_keys, spare - (task is not None)) if place != task]
    rest = [place for place in present if place not in (*labels, task, *kept)]
    if by_name and wanted.features:
        if missing := [name for name in wanted.features if name not in by_name]:
            raise InputError(f"{table.path} lacks the column {listed(missing)}; add it")
        features = [by_name[name] for name in wanted.features]
        if extra := [table.names[place] for place in rest if place not in features]:
            raise InputError(
                f"{table.path} has the column {listed(extra)}, which the net did not train on; "
                "remove it, or copy it to the output with `keep`"
            )
        if taken := [table.names[place] for place in (*kept, task) if place in features]:
            raise InputError(f"{table.path}: {listed(taken)} is a feature; choose another column")
        return features, labels, task, kept
    if len(rest) != wanted.width:
        raise InputError(
            f"{table.path} has {len(rest)} columns of features, but the net takes {wanted.width}; "
            "give it the columns that it trained on, and name any others with `keep`"
        )
    if wanted.features:
        table.notes.append(f"it has no header, so its columns are {listed(wanted.features)}")
    return rest, labels, task, kept


def _cell_names(cells: np.ndarray, mark: str, known: Sequence[str]) -> np.ndarray:
    """Spells each cell as the names of classes and tasks are spelt, such as 3 for 3.0.

    Where training read a column as names, 01 or 3.0 is itself a `known` name, and stays.
    """
    names = set(known)

    def name(cell: str) -> str:
        value = label_number(cell, mark)
        is_name = math.isnan(value) or label_name(cell) in names
        return label_name(cell) if is_name else name_of(value)

    distinct, places = np.unique(cells, return_inverse=True)
    return np.array([name(cell) for cell in distinct], object)[places]
