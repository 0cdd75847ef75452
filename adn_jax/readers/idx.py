"""The IDX files of MNIST and its relatives, gzipped or not."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adn_jax.errors import InputError
from adn_jax.readers.files import check_size, opened
from adn_jax.tasks.datasets import Labelled, checked_rows

MAX_BYTES = 512 * 2**20
_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROLES = (("train", "images"), ("train", "labels"), ("t10k", "images"), ("t10k", "labels"))


def is_idx(path: Path) -> bool:
    with opened(path) as file:
        magic = file.read(4)
    return len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _TYPES and magic[3] > 0


def read_idx(path: Path) -> np.ndarray:
    if not is_idx(path):
        raise InputError(f"{path}, byte 0: not an IDX file; check `path`")
    with opened(path) as file:
        _, _, type_code, axes = file.read(4)
        shape = tuple(int.from_bytes(file.read(4), "big") for _ in range(axes))
        dtype = np.dtype(_TYPES[type_code])
        size = math.prod(shape) * dtype.itemsize
        check_size(path, size, MAX_BYTES)
        data = file.read(size + 1)
    if len(data) != size or not size:
        raise InputError(
            f"{path}: truncated or damaged: the header promises {size} bytes of shape "
            f"{shape}, but {len(data) if len(data) <= size else 'more'} follow; fetch it again"
        )
    return np.frombuffer(data, dtype).reshape(shape)


def files_in(folder: Path) -> list[Path]:
    """Finds a folder's training images and labels, and then its test images and labels."""
    # macOS leaves a hidden `._` twin of each file.
    visible = [path for path in sorted(folder.glob("[!.]*")) if path.is_file()]
    names = {path: path.name.lower().replace("test", "t10k") for path in visible}
    files = []
    for split, kind in _ROLES:
        matches = [path for path, name in names.items() if split in name and kind in name]
        if len({names[match].removesuffix(".gz") for match in matches}) != 1:
            raise InputError(
                f"{folder} has {len(matches)} files like {split}-{kind}-*; "
                "it needs MNIST's four IDX files, CIFAR's binary version, or images by class"
            )
        files.append(matches[0])
    return files


def read_images(files: Sequence[Path]) -> dict[str, Labelled]:
    """Reads training images and labels, and then test images and labels if there are four files."""
    if len(files) not in (2, 4):
        raise InputError(
            f"{files[0]} is an IDX file; set `files` to its folder, or to the training images "
            "and labels, and then maybe the test images and labels"
        )
    parts = {}
    for part, images, labels in zip(("train", "test"), files[::2], files[1::2], strict=False):
        x = read_idx(images)
        x = x[..., None] if x.ndim == 3 else x  # Grey images have one channel.
        parts[part] = checked_rows(x, read_idx(labels), f"{images} with {labels}")
    return parts
