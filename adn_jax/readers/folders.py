"""Tells the kinds of folder apart: IDX files, CIFAR's binary version, and images by class."""

import hashlib
from pathlib import Path

from adn_jax.readers import cifar, idx, pictures
from adn_jax.tasks.datasets import Labelled


def has_pictures(folder: Path) -> bool:
    has_idx_files = any(path.is_file() and idx.is_idx(path) for path in folder.glob("[!.]*"))
    return not (has_idx_files or cifar.files_in(folder)) and bool(pictures.files_in(folder))


def read_folder(folder: Path) -> dict[str, Labelled]:
    if has_pictures(folder):
        return pictures.read_classes(folder)
    if cifar.files_in(folder):
        return cifar.read_cifar(folder)
    return idx.read_images(idx.files_in(folder))


def read_test_images(folder: Path) -> Labelled:
    """Reads only the test split of a folder of CIFAR's or IDX files."""
    if cifar.files_in(folder):
        return cifar.read_cifar(folder, ["test"])["test"]
    (test,) = idx.read_images(idx.files_in(folder)[2:]).values()
    return test


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests_of(path: Path) -> list[str]:
    """Hashes a file, or a folder's files. Images share one hash, in which their names count."""
    if not path.is_dir():
        return [file_digest(path)]
    if not has_pictures(path):
        return list(map(file_digest, cifar.files_in(path) or idx.files_in(path)))
    named = [
        (own.relative_to(path).as_posix(), file_digest(own)) for own in pictures.files_in(path)
    ]
    return [hashlib.sha256(ascii(named).encode()).hexdigest()]
