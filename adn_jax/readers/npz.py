"""NumPy's `.npz` archives. Nothing is ever unpickled."""

import contextlib
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.files import check_size, warn
from adn_jax.readers.labelled_tables import Columns
from adn_jax.tasks.datasets import Dataset, checked_labels, checked_rows

MAX_BYTES = 2 * 2**30
_PARTS = {"train": ("", "train"), "validation": ("val", "valid", "validation"), "test": ("test",)}
_INPUTS = ("x", "images", "inputs", "features", "data", "arr_0")
_LABELS = ("y", "label", "labels", "target", "targets", "arr_1")

# This lists the possible names of each part's inputs, labels and tasks, preferred ones first.
Names = dict[str, list[Sequence[str]]]


def array_names(columns: Columns) -> Names:
    """Lists the names that each array may have, such as `x`, `x_test` and `val_images`."""
    if len(columns.labels) > 1:
        raise InputError("`columns.labels` lists several names; an .npz file takes one array")
    roles = [_INPUTS, columns.labels or _LABELS, *([[columns.task]] if columns.task else [])]

    def spellings(words: Sequence[str], parts: Sequence[str]) -> list[str]:
        pairs = [(word.lower(), part) for word in words for part in parts]
        return [name.strip("_") for a, b in pairs for name in (f"{a}_{b}", f"{b}_{a}")]

    return {key: [spellings(words, parts) for words in roles] for key, parts in _PARTS.items()}


def read_npz(path: Path, names: Names) -> Dataset:
    with opened_npz(path, MAX_BYTES) as file:
        return _dataset(path, file, names)


@contextlib.contextmanager
def opened_npz(path: Path, limit: int = sys.maxsize) -> Iterator[np.lib.npyio.NpzFile]:
    """Opens an archive of at most `limit` bytes, unpacked, and names it in any error."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(entry.file_size for entry in archive.infolist()), limit)
        with np.load(path, allow_pickle=False) as file:
            yield file
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "Object arrays" in str(error):
            raise InputError(f"{path}: pickled objects; save numbers or str only") from None
        raise InputError(f"{path}: truncated or not an .npz file; save it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check `path`") from None


def _dataset(path: Path, file: np.lib.npyio.NpzFile, names: Names) -> Dataset:
    def array(key: str) -> np.ndarray:
        try:
            return file[key]
        except ValueError as error:
            if "pickle" not in str(error):
                raise
        raise InputError(f"{path}, array {key}: pickled objects; save numbers or str only")

    stored = {key.lower(): key for key in file.files}
    parts, used = {}, []
    for part, roles in names.items():
        keys = [next((stored[name] for name in role if name in stored), "") for role in roles]
        if not all(keys) and (part == "train" or all(keys[:2])):
            raise InputError(
                f"{path} holds {listed(file.files) or 'nothing'}, but no array "
                f"{roles[keys.index('')][0]}; rename one, or check `columns.labels` and "
                "`columns.task`"
            )
        if not all(keys):
            continue
        name = f"{path}, arrays {listed(keys)}"
        parts[part] = checked_rows(array(keys[0]), array(keys[1]), name)
        if len(keys) > 2:
            tasks = checked_labels(array(keys[2]).ravel(), name)
            if len(tasks) != len(parts[part].x):
                raise InputError(f"{name}: {len(tasks)} tasks; give one per row")
            parts[part] = parts[part]._replace(tasks=tasks)
        used += keys
    if unused := [key for key in file.files if key not in used]:
        warn(path, [f"array {listed(unused)} is not used; only {listed(used)} are"])
    return Dataset(str(path), parts)
