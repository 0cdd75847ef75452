"""The IDX files of MNIST and its relatives, gzipped or not."""

import gzip
import math
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adn_jax.errors import InputError
from adn_jax.tasks.files import check_size
from adn_jax.tasks.labelled import Labelled, checked_rows

MAX_BYTES = 512 * 2**20
_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROLES = (("train", "images"), ("train", "labels"), ("t10k", "images"), ("t10k", "labels"))


def read_idx(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not magic[3]:
                raise InputError(f"{path}, byte 0: not an IDX file; check task.files")
            shape = [int.from_bytes(file.read(4), "big") for _ in range(magic[3])]
            dtype = np.dtype(_TYPES[magic[2]])
            size = math.prod(shape) * dtype.itemsize
            check_size(path, size, MAX_BYTES)
            data = file.read(size + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the archive is truncated or damaged; fetch it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check task.files") from None
    if len(data) != size or not size:
        raise InputError(
            f"{path}: truncated or damaged: the header promises {size} bytes of shape "
            f"{tuple(shape)}, but {len(data) if len(data) <= size else 'more'} follow"
        )
    return np.frombuffer(data, dtype).reshape(shape)


def image_files(paths: Sequence[Path]) -> list[Path]:
    """Training images and labels, then maybe test images and labels; or those of one folder."""
    if len(paths) in (2, 4):
        return list(paths)
    if len(paths) != 1 or not paths[0].is_dir():
        raise InputError(
            "set task.files to the folder with train-images-idx3-ubyte and its three siblings, "
            "or to those files: training images, labels, test images, labels"
            + (f"; {paths[0]} is not a folder" if len(paths) == 1 else "")
        )
    names = {path: path.name.lower().replace("test", "t10k") for path in sorted(paths[0].iterdir())}
    files = []
    for split, kind in _ROLES:
        matches = [p for p, name in names.items() if split in name and kind in name and p.is_file()]
        if len({names[match].removesuffix(".gz") for match in matches}) != 1:
            raise InputError(
                f"{paths[0]} has {len(matches)} files like {split}-{kind}-*; "
                "it needs one, or list the four files in task.files"
            )
        files.append(matches[0])
    return files


def read_images(paths: Sequence[Path]) -> Labelled:
    files, arrays = image_files(paths), []
    for images, labels in zip(files[::2], files[1::2], strict=True):
        arrays += checked_rows(read_idx(images), read_idx(labels), f"{images} with {labels}")
        if arrays[-2].shape[1] != arrays[0].shape[1]:
            raise InputError(f"{images} and {files[0]} hold images of different sizes")
    return Labelled(*arrays)
