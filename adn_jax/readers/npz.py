"""NumPy's `.npz` archives and `.npy` arrays. Nothing is ever unpickled."""

import contextlib
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.files import check_archive, check_size, warn
from adn_jax.tasks.datasets import Columns, Labelled, checked_labels, checked_rows

MAX_BYTES = 2 * 2**30
_PARTS = {"train": ("", "train"), "validation": ("val", "valid", "validation"), "test": ("test",)}
_INPUTS = ("x", "images", "inputs", "features", "data", "arr_0")
_LABELS = ("y", "label", "labels", "target", "targets", "arr_1")

# This lists the possible names of each part's arrays by their roles, preferred ones first.
ArrayNames = dict[str, dict[str, list[str]]]


def array_names(columns: Columns) -> ArrayNames:
    """Lists the names that each array may have, such as `x`, `x_test` and `val_images`."""
    if len(columns.labels) > 1:
        raise InputError("`columns.labels` lists several names; an .npz file takes one array")
    named = {"tasks": columns.task, "groups": columns.group}
    roles = {"x": _INPUTS, "y": columns.labels or _LABELS}
    roles |= {role: (name,) for role, name in named.items() if name}

    def spellings(words: Sequence[str], parts: Sequence[str]) -> list[str]:
        pairs = [(word.lower(), part) for word in words for part in parts]
        return [name.strip("_") for a, b in pairs for name in (f"{a}_{b}", f"{b}_{a}")]

    return {
        key: {role: spellings(words, parts) for role, words in roles.items()}
        for key, parts in _PARTS.items()
    }


def read_npy(path: Path, limit: int = MAX_BYTES) -> np.ndarray:
    """Maps an array into memory, so that only the rows in use are read."""
    try:
        check_size(path, path.stat().st_size, limit)
        return np.atleast_1d(np.lib.format.open_memmap(path, "r"))
    except InputError:
        raise
    except (ValueError, EOFError):
        raise InputError(
            f"{path}: truncated, pickled or no .npy file; save numbers or str"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check `path`") from None


def read_npz(path: Path, columns: Columns) -> dict[str, Labelled]:
    if columns.ignored:
        raise InputError(f"{path} has no columns to ignore; leave out `columns.ignored`")
    with opened_npz(path, MAX_BYTES) as file:
        return _parts(path, file, array_names(columns))


@contextlib.contextmanager
def opened_npz(path: Path, limit: int = sys.maxsize) -> Iterator[np.lib.npyio.NpzFile]:
    """Opens an archive of at most `limit` bytes, unpacked, and names it in any error."""
    try:
        check_archive(path, limit)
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


def _parts(path: Path, file: np.lib.npyio.NpzFile, names: ArrayNames) -> dict[str, Labelled]:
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
        keys = {
            role: next((stored[n] for n in own if n in stored), "") for role, own in roles.items()
        }
        if part != "train" and not keys.get("groups", True):  # These rows are not split again.
            del keys["groups"]
        if missing := [roles[role][0] for role, key in keys.items() if not key]:
            if part != "train" and not (keys["x"] and keys["y"]):
                continue
            raise InputError(
                f"{path} holds {listed(file.files) or 'nothing'}, but no array {missing[0]}; "
                "rename one, or check `columns.labels` and `columns.task`"
            )
        used += keys.values()
        name = f"{path}, arrays {listed(list(keys.values()))}"
        rows = checked_rows(array(keys.pop("x")), array(keys.pop("y")), name, may_have_holes=True)
        others = {role: checked_labels(array(key).ravel(), name) for role, key in keys.items()}
        for role, values in others.items():
            if len(values) != len(rows.x):
                raise InputError(f"{name}: {len(values)} {role}; give one per row")
        parts[part] = rows._replace(**others)
    if unused := [key for key in file.files if key not in used]:
        warn(path, [f"array {listed(unused)} is not used; only {listed(used)} are"])
    return parts
