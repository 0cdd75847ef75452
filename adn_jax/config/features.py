"""Puts `task.features` in place of a source's rows. Runs of the same features compute them once."""

import hashlib
import logging
import math
import time
from collections.abc import Callable

import numpy as np

from adn_jax.config.file_tasks import Reading
from adn_jax.config.objects import Same
from adn_jax.config.settings import Settings
from adn_jax.errors import InputError
from adn_jax.randomness import Purpose, host_rng
from adn_jax.tasks import encoding, features, patches
from adn_jax.tasks.seen import digests
from adn_jax.tasks.sequence import NO_NAMES, Features, Tasks

_PATCH_KEYS = ("task.patch_filters", "task.patch_threshold", "task.patch_rounds")
FEATURE_KEYS = ("task.features", "task.flips", *_PATCH_KEYS)
_LOG_SECONDS = 10.0
_ALIGNMENT = 64  # On a CPU, JAX takes over an array at such an address without copying it.
log = logging.getLogger("adn_jax")


def with_features(
    settings: Settings, reading: Reading, tasks: Tasks, first: Tasks, as_outline: bool
) -> Tasks:
    """Applies `task.features` and `task.flips`. All that is fitted sees the `first` rows alone.

    `as_outline` gives zeros in the shape of the features, so that a plan need not compute them.
    """
    own, flips = settings["task.features"], settings["task.flips"]
    shape, x = encoding.row_shape(tasks), np.asarray(tasks.x)
    if flips or own == "patches":
        features.check_images(shape, "`flips`" if flips else "`features=patches`")
    if own is None:
        if flips and reading.is_stream:
            raise InputError("on a stream each row comes once, so `flips` needs `features`")
        return features.with_mirror_images(tasks) if flips else tasks
    width, weights = _width_and_fingerprint(settings, reading, shape)
    made = Features(np.array(shape), np.array(flips), weights)
    if len(x) * width > encoding.MAX_CELLS:
        raise InputError(
            f"{len(x):,} rows of {width:,} features are over the limit of {encoding.MAX_CELLS:,} "
            f"values; use fewer rows, or {'fewer features' if weights else 'lower `patch_filters`'}"
        )
    if as_outline:
        zeros = np.broadcast_to(np.float32(0), (len(x), width))
        return tasks.replace(x=zeros, input_shape=None, features=made)

    hashes, fitted_on = digests(x), encoding.training_rows(first)
    if stored := reading.earlier and reading.earlier.features:
        made = stored
    elif own == "patches":
        choices = [settings[key] for key in _PATCH_KEYS]

        def fit() -> patches.Weights:
            log.info("learning the patches' filters from %s images", f"{len(fitted_on):,}")
            rng = host_rng(reading.seed, Purpose.FEATURES)
            return patches.fitted(x[fitted_on].reshape(-1, *shape), rng, *choices)

        key = reading.seed, *choices, _digest(hashes[fitted_on])
        made = made._replace(weights=reading.cache.by_key(key, fit))
    function = features.function_of(made, own)
    key = Same(own), flips, _digest(hashes, *(made.weights[name] for name in sorted(made.weights)))
    outputs = reading.cache.while_in_use(
        key, lambda: _in_blocks(lambda rows: features.unscaled(function, made, rows), x, width)
    )
    if settings["task.standardise"] and not stored:
        known = first.replace(x=outputs, names=NO_NAMES)
        made = made._replace(scaling=encoding.fitted(known, "each", scales_targets=False))
    if scaling := made.scaling:
        outputs = _in_blocks(
            lambda rows: encoding.features_of(rows, NO_NAMES, scaling), outputs, width
        )
    return tasks.replace(x=outputs, input_shape=None, features=made, digests=hashes)


def _width_and_fingerprint(
    settings: Settings, reading: Reading, shape: tuple[int, ...]
) -> tuple[int, patches.Weights]:
    earlier, own = reading.earlier, settings["task.features"]
    if earlier and earlier.features and shape != (wanted := earlier.features.row_shape):
        raise InputError(
            f"the net of `init_from` takes rows of shape {wanted}, not {shape}; give it such rows"
        )
    if own == "patches":
        return patches.width(settings["task.patch_filters"]), {}
    width = features.outputs_of(own, features.made_up_rows(shape)).shape[1]
    return width, {features.FINGERPRINT: features.fingerprint(own, shape)}


def _digest(*arrays: object) -> bytes:
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).digest()


def _in_blocks(
    compute: Callable[[np.ndarray], np.ndarray], x: np.ndarray, width: int
) -> np.ndarray:
    outputs, logged_at = _aligned((len(x), width)), time.monotonic()
    for start in range(0, len(x), features.BLOCK_ROWS):
        block = compute(x[start : start + features.BLOCK_ROWS])
        if block.shape[1] != width:
            raise InputError(
                f"`features` gave some rows {width} features and others {block.shape[1]}; "
                "give each row the same number"
            )
        outputs[start : start + features.BLOCK_ROWS] = block
        if time.monotonic() - logged_at >= _LOG_SECONDS:
            log.info("features of %s of %s rows", f"{start + len(block):,}", f"{len(x):,}")
            logged_at = time.monotonic()
    return outputs


def _aligned(shape: tuple[int, int]) -> np.ndarray:
    size = math.prod(shape)
    spacious = np.empty(size + _ALIGNMENT, np.float32)
    return spacious[-spacious.ctypes.data % _ALIGNMENT // spacious.itemsize :][:size].reshape(shape)
