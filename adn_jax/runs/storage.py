"""Writing files so that a kill or a full disk leaves the old one or the new one, never half."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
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
    """A file that takes the place of `path` once it is whole and on disk."""
    partial = path.with_name(path.name + PARTIAL)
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


def plain(value: Any) -> Any:
    """`value` as strict JSON data: arrays become lists, and NaN becomes None."""
    if isinstance(value, dict):
        return {key: plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "dtype"):
        array = np.asarray(value)
        # Through text, so that float32's 0.95 does not become 0.949999988.
        return plain((array.astype(str).astype(float) if array.dtype == "f4" else array).tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, content: dict[str, Any]) -> None:
    """One line per key, and per run: short enough to diff, quick for thousands of runs."""

    def dump(value: Any) -> str:
        return json.dumps(value, allow_nan=False)

    def entry(key: str, value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return f"{dump(key)}: [\n" + ",\n".join(map(dump, value)) + "\n]"
        return f"{dump(key)}: {dump(value)}"

    with replacing(path) as file:
        file.write(
            ("{\n" + ",\n".join(entry(*item) for item in content.items()) + "\n}\n").encode()
        )
