"""Rows' features under a fixed function, and the mirror images that count as the same."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from adn_jax.errors import InputError, explained
from adn_jax.tasks import encoding, patches
from adn_jax.tasks.assembly import Rows, stacked
from adn_jax.tasks.seen import digests
from adn_jax.tasks.sequence import NO_NAMES, Features, Tasks

Function = Callable[[Any], Any]  # It takes rows `[row, ...]`, and gives `[row, feature]`.
FINGERPRINT = "fingerprint"  # In place of weights, a user's function leaves this.
BLOCK_ROWS = 128  # A function gets at most so many rows at once.
_MOST_CHANNELS = 4
_PROJECTIONS = 4
_TOLERANCE = 0.01  # Another machine rounds differently, and most of all a GPU.


def check_images(shape: tuple[int, ...], asked_by: str) -> None:
    if len(shape) != 2 and (len(shape) != 3 or shape[2] > _MOST_CHANNELS):
        raise InputError(
            f"{asked_by} needs images, but these rows have the shape {shape}; give them as "
            "(height, width) or (height, width, channels)"
        )


def outputs_of(function: Function, rows: Any, xp: ModuleType = np) -> Any:
    """Calls a function on rows in their shape, and returns its outputs as `[row, feature]`."""
    fix = "it takes float32 rows in their own shape, and returns an array with one row for each"
    fix += "" if xp is np else "; for an export, write it in JAX"
    with explained("`features`", fix):
        # It gets a copy, since it may change its argument in place.
        outputs = xp.asarray(function(xp.array(rows)), xp.float32)
    if outputs.shape[:1] != rows.shape[:1] or 0 in outputs.shape[1:]:
        raise InputError(f"`features` gave the shape {outputs.shape} for {rows.shape}; {fix}")
    return outputs.reshape(rows.shape[0], -1)


def made_up_rows(shape: tuple[int, ...]) -> np.ndarray:
    """Returns two rows of pixels, or of bits, that are always the same."""
    levels = 256 if len(shape) > 1 else 2
    return np.random.RandomState(0).randint(levels, size=(2, *shape)).astype(np.float32)


def fingerprint(function: Function, shape: tuple[int, ...]) -> np.ndarray:
    """Sums up a function's outputs on made-up rows: their size, and then some projections."""
    with np.errstate(all="ignore"):
        outputs = outputs_of(function, made_up_rows(shape)).ravel().astype(float)
    outputs = np.where(np.isfinite(outputs), outputs, 0) / np.sqrt(len(outputs))
    directions = np.random.RandomState(0).standard_normal((_PROJECTIONS, len(outputs)))
    return np.append(np.linalg.norm(outputs), directions @ outputs)


def are_alike(fingerprint: Any, other: Any) -> bool:
    return np.allclose(fingerprint, other, rtol=0, atol=_TOLERANCE * fingerprint[0])


def function_of(features: Features, own: object) -> Function:
    """Returns the function that made `features`. If that is a user's, `own` must be it."""
    if FINGERPRINT not in features.weights:
        return patches.coder(features.weights)
    if callable(own) and are_alike(
        features.weights[FINGERPRINT], fingerprint(own, features.row_shape)
    ):
        return own
    raise InputError("`features` computes something else than the net was trained on; undo that")


def unscaled(function: Function, features: Features, x: Any, xp: ModuleType = np) -> Any:
    """Computes the features of encoded rows `[row, entry]`, in NumPy or, for an export, in JAX."""
    rows = x.reshape(x.shape[0], *features.row_shape)
    outputs = outputs_of(function, rows, xp)
    if features.flips:
        outputs = (outputs + outputs_of(function, rows[:, :, ::-1], xp)) / 2
    if xp is np and not np.isfinite(outputs).all():
        raise InputError("`features` gave a number that is not finite; check it on all your rows")
    return outputs


def scaled(function: Function, features: Features, x: Any, xp: ModuleType = np) -> Any:
    return encoding.features_of(unscaled(function, features, x, xp), NO_NAMES, features.scaling, xp)


def with_mirror_images(tasks: Tasks) -> Tasks:
    """Gives each task the mirror image of each of its training rows too."""
    x, used, train = np.asarray(tasks.x), encoding.training_rows(tasks), tasks.train
    mirrored = x[used].reshape(-1, *encoding.row_shape(tasks))[:, :, ::-1]

    def doubled(rows: np.ndarray, labels: np.ndarray, count: int) -> Rows:
        own = Rows(rows[:count], labels[:count])
        return Rows.joined([own, own._replace(rows=len(x) + np.searchsorted(used, own.rows))])

    parts = map(doubled, *map(np.asarray, (train.rows, train.labels, train.counts)))
    both = np.concatenate([x, mirrored.reshape(len(used), -1)])
    return tasks.replace(x=both, train=stacked(list(parts)), digests=digests(x))
