"""Users' own classification tasks, from CSV and `.npz` files."""

import array
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adn_jax.errors import InputError
from adn_jax.tasks.files import check_size
from adn_jax.tasks.labelled import Labelled, checked_rows
from adn_jax.tasks.tables import NumberReader, read_table

MAX_CSV_BYTES = 256 * 2**20
MAX_ARRAY_BYTES = 2 * 2**30
_ARRAY_NAMES = (("x", "x_train"), ("y", "y_train", "label", "labels"), ("x_test",), ("y_test",))


def read_labelled(paths: Sequence[Path]) -> list[Labelled]:
    """One task per file. Tables with the same columns in another order are lined up."""
    tasks, first = [], None
    for path in paths:
        if path.suffix.lower() == ".npz":
            tasks.append(read_npz(path))
            continue
        task, features = read_csv(path)
        first = first or features
        if set(features) == set(first):
            task = task._replace(x=task.x[:, [features.index(name) for name in first]])
        tasks.append(task)
    return tasks


def read_csv(path: Path) -> tuple[Labelled, list[str]]:
    """The task, and the names of its features: all columns but `label`."""
    table = read_table(
        path,
        MAX_CSV_BYTES,
        lambda names: "label" in names and sum(map(bool, names)) > 1,
        "one column named 'label' and one per feature",
    )
    numbers, flat, lines = NumberReader(table), array.array("d"), array.array("q")
    for row, (line, cells) in enumerate(table.rows):
        flat.extend(numbers.read(row, line, cells))
        lines.append(line)
    values = np.array(flat).reshape(-1, len(table.header))
    for row, column, value in numbers.settle():
        values[row, column] = value
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        problem = f"{values[row, column]} is not a finite number; fill in or remove the row"
        raise table.error(lines[row], column, problem)
    label = table.header.index("label")
    x, y = np.delete(values, label, axis=1), values[:, label]
    task = Labelled(*checked_rows(x, y, str(path), lambda row: f"line {lines[row]}"))
    return task, [name for name in table.header if name != "label"]


def read_npz(path: Path) -> Labelled:
    """Arrays `x` and `y`, and maybe `x_test` and `y_test`. Nothing is ever unpickled."""
    name = ""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(entry.file_size for entry in archive.infolist()), MAX_ARRAY_BYTES)
        with np.load(path, allow_pickle=False) as file:
            stored, found = {key.lower(): key for key in file.files}, []
            for choices in _ARRAY_NAMES:
                name = next((stored[key] for key in choices if key in stored), "")
                found.append(file[name] if name else None)
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise InputError(f"{path}, array {name}: pickled objects; save numbers only") from None
        raise InputError(f"{path}: truncated or not an .npz file; save it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check task.files") from None
    x, y, x_test, y_test = found
    if x is None or y is None or (x_test is None) != (y_test is None):
        raise InputError(
            f"{path} holds {', '.join(stored) or 'nothing'}; "
            "it needs arrays x and y, and both or neither of x_test and y_test"
        )
    test = () if x_test is None else checked_rows(x_test, y_test, f"{path} (test rows)")
    return Labelled(*checked_rows(x, y, str(path)), *test)
