"""Random streams that depend only on a run's seed and on what they are for."""

import enum

import jax
import numpy as np


class Purpose(enum.IntEnum):
    """The values are part of what a seed means: add to them, never renumber."""

    DATA = 0
    SPLIT = 1
    CONTEXTS = 2
    TASK_VECTORS = 3
    WEIGHTS = 4
    BATCHES = 5
    NOISE = 6
    STRATEGY = 7
    GRAPH = 8


def key_for(
    seed: jax.typing.ArrayLike, purpose: Purpose, *indices: jax.typing.ArrayLike
) -> jax.Array:
    """The key of one purpose, and within it of a task, an epoch and so on."""
    # Pinned, since other generators draw different numbers under vmap.
    key = jax.random.key(seed, impl="threefry2x32")
    for index in (int(purpose), *indices):
        key = jax.random.fold_in(key, index)
    return key


def host_rng(seed: int, purpose: Purpose, *indices: int) -> np.random.RandomState:
    """The same for data drawn in NumPy, which needs no compilation."""
    # NumPy freezes the stream of RandomState, but not that of Generator.
    return np.random.RandomState([seed, int(purpose), len(indices), *indices])
