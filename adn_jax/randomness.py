"""Random streams that depend only on a run's seed and on what they are for."""

import enum

import chex
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.array_types import Array
from adn_jax.errors import InputError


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
    RESTARTS = 9


def key_data(key: Array) -> jax.Array:
    """The two words of a run's key, which is `jax.random.key(seed)` or derived from one."""
    is_typed = hasattr(key, "dtype") and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    data = jax.random.key_data(key) if is_typed else jnp.asarray(key)
    # Other generators have other shapes, and draw different numbers under vmap.
    if data.shape != (2,) or data.dtype != jnp.uint32:
        raise InputError(
            "the key must be one jax.random.key(seed) of the default generator; "
            "for several keys, use jax.vmap"
        )
    return data


def seed_key_data(seed: int) -> np.ndarray:
    """`key_data(jax.random.key(seed))`, without a compilation."""
    return np.array([0, seed], np.uint32)


def key_for(run_key: chex.Array, purpose: Purpose, *indices: chex.Numeric) -> chex.PRNGKey:
    """From `key_data`, the key of one purpose, and within it of a task, an epoch and so on."""
    key = jax.random.wrap_key_data(jnp.asarray(run_key), impl="threefry2x32")
    for index in (int(purpose), *indices):
        key = jax.random.fold_in(key, index)
    return key


def host_rng(seed: int, purpose: Purpose, *indices: int) -> np.random.RandomState:
    """The same for data drawn in NumPy, which needs no compilation."""
    # NumPy freezes the stream of RandomState, but not that of Generator.
    return np.random.RandomState([seed, int(purpose), len(indices), *indices])
