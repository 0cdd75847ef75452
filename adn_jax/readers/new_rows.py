"""Reads the rows that a trained net is to predict on, a block at a time, with or without labels."""

import contextlib
import math
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers import pictures
from adn_jax.readers.boolean_files import has_columns, read_function
from adn_jax.readers.cells import Cells, spelt_like
from adn_jax.readers.columns import feature_places, values_of
from adn_jax.readers.files import warn
from adn_jax.readers.folders import has_pictures, read_test_images
from adn_jax.readers.idx import is_idx, read_idx
from adn_jax.readers.logic_files import is_pla
from adn_jax.readers.npz import array_names, opened_npz, read_npy
from adn_jax.readers.table_files import opened_table
from adn_jax.readers.tables import BLOCK_CELLS, Table, table_of_frame
from adn_jax.tasks.datasets import Columns, checked_labels, checked_rows, is_frame, name_of
from adn_jax.tasks.sequence import Names

if TYPE_CHECKING:
    import pandas as pd


class Wanted(NamedTuple):
    """What a net expects of a file.

    Attributes:
        width: the number of columns that it reads.
        names: its names for them, for their categories and for its tasks.
        columns: the label and task columns that the file may have too.
        needs_task_column: whether it is an error if the task column is missing.
        keep: further columns, whose cells are passed on as they are.
        classes: its names for them, if any.
        cells_per_row: how many numbers it makes of a row, which bounds the rows of a block.
        shape: that of its rows, if they have several axes.
    """

    width: int
    names: Names
    columns: Columns = Columns()
    needs_task_column: bool = False
    keep: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    cells_per_row: int = 1
    shape: tuple[int, ...] | None = None

    def block_rows(self, columns: int) -> int:
        return max(BLOCK_CELLS // max(columns, self.cells_per_row, 1), 1)


class NewRows(NamedTuple):
    """Some consecutive rows of values. Tasks and labels are text, or None if the file has none."""

    x: np.ndarray
    tasks: np.ndarray | None = None
    labels: np.ndarray | None = None
    kept: tuple[tuple[str, np.ndarray], ...] = ()


def values_of_rows(rows: Any, wanted: Wanted, name: str = "rows") -> np.ndarray:
    """Returns the values of a data frame, whose columns go by name, or of an array."""
    if not is_frame(rows) and not any(wanted.names.categories):
        x = checked_rows(rows, np.zeros(np.shape(rows)[:1]), name, may_have_holes=True).x
        if x[0].size != wanted.width:
            raise InputError(
                f"the net takes rows of {wanted.width} features, without labels, but these have "
                f"shape {x.shape}"
            )
        return x.reshape(len(x), -1)
    import pandas as pd

    table = table_of_frame(name, pd.DataFrame(rows), has_header=is_frame(rows))
    # Whatever else a data frame has is not in the way.
    present = [] if is_frame(rows) and wanted.names.features else list(range(len(table.names)))
    places = feature_places(table._replace(notes=[]), present, wanted.names, wanted.width)
    values = values_of(table, table.whole(()), places, wanted.names)
    warn(name, table.notes)
    return values


def read_new_rows(path: Path, wanted: Wanted) -> Iterator[NewRows]:
    """Reads a table, NumPy's arrays, images or a truth table."""
    with _as_a_file(path) as file:
        ending = file.suffix.lower()
        is_images = (
            file.is_dir()
            or is_idx(file)
            or (ending == ".npy" and read_npy(file, sys.maxsize).ndim > 2)
        )
        if ending == ".npz":
            yield from _from_arrays(file, wanted)
        elif file.is_dir() and has_pictures(file) and not (wanted.keep or wanted.needs_task_column):
            yield from _from_pictures(file, wanted)
        elif not is_images and has_columns(file) and not is_pla(file):
            names = {*wanted.names.features, *wanted.columns.names}
            with opened_table(file, names, sys.maxsize) as table:
                yield from _from_table(table._replace(name=str(path)), wanted)
        elif wanted.keep or wanted.needs_task_column:
            raise InputError(f"{path} has no columns to keep or to take the task from")
        else:
            blocks = _from_images(file, wanted) if is_images else _from_function(file, wanted)
            yield from (own._replace(x=values_of_rows(own.x, wanted)) for own in blocks)


@contextlib.contextmanager
def _as_a_file(path: Path) -> Iterator[Path]:
    """Copies a pipe into a temporary file, since finding a table's layout takes several passes."""
    if path.is_file() or path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="adn-jax-") as folder:
        copy = Path(folder, path.name)
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


def _from_images(path: Path, wanted: Wanted) -> Iterator[NewRows]:
    """Reads a file of images, or a folder's test images with their labels."""
    if path.is_dir():
        test = read_test_images(path)
        x, names = test.x, _as_names(test.y[:, 0])
    else:
        x, names = read_idx(path) if is_idx(path) else read_npy(path, sys.maxsize), None
    for block in _blocks(len(x), wanted.block_rows(x[0].size)):
        yield NewRows(x[block], labels=None if names is None else names[block])


def _from_pictures(folder: Path, wanted: Wanted) -> Iterator[NewRows]:
    """Reads a folder's images, or those of its test split. Any folders of classes give labels."""
    home = pictures.splits_in(folder).get("test", folder)
    files = pictures.files_in(home)
    labels = pictures.classes_of(home, files)
    for block in _blocks(len(files), wanted.block_rows(wanted.width)):
        x = pictures.read_pictures(files[block])
        x = x.repeat(3, axis=-1) if 3 * x[0].size == wanted.width and x.shape[-1] == 1 else x
        if wanted.shape not in (None, x.shape[1:]):
            raise InputError(
                f"{files[block][0]} has the shape {x.shape[1:]}, but the net takes {wanted.shape}; "
                "make it like the training images"
            )
        names = np.array([path.relative_to(folder).as_posix() for path in files[block]])
        yield NewRows(values_of_rows(x, wanted), labels=labels[block], kept=(("file", names),))


def _from_function(path: Path, wanted: Wanted) -> Iterator[NewRows]:
    function = read_function(path)
    names = [name.lower() for name in function.input_names or ()]
    features = wanted.names.features
    if features and sorted(names) == sorted(features):
        yield NewRows(function.x[:, [names.index(name) for name in features]])
        return
    if features and names:
        warn(path, [f"its inputs {listed(names)} are taken for {listed(features)}"])
    yield NewRows(function.x)


def _from_arrays(path: Path, wanted: Wanted) -> Iterator[NewRows]:
    """Reads the array `x`. A file that has only parts, such as `x_train`, gives its test part."""
    roles = array_names(wanted.columns._replace(labels=wanted.columns.labels[:1]))
    with opened_npz(path) as file:
        stored = {key.lower(): key for key in file.files}
        parts = ["train", "test"] if "x" in stored else ["test", "train"]
        found = [
            [
                next((stored[name] for name in role if name in stored), None)
                for role in roles[part].values()
            ]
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
        texts = {key: _as_names(file[key]) for key in (labels, task) if key}
        texts |= {key: file[key].ravel() for key in wanted.keep}
        start = 0
        for rows in _array_blocks(path, x, wanted):
            block = slice(start, start := start + len(rows))
            own = {key: values[block] for key, values in texts.items() if values is not None}
            rows = values_of_rows(rows, wanted, f"{path}, from row {block.start}")
            kept = tuple((key, own[key]) for key in wanted.keep)
            yield NewRows(rows, own.get(task or ""), own.get(labels or ""), kept)
        for key, values in texts.items():
            if values is not None and len(values) != start:
                raise InputError(f"{path}: {key} has {len(values)} rows, but {x} has {start}")


def _array_blocks(path: Path, key: str, wanted: Wanted) -> Iterator[np.ndarray]:
    """Yields an array's rows without loading it whole, if it is stored row by row."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
        is_small_header = np.lib.format.read_magic(member) == (1, 0)
        if is_small_header:
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(member)
            if shape and not by_column and dtype.kind in "biuf":
                width = math.prod(shape[1:])
                for block in _blocks(shape[0], wanted.block_rows(width)):
                    data = member.read((block.stop - block.start) * width * dtype.itemsize)
                    yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])
                return
        member.seek(0)
        yield np.atleast_1d(np.lib.format.read_array(member, allow_pickle=False))


def _blocks(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def _as_names(values: np.ndarray) -> np.ndarray | None:
    """Returns one text for each row, or None if the rows have several values each."""
    if values.size != len(values):
        return None
    distinct, places = np.unique(checked_labels(values.ravel(), "the file"), return_inverse=True)
    return np.array([name_of(value) for value in distinct])[places]


def _from_table(table: Table, wanted: Wanted) -> Iterator[NewRows]:
    features, labels, task, kept = _roles(table, wanted)
    as_text = [*labels, *task, *kept]
    for block in table.blocks(as_text, wanted.block_rows(len(table.names))):
        yield NewRows(
            values_of(table, block, features, wanted.names),
            _cell_names(table, block, task, wanted.names.tasks),
            _cell_names(table, block, labels, wanted.classes),
            tuple((table.names[place], block[place].to_numpy(object)) for place in kept),
        )
    warn(table.name, table.notes)


def _roles(table: Table, wanted: Wanted) -> tuple[list[int], list[int], list[int], list[int]]:
    """Returns the columns of the features in the net's order, the labels, the task and the rest."""
    present = [place for place, name in enumerate(table.names) if name]
    by_name = {table.names[place].lower(): place for place in present if table.has_header}
    kept = [table.position(key, "`keep`") for key in wanted.keep]
    goes_by_name = bool(by_name and wanted.names.features)
    # A file that goes by position has room for labels once it has all the columns of training.
    spare = len(present) - wanted.width
    skipped = len(wanted.names.skipped)
    spare -= skipped if skipped and spare >= skipped else len(kept)

    def find(keys: Sequence[str], room: int) -> list[int]:
        """Finds columns by name, or by their positions in training if the file has room."""
        if named := [by_name[key.lower()] for key in keys if key.lower() in by_name]:
            return named
        are_positions = all(key.removeprefix("-").isdecimal() for key in keys)
        if are_positions and room >= len(keys) and not goes_by_name:
            return [table.position(key, "the column") for key in keys]
        return []

    task_keys = [wanted.columns.task] if wanted.columns.task else []
    if wanted.needs_task_column:
        task = [table.position(key, "`task_of_rows`") for key in task_keys]
    else:
        task = find(task_keys, spare)
    labels = [
        at for at in find(wanted.columns.labels or ("label",), spare - len(task)) if at not in task
    ]
    rest = [place for place in present if place not in (*labels, *task)]
    if goes_by_name or len(rest) not in (wanted.width, wanted.width + skipped):
        rest = [place for place in rest if place not in kept]
    features = feature_places(table, rest, wanted.names, wanted.width)
    if taken := [table.names[place] for place in task if place in features]:
        raise InputError(f"{table.name}: {listed(taken)} is a feature; choose another column")
    return features, labels, task, kept


def _cell_names(
    table: Table, block: "pd.DataFrame", columns: list[int], known: Sequence[str]
) -> np.ndarray | None:
    """Spells the cells of one column as classes and tasks are spelt, such as 3 for 3.0.

    Where training read a column as names, 01 or 3.0 is itself a `known` name, and stays.
    """
    if len(columns) != 1:
        return None
    codes, texts, numbers = Cells.of(block[columns[0]], table.mark)  # pyright: ignore[reportArgumentType]
    is_name = np.isnan(numbers) | np.isin(texts, known)
    return np.where(is_name, spelt_like(known, texts), list(map(name_of, numbers)))[codes]
