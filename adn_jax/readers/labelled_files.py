"""Reads labelled rows from files, data frames and arrays, with the same columns for all."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.cells import spelt_like
from adn_jax.readers.files import in_one_warning
from adn_jax.readers.folders import read_folder
from adn_jax.readers.idx import is_idx, read_images
from adn_jax.readers.labelled_tables import (
    LabelledTable,
    chosen_columns,
    labelled_table,
    with_values,
)
from adn_jax.readers.npz import read_npy, read_npz
from adn_jax.readers.table_files import opened_table
from adn_jax.readers.tables import table_of_frame
from adn_jax.tasks.datasets import Columns, Dataset, Labelled, checked_rows, is_frame, name_of
from adn_jax.tasks.sequence import NO_NAMES, Names

MAX_BYTES = 256 * 2**20
# A source's name, and its parts by `train`, `validation` and `test`.
Source = tuple[str, dict[str, Labelled | LabelledTable]]
Known = tuple[Names, int]  # A trained net's columns, and their number.


def has_columns(paths: Sequence[Path], columns: Columns) -> bool:
    """Tells whether any file has columns or arrays that a user can name."""
    return not _are_idx_files(paths) and not all(
        path.is_dir() or _is_half_of_a_pair(path, columns) for path in paths
    )


def _are_idx_files(paths: Sequence[Path]) -> bool:
    return not paths[0].is_dir() and is_idx(paths[0])


def _is_half_of_a_pair(path: Path, columns: Columns) -> bool:
    return path.suffix.lower() == ".npy" and not columns.labels


def sources_in(paths: Sequence[Path], columns: Columns) -> Iterator[Source]:
    """Reads each table, `.npz` file, pair of `.npy` files, set of IDX files and folder."""
    for path in paths:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe, but training reads its data again; save it first")
    if _are_idx_files(paths):
        yield str(paths[0]), {**read_images(paths)}
        return
    for path in (rest := iter(paths)):
        if path.is_dir():
            yield str(path), {**read_folder(path)}
        elif path.suffix.lower() == ".npz":
            yield str(path), {**read_npz(path, columns)}
        elif _is_half_of_a_pair(path, columns):
            yield str(path), {"train": _pair_of_arrays(path, next(rest, None))}
        else:
            with opened_table(path, columns.names, MAX_BYTES) as table:
                yield str(path), {"train": labelled_table(table, columns)}


def _pair_of_arrays(inputs: Path, labels: Path | None) -> Labelled:
    if labels is None or labels.suffix.lower() != ".npy":
        raise InputError(
            f"{inputs} has no labels; list an .npy file of them after it, or set `columns.labels` "
            "to the position of a column"
        )
    x, y = np.array(read_npy(inputs)), np.array(read_npy(labels))
    return checked_rows(x, y, f"{inputs} with {labels}", may_have_holes=True)


def refuse_test_files(paths: Sequence[Path]) -> None:
    """Refuses to make a further task of a file whose name says that it holds test rows."""
    words = [
        set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.name).lower()))
        for path in paths
    ]
    held_out = {"test", "testing", "val", "valid", "validation"}
    tests = [path.name for path, own in zip(paths, words, strict=True) if own & held_out]
    if tests and len(tests) < len(paths) and not _are_idx_files(paths):
        raise InputError(
            f"{listed(tests)} would be trained on as a further task; list it in `test_paths` to "
            "test on it, or rename it"
        )


def own_sources(data: Sequence[Any], columns: Columns) -> Iterator[Source]:
    """Takes each of a user's data frames, `(x, y)` and `(x, y, x_test, y_test)`."""

    def part(name: str, x: Any, y: Any) -> Labelled | LabelledTable:
        if not is_frame(x):
            return checked_rows(x, y, name, may_have_holes=True)
        labels = checked_rows(np.zeros(len(x)), y, name).y
        return labelled_table(table_of_frame(name, x), columns, labels)

    if not len(data):
        raise InputError("`data` has no tasks; give it at least one (x, y)")
    for task, item in enumerate(data):
        name = f"task {task}"
        if is_frame(item):
            yield name, {"train": labelled_table(table_of_frame(name, item), columns)}
        elif not isinstance(item, tuple | list) or len(item) not in (2, 4):
            raise InputError(f"{name} must be a data frame, (x, y) or (x, y, x_test, y_test)")
        elif len(item) == 2 or item[2] is None:
            yield name, {"train": part(name, *item[:2])}
        else:
            yield (
                name,
                {"train": part(name, *item[:2]), "test": part(f"{name} (test rows)", *item[2:])},
            )


def with_test_rows(sources: Sequence[Source], tests: Sequence[Source]) -> list[Source]:
    """Gives each source the rows of one test file."""
    has_parts = any(len(parts) > 1 for _, parts in (*sources, *tests))
    if tests and (len(tests) != len(sources) or has_parts):
        raise InputError(
            f"{len(sources)} file(s) of training rows have {len(tests)} of test rows; give one for "
            "each in `test_paths`, and none to a file that brings its own"
        )
    pairs = itertools.zip_longest(sources, tests)
    return [
        (name, parts | {"test": test[1]["train"]} if test else parts)
        for (name, parts), test in pairs
    ]


def datasets_of(
    sources: Sequence[Source], known: Known | None, warn: Callable[[str | None], None]
) -> list[Dataset]:
    """Reads all sources' features alike: as a net knows them, or as their training rows are."""
    tables = [own for _, parts in sources if isinstance(own := parts["train"], LabelledTable)]
    if known is None:
        names = chosen_columns(tables) if tables else NO_NAMES
        known = names, len(names.categories)
    names, width = known
    datasets = []
    for name, parts in sources:
        rows, targets = {}, ()
        for key, part in parts.items():
            if isinstance(part, LabelledTable):
                own_width = width or len(set(part.present) - set(part.ignored))
                rows[key], targets = with_values(part, names, own_width), targets or part.targets
                if key == "test":
                    rows[key] = _spelt_like(rows["train"], rows[key], part.table.notes)
                warn(in_one_warning(part.table.name, part.table.notes))
            elif any(names.categories):
                raise InputError(
                    f"{name} holds numbers alone, but the other rows have categories; "
                    "give it as a table too"
                )
            else:
                rows[key] = part
        datasets.append(Dataset(name, rows, names._replace(targets=targets)))
    return datasets


def _spelt_like(train: Labelled, test: Labelled, notes: list[str]) -> Labelled:
    """Gives test labels the spelling of the training rows."""
    if "U" not in (train.y.dtype.kind, test.y.dtype.kind) or test.y.shape[1] > 1:
        return test
    distinct, places = np.unique(test.y, return_inverse=True)
    found = list(map(name_of, distinct))
    meant = spelt_like(list(map(name_of, np.unique(train.y))), found)
    if renamed := [f"{a} as {b}" for a, b in zip(found, meant, strict=True) if a != b]:
        notes.append(f"its labels are read as in training: {listed(renamed)}")
    return test._replace(y=np.array(meant)[places].reshape(test.y.shape))
