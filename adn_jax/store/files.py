"""Writes files so that a kill or a full disk leaves the old one or the new one, never half."""

import contextlib
import json
import math
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from adn_jax.errors import RunError

PARTIAL = ".partial"


def write_failure(path: Path, error: Exception) -> RunError:
    reason = getattr(error, "strerror", None) or str(error).splitlines()[0][:200]
    return RunError(
        f"cannot write {path}: {reason}; what was saved before is intact, "
        "so free some space or fix the permissions and run the same command again"
    )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` once it is whole and on disk."""
    # It gets a name of its own, since two workers may write the same file at once.
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def partial_files(folders: Iterable[Path]) -> list[Path]:
    """Lists the files that `replacing` is writing in these folders, or that a kill left there."""
    ours = re.compile(rf".+\.(json|npz|png|pdf)(\.\w+)?\{PARTIAL}")
    found = (path for folder in folders for path in folder.glob(f"*{PARTIAL}"))
    return [path for path in found if ours.fullmatch(path.name) and path.is_file()]


def plain(value: Any) -> Any:
    """Returns `value` as strict JSON data: arrays become lists, and NaN becomes None."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "dtype"):
        array = np.asarray(value)
        if array.dtype != np.float32:
            return plain(array.tolist())
        numbers, is_finite = np.full(array.shape, None), np.isfinite(array)
        # By way of text, 0.95 does not become 0.949999988.
        numbers[is_finite] = array[is_finite].astype(str).astype(float)
        return numbers.tolist()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Writes one line for each key and each run, which is easy to diff and quick to write."""

    def dump(value: Any) -> str:
        return json.dumps(value, allow_nan=False)

    def entry(key: str, value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return f"{dump(key)}: [\n" + ",\n".join(map(dump, value)) + "\n]"
        return f"{dump(key)}: {dump(value)}"

    lines = ",\n".join(entry(key, value) for key, value in content.items())
    with replacing(path) as file:
        file.write(f"{{\n{lines}\n}}\n".encode())
