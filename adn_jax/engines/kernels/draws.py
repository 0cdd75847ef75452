"""Random keys and a sort that call draws.cc. They give exactly what JAX's own would."""

import math

import jax
import jax.extend.random
import jax.numpy as jnp

from adn_jax.engines.kernels.libraries import call, has_kernels, like
from adn_jax.randomness import Purpose, folded
from adn_jax.training.setup import Draws


def _fold_in(key: jax.Array, data: jax.Array | int) -> jax.Array:
    number = jnp.asarray(data).astype(jnp.uint32)
    return call("fold_in", [((2,), jnp.uint32)], key, number)[0]


def _split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.vmap(_fold_in, (None, 0))(key, jnp.arange(math.prod(shape))).reshape(*shape, 2)


def _random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    assert width == 32
    (bits,) = call("random_bits", [((math.prod(shape),), jnp.uint32)], key)
    return bits.reshape(shape)


_KERNEL_KEYS = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=jax.extend.random.threefry_prng_impl.seed,
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="adn_threefry2x32",
    tag="adn",
)


def _key_for(run_key: jax.Array, purpose: Purpose, *indices: jax.Array) -> jax.Array:
    return folded(jax.random.wrap_key_data(run_key, impl=_KERNEL_KEYS), purpose, *indices)


def _argsort(ranks: jax.Array) -> jax.Array:
    return call("argsort", [(ranks.shape, jnp.int32)], ranks)[0]


def _written_out(array: jax.Array) -> jax.Array:
    """Passes the array through a kernel, since XLA ignores barriers on a CPU."""
    return call("written_out", like(array), array, in_place={0: 0})[0]


def native_draws() -> Draws:
    """Returns the kernels' draws, or JAX's own where the kernels are missing or would differ."""
    if jax.config.values["jax_threefry_partitionable"] and has_kernels("draws"):
        return Draws(_key_for, _argsort, _written_out)
    return Draws()
