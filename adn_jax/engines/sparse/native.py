"""The operations of `portable`, as calls to sparse.cc, which must have been loaded."""

from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.engines.kernels import call, like
from adn_jax.engines.kernels.libraries import Result
from adn_jax.engines.sparse import portable
from adn_jax.engines.sparse.adam import Lazy, Skipped, Weights
from adn_jax.engines.sparse.portable import Gradients, Sparse
from adn_jax.engines.sparse.tied import Cue, Tied
from adn_jax.training.optimizers import EPSILON, Rates

# For a narrow layer and a large batch, listing the entries would cost more than the product.
_NARROW = 256
_LARGE_BATCH = 128
_NOTHING = np.zeros((0, 0), np.float32)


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


def _in_place(
    name: str, changed: Sequence[Any], *read: chex.Array, new: Sequence[Result] = ()
) -> Sequence[jax.Array]:
    """Calls a kernel that overwrites its first arguments, and returns them and any `new` arrays."""
    aliases = {place: place for place in range(len(changed))}
    return call(name, [*like(*changed), *new], *changed, *read, in_place=aliases)


def for_scattered_reads(weights: Weights) -> Weights:
    # The mask goes through too, or XLA would fill one that is all true again at every step.
    return Weights(*_in_place("use_huge_pages", weights))


def _adam_numbers(rates: Rates, count: jax.Array) -> jax.Array:
    settings = rates.learning_rate, rates.weight_decay, rates.b1, rates.b2, EPSILON
    return jnp.array([*settings, *rates.corrections(count), *rates.gains], jnp.float32)


def begin_step(matrix: Lazy, x: Sparse, rates: Rates, count: jax.Array) -> Lazy:
    (*weights, free), pulled = matrix.weights, matrix.pull.rows if matrix.pull else _NOTHING
    read = free, _arrays(x)[1], pulled, _adam_numbers(rates, count)
    *skipped, value, m, v = _in_place("begin_step", [*matrix.skipped, *weights], *read)
    return matrix._replace(weights=Weights(value, m, v, free), skipped=Skipped(*skipped))


def settled(matrix: Lazy) -> Weights:
    *weights, free = matrix.weights
    changed = *matrix.skipped, *weights
    *_, value, m, v = _in_place("settle", changed, free, np.float32(EPSILON))
    return Weights(value, m, v, free)


def dense_step(
    weights: Weights, x: jax.Array, delta: jax.Array, rates: Rates, count: jax.Array
) -> tuple[Weights, jax.Array]:
    read = weights.free, x, delta, _adam_numbers(rates, count)
    *arrays, back = _in_place("dense_step", weights[:3], *read, new=like(x))
    return Weights(*arrays, free=weights.free), back


def backward(
    matrix: Lazy, x: Sparse, delta: Sparse, gains: jax.Array | None, wants_back: bool
) -> tuple[Lazy, Gradients]:
    value, m, v, free = matrix.weights
    if _is_dense(x, value):
        return portable.backward(matrix, x, delta, gains, wants_back)
    new = [(x.values.shape if wants_back else (0,), jnp.float32), ((), jnp.float32)]
    read = value, free, *(matrix.pull or [_NOTHING] * 3), *_arrays(x), *_arrays(delta)
    if gains is None:
        *_, back, squares = _in_place("backward", [_NOTHING] * 2, *read, _NOTHING, new=new)
    else:
        m, v, back, squares = _in_place("backward", [m, v], *read, gains, new=new)
        matrix = matrix._replace(weights=Weights(value, m, v, free))
    return matrix, Gradients(back if wants_back else None, squares)


def integrated(matrix: Lazy, x: Sparse, delta: Sparse, rates: Rates, count: jax.Array) -> Lazy:
    assert matrix.integral is not None
    if _is_dense(x, matrix.integral):
        return portable.integrated(matrix, x, delta, rates, count)
    read = *matrix.weights, *_arrays(x), *_arrays(delta), _adam_numbers(rates, count)
    return matrix._replace(integral=_in_place("integrate", [matrix.integral], *read)[0])


def tie(weights: Weights, cue: Cue) -> Tied:
    results = [(weights.value.shape[1:], jnp.float32)] * 7
    *sums, drift, m, v = call("tie", results, *weights, *cue, cue.scale)
    return Tied(*sums, scale=cue.scale, keep=jnp.ones(()), drift=drift, m=m, v=v)


def tied_step(tied: Tied, gradient: jax.Array, rates: Rates, count: jax.Array) -> Tied:
    read = tied.scale, gradient, _adam_numbers(rates, count)
    return Tied(*tied[:-4], *_in_place("tied_step", tied[-4:], *read))


def untie(weights: Weights, cue: Cue, tied: Tied) -> Weights:
    read = weights.free, *cue, tied.scale, *tied[-4:]
    return Weights(*_in_place("untie", weights[:3], *read), free=weights.free)
