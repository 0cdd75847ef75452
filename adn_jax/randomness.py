"""Random streams that depend only on a run's seed and on what they are for."""

import enum

import chex
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.array_types import Array
from adn_jax.errors import InputError


class Purpose(enum.IntEnum):
    """What a random stream is for. Renumbering these would change what every seed draws."""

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
    INFERENCE = 10
    FADE = 11
    CLASS_ORDER = 12
    FEATURES = 13


def key_data(key: Array) -> jax.Array:
    """Returns the two 32-bit words of a key, which must be one of JAX's default generator."""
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
    """Returns `key_data(jax.random.key(seed))` without compiling anything."""
    return np.array([0, seed], np.uint32)


def key_for(run_key: chex.Array, purpose: Purpose, *indices: chex.Numeric) -> chex.PRNGKey:
    """Derives the key of one purpose from a run's `key_data`, folding in `indices` in turn."""
    key = jax.random.wrap_key_data(jnp.asarray(run_key), impl="threefry2x32")
    return folded(key, purpose, *indices)


def folded(key: chex.PRNGKey, purpose: Purpose, *indices: chex.Numeric) -> chex.PRNGKey:
    for index in (int(purpose), *indices):
        key = jax.random.fold_in(key, index)
    return key


def host_rng(seed: int, purpose: Purpose, *indices: int) -> np.random.RandomState:
    """Returns a NumPy generator for one purpose, for data that is drawn on the host."""
    # NumPy freezes the stream of RandomState, but not that of Generator.
    return np.random.RandomState([seed, int(purpose), len(indices), *indices])
