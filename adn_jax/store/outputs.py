"""Writes the files that a user asks for by name, without destroying what a run rests on."""

import contextlib
import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from adn_jax.errors import InputError
from adn_jax.store.content import FINISHED, RESULTS, Content
from adn_jax.store.files import replacing, write_failure

_STORE = ("runs", FINISHED, "checkpoints")


def refuse_inputs(out: Path, stored: Content, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses to write over one of the `inputs`, or over a folder's data wherever it now lies."""
    if not out.is_file():
        return
    task = stored["config"]["task"]
    paths = map(Path, [*inputs, *task.get("files", ()), *task.get("test_files", ())])
    with out.open("rb") as file:
        is_data = hashlib.file_digest(file, "sha256").hexdigest() in stored["file_digests"]
    if is_data or any(path.exists() and out.samefile(path) for path in paths):
        raise InputError(f"{out} is an input of this command or of its run; give another --out")


def _is_of_a_run_folder(path: Path) -> bool:
    if path.name == RESULTS:
        return path.exists()
    return any(own.name in _STORE and own.with_name(RESULTS).exists() for own in path.parents)


@contextlib.contextmanager
def output_file(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file whose content reaches `path` once it is whole, through any link or pipe."""
    if path.is_dir() or _is_of_a_run_folder(path.resolve()):
        raise InputError(f"{path} is a folder, or a run folder's own file; give another --out")
    if not path.is_symlink() and (path.is_file() or not path.exists()):
        with replacing(path) as file:
            yield file
        return
    try:
        with tempfile.TemporaryFile() as whole:
            yield whole
            whole.seek(0)
            with path.open("wb") as file:
                shutil.copyfileobj(whole, file)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise write_failure(path, error) from error
