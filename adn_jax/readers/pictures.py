"""Folders of image files, with a folder for each class, and perhaps one for each split above it."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.files import warn
from adn_jax.tasks.datasets import Labelled, checked_rows
from adn_jax.tasks.encoding import MAX_CELLS

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow has further formats, of which some start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


def _visible(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("[!.]*")) if path.name.lower() not in _CLUTTER]


def _below(folder: Path) -> Iterator[Path]:
    for path in _visible(folder):
        if path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{path} links to a folder above it; remove the link")
        yield from _below(path) if path.is_dir() else [path]


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _ENDINGS


def files_in(folder: Path) -> list[Path]:
    """Lists the images at any depth, by name."""
    return list(filter(_is_picture, _below(folder)))


def splits_in(folder: Path) -> dict[str, Path]:
    """Finds the folder of each split. Without a folder `train`, all images train."""
    inner = [path for path in _visible(folder) if path.is_dir()]
    splits = {_SPLITS.get(path.name.lower(), ""): path for path in inner}
    if "train" not in splits or splits.keys() == {"train", ""}:  # That is a class of trains.
        return {"train": folder}
    if "" in splits or len(splits) < len(inner):
        raise InputError(
            f"{folder} has the folders {listed([path.name for path in inner])}; keep one each of "
            "train, validation and test, or only folders of classes"
        )
    return {name: splits[name] for name in ("train", "validation", "test") if name in splits}


def classes_of(folder: Path, files: Sequence[Path]) -> np.ndarray:
    """Names the class of each file below `folder`. One outside any class's folder gets no name."""
    places = [path.relative_to(folder).parts for path in files]
    return np.array([parts[0] if len(parts) > 1 else "" for parts in places])


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image  # Most runs read no image.

    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is damaged, or is no image; replace or remove it") from None


def _pixels(path: Path, most: int) -> np.ndarray:
    """Returns `[height, width, channel]`, upright and without transparency. Grey has 1 channel."""
    from PIL import ImageOps

    with _opened(path) as image:
        is_grey = image.getbands()[0] in ("1", "L", "I", "F")
        if image.height * image.width * (1 if is_grey else 3) > most:
            raise InputError(
                f"{path} has {image.width}×{image.height} pixels, and as many such images as there "
                f"are would be over the limit of {MAX_CELLS:,} values; scale them down"
            )
        upright = ImageOps.exif_transpose(image)
        is_deep = image.getbands()[0] in ("I", "F")  # Converting would cut these off at 255.
        plain = upright if is_deep else upright.convert("L" if is_grey else "RGB")
        return np.atleast_3d(np.asarray(plain))


def read_pictures(files: Sequence[Path]) -> np.ndarray:
    """Stacks images of one size. Among coloured ones, a grey one gets three equal channels."""
    images: list[np.ndarray] = []
    for path in files:
        images.append(image := _pixels(path, MAX_CELLS // len(files)))
        first = images[0]
        if image.shape[:2] != first.shape[:2] or image.itemsize != first.itemsize:
            own, wanted = (
                f"{one.shape[1]}×{one.shape[0]} pixels of {8 * one.itemsize} bits"
                for one in (image, first)
            )
            raise InputError(f"{path} has {own}, but {files[0]} has {wanted}; make them alike")
    return np.stack(np.broadcast_arrays(*images)) if images else np.zeros(0)


def read_classes(folder: Path) -> dict[str, Labelled]:
    """Reads every split's images, each with the name of its folder as its label."""
    files, labels, others = {}, {}, []
    for split, home in splits_in(folder).items():
        found = list(_below(home))
        files[split] = list(filter(_is_picture, found))
        labels[split] = classes_of(home, files[split])
        others += [path for path in found if path.parent != home and not _is_picture(path)]
        if not files[split]:
            raise InputError(f"{home} has no images; put some in a folder for each class")
        if "" in labels[split]:
            stray = files[split][labels[split].tolist().index("")]
            raise InputError(f"{stray} has no class; move it into the folder of one")
        if len(unknown := np.setdiff1d(labels[split], labels["train"])):
            raise InputError(
                f"{home} has the class {listed(unknown.tolist())}, of which no image trains; "
                "name the folders of all splits alike"
            )
    if others:
        warn(folder, [f"{len(others)} file(s) are no images and are skipped, such as {others[0]}"])
    images = read_pictures([path for own in files.values() for path in own])
    parts = np.split(images, np.cumsum([len(own) for own in files.values()])[:-1])
    return {
        split: checked_rows(x, labels[split], str(folder))
        for split, x in zip(files, parts, strict=True)
    }
