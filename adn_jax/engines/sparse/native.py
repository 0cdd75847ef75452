"""The operations of `portable`, as calls to sparse.cc, which must have been loaded."""

import jax
import jax.numpy as jnp

from adn_jax.engines.kernels import call, like
from adn_jax.engines.kernels.libraries import Result
from adn_jax.engines.sparse import portable
from adn_jax.engines.sparse.adam import Weights
from adn_jax.engines.sparse.portable import Gradients, Sparse
from adn_jax.training.optimizers import EPSILON, Rates

_IN_PLACE = {0: 0, 1: 1, 2: 2}  # The values and both moments.
# For a narrow layer and a large batch, listing the entries would cost more than the product.
_NARROW = 256
_LARGE_BATCH = 128


def _is_dense(x: Sparse, matrix: jax.Array) -> bool:
    """Tells whether XLA's dense product is the faster one."""
    examples, entries = x.values.shape
    inputs, units = matrix.shape
    return units <= _NARROW and examples >= _LARGE_BATCH and 4 * entries >= inputs


def _arrays(batch: Sparse) -> tuple[jax.Array, jax.Array]:
    values, places = batch
    return values, jnp.zeros((len(values), 0), jnp.int32) if places is None else places


def _winners_results(examples: int, k: int) -> list[Result]:
    return [((examples, k), jnp.float32), ((examples, k), jnp.int32)]


def product(x: Sparse, matrix: jax.Array) -> jax.Array:
    if _is_dense(x, matrix):
        return portable.product(x, matrix)
    result = ((len(x.values), matrix.shape[1]), jnp.float32)
    return call("product", [result], *_arrays(x), matrix)[0]


def dense_product(x: jax.Array, matrix: jax.Array) -> jax.Array:
    examples, units = len(x), matrix.shape[1]
    if examples > _LARGE_BATCH or units <= _NARROW:
        return portable.dense_product(x, matrix)
    return call("dense_product", [((examples, units), jnp.float32)], x, matrix)[0]


def winners(y: jax.Array, offset: jax.Array, gate: jax.Array, k: int) -> Sparse:
    return Sparse(*call("winners", _winners_results(len(y), k), y, offset, gate))


def winners_of_product(
    x: Sparse, matrix: jax.Array, offset: jax.Array, gate: jax.Array, k: int
) -> Sparse:
    if _is_dense(x, matrix):
        return winners(portable.product(x, matrix), offset, gate, k)
    results = _winners_results(len(x.values), k)
    return Sparse(*call("winners_of_product", results, *_arrays(x), matrix, offset, gate))


def for_scattered_reads(weights: Weights) -> Weights:
    # The mask goes through too, or XLA would fill one that is all true again at every step.
    return Weights(*call("use_huge_pages", like(*weights), *weights, in_place=_IN_PLACE | {3: 3}))


def catch_up(weights: Weights, factors: jax.Array, rows: jax.Array, most: int) -> Weights:
    arrays = call("catch_up", like(*weights[:3]), *weights, factors, rows, in_place=_IN_PLACE)
    return Weights(*arrays, free=weights.free)


def _adam_numbers(rates: Rates, count: jax.Array, gains: jax.Array) -> jax.Array:
    settings = rates.learning_rate, rates.weight_decay, rates.b1, rates.b2, EPSILON
    return jnp.array([*settings, *rates.corrections(count), *gains], jnp.float32)


def dense_step(
    weights: Weights, x: jax.Array, delta: jax.Array, rates: Rates, count: jax.Array
) -> tuple[Weights, jax.Array]:
    arguments = *weights, x, delta, _adam_numbers(rates, count, rates.gains)
    *arrays, back = call("dense_step", like(*weights[:3], x), *arguments, in_place=_IN_PLACE)
    return Weights(*arrays, free=weights.free), back


def adam(
    weights: Weights, gradient: jax.Array, rates: Rates, count: jax.Array, gains: jax.Array
) -> tuple[Weights, jax.Array]:
    numbers = _adam_numbers(rates, count, gains)
    results = like(*weights[:3], gradient)
    *arrays, change = call(
        "adam", results, *weights, gradient, numbers, in_place=_IN_PLACE | {4: 3}
    )
    return Weights(*arrays, free=weights.free), change


def backward(
    weights: Weights, x: Sparse, delta: Sparse, gains: jax.Array, wants_back: bool
) -> tuple[Weights, Gradients]:
    if _is_dense(x, weights.value):
        return portable.backward(weights, x, delta, gains, wants_back)
    back_shape = x.values.shape if wants_back else (0,)
    results = [*like(weights.m, weights.v), (back_shape, jnp.float32), ((), jnp.float32)]
    arguments = *weights, *_arrays(x), *_arrays(delta), gains
    m, v, back, squares = call("backward", results, *arguments, in_place={1: 0, 2: 1})
    return weights._replace(m=m, v=v), Gradients(back if wants_back else None, squares)
