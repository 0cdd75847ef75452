"""The binary versions of CIFAR-10 and CIFAR-100. The pickled ones are refused."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adn_jax.errors import InputError
from adn_jax.readers.files import check_size, opened, read_text
from adn_jax.tasks.datasets import Labelled, checked_rows

MAX_BYTES = 512 * 2**20
_SHAPE = (3, 32, 32)
_PICKLES = ({"train", "test", "meta"}, {"data_batch_1", "batches.meta"})


class _Version(NamedTuple):
    """The names of a version's files. A record's class is the last byte before its pixels."""

    train: tuple[str, ...]
    test: str
    classes: str
    label_bytes: int


_VERSIONS = (
    _Version(("train.bin",), "test.bin", "fine_label_names.txt", 2),
    _Version(
        tuple(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", "batches.meta.txt", 1
    ),
)


def _version(folder: Path) -> _Version | None:
    files = {path.name for path in folder.iterdir() if path.is_file()}
    found = next((own for own in _VERSIONS if files & {*own.train, own.test}), None)
    if found is None and any(names <= files for names in _PICKLES):
        raise InputError(
            f"{folder} holds CIFAR's Python version, whose pickles could run any code; "
            "use its binary version, or a folder of images for each class"
        )
    return found


def files_in(folder: Path) -> list[Path]:
    """Lists the files that `read_cifar` reads. Any other folder has none."""
    if (version := _version(folder)) is None:
        return []
    names = [version.classes] if (folder / version.classes).exists() else []
    return [folder / name for name in (*version.train, version.test, *names)]


def read_cifar(folder: Path, splits: Sequence[str] = ("train", "test")) -> dict[str, Labelled]:
    version = _version(folder)
    assert version is not None
    listing = folder / version.classes
    names = np.array(read_text(listing, MAX_BYTES).split()) if listing.exists() else None

    def records(name: str) -> np.ndarray:
        path, width = folder / name, version.label_bytes + math.prod(_SHAPE)
        with opened(path) as file:
            data = file.read(MAX_BYTES + 1)
        check_size(path, len(data), MAX_BYTES)
        if len(data) % width or not data:
            raise InputError(
                f"{path}: truncated or damaged: {len(data):,} bytes are no whole records of "
                f"{width:,}; fetch it again"
            )
        return np.frombuffer(data, np.uint8).reshape(-1, width)

    def part(*files: str) -> Labelled:
        rows = np.concatenate(list(map(records, files)))
        x = rows[:, version.label_bytes :].reshape(-1, *_SHAPE).transpose(0, 2, 3, 1)
        labels = rows[:, version.label_bytes - 1]
        if names is not None and labels.max() >= len(names):
            raise InputError(f"{listing} has no name for class {labels.max()}; fetch it again")
        return checked_rows(x, labels if names is None else names[labels], str(folder / files[0]))

    files = {"train": version.train, "test": (version.test,)}
    return {split: part(*files[split]) for split in splits}
