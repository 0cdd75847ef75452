"""The engine's heavy operations in pure JAX. `native` has the same ones in C++."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.engines.sparse.adam import Lazy, Weights, caught_up, change, stepped, with_gradient
from adn_jax.engines.sparse.tied import tie as tie
from adn_jax.engines.sparse.tied import tied_step as tied_step
from adn_jax.engines.sparse.tied import untie as untie
from adn_jax.layers.k_winners import spread
from adn_jax.training.optimizers import Rates

Tree = TypeVar("Tree")
BLOCK_ROWS = 64
# Above this share of non-zero inputs, XLA's matrix product beats its gather.
GATHER_DENSITY = 0.04


class Sparse(NamedTuple):
    """A batch `[example, units]` by its non-zero entries; without `places`, by all of them."""

    values: jax.Array
    places: jax.Array | None = None

    def dense(self, units: int) -> jax.Array:
        return self.values if self.places is None else spread(self.values, self.places, units)

    def used(self, units: int) -> jax.Array:
        """Marks the units that some example has an entry for."""
        if self.places is None:
            return jnp.ones(units, bool)
        return jnp.zeros(units, bool).at[self.places].set(True)

    def at_places(self, per_unit: jax.Array) -> jax.Array:
        """Looks up each entry's unit in `[unit]` or `[example, unit]`. The result broadcasts."""
        if self.places is None:
            return per_unit
        if per_unit.ndim == 1:
            return per_unit[self.places]
        return jnp.take_along_axis(per_unit, self.places, axis=1)

    def unit_sums(self, units: int) -> jax.Array:
        if self.places is None:
            return self.values.sum(axis=0)

        def scattered() -> jax.Array:
            return jnp.zeros(units, self.values.dtype).at[self.places].add(self.values)

        def in_order() -> jax.Array:  # A GPU's scatter adds in whichever order its threads arrive.
            return self.dense(units).sum(axis=0)

        return jax.lax.platform_dependent(cpu=scattered, default=in_order)


class Gradients(NamedTuple):
    """The gradient of the input's values, if asked for, and the squared norm of the weights' one.

    The zeros of an input without `places` get no gradient, as is right after a ReLU.
    """

    back: jax.Array | None
    squares: jax.Array


@jax.custom_batching.custom_vmap
def largest_in_wave(count: jax.Array) -> jax.Array:
    """Returns the largest count under `vmap`, since a bound for each run would slow a loop down."""
    return count.max()


@largest_in_wave.def_vmap
def _over_runs(size: int, batched: list[bool], counts: jax.Array) -> tuple[jax.Array, bool]:
    return largest_in_wave(counts), False


def _on_rows(
    function: Callable[[Tree], Tree], arrays: Tree, rows: jax.Array, most: int, units: int
) -> Tree:
    """Applies `function` to the marked `rows` of all arrays. At `most` that many are marked."""
    if most >= len(rows) or units == 1:

        def where(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(rows[:, None], new, old)

        return jax.tree.map(where, function(arrays), arrays)
    (index,) = jnp.nonzero(rows, size=most + -most % BLOCK_ROWS, fill_value=len(rows))

    def block(number: jax.Array, arrays: Tree) -> Tree:
        chosen = index.reshape(-1, BLOCK_ROWS)[number]
        before = jax.tree.map(lambda array: array.at[chosen].get(mode="clip"), arrays)

        def put(array: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
            return array if new is old else array.at[chosen].set(new, mode="drop")

        return jax.tree.map(put, arrays, function(before), before)

    blocks = largest_in_wave(jnp.asarray(divide_up(rows.sum(), BLOCK_ROWS)))
    return jax.lax.fori_loop(0, blocks, block, arrays)


def product(x: Sparse, matrix: jax.Array) -> jax.Array:
    values, places = x
    if places is None or places.shape[1] > GATHER_DENSITY * len(matrix):
        return x.dense(len(matrix)) @ matrix

    def terms(values: jax.Array, places: jax.Array) -> jax.Array:
        return values[..., None] * matrix.at[places].get(mode="clip")

    def at_once() -> jax.Array:
        return terms(values, places).sum(axis=1)

    def in_turn() -> jax.Array:  # On a CPU, XLA would write all the terms out.
        def add(total: jax.Array, column: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            return total + terms(*column), None

        zeros = jnp.zeros((len(values), matrix.shape[1]))
        return jax.lax.scan(add, zeros, (values.T, places.T), unroll=4)[0]

    return jax.lax.platform_dependent(cpu=in_turn, default=at_once)


def dense_product(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return x @ matrix


def winners(y: jax.Array, offset: jax.Array, gate: jax.Array, k: int) -> Sparse:
    """Finds each example's k largest `(y + offset) * gate`, with their values before the gate.

    The offset and the gate are `[unit]`, or `[example, unit]`.
    """
    found = Sparse(*jax.lax.top_k((y + offset) * gate, k))
    return found._replace(values=found.at_places(y) + found.at_places(offset))


def winners_of_product(
    x: Sparse, matrix: jax.Array, offset: jax.Array, gate: jax.Array, k: int
) -> Sparse:
    return winners(product(x, matrix), offset, gate, k)


def for_scattered_reads(weights: Weights) -> Weights:
    """Returns the weights unchanged. The native version moves them to huge pages."""
    return weights


def _catch_up(weights: Weights, factors: jax.Array, rows: jax.Array, most: int) -> Weights:
    """Applies their skipped updates to the marked `rows`."""

    def update(arrays: tuple[Weights, jax.Array]) -> tuple[Weights, jax.Array]:
        weights, factors = arrays
        return caught_up(weights, factors.T), factors

    updated, _ = _on_rows(update, (weights, factors.T), rows, most, weights.value.shape[1])
    return updated


def _in_use(matrix: Lazy, x: Sparse) -> tuple[jax.Array, int]:
    """Marks the rows that a step reads or pulls, and gives a bound on their number."""
    rows = x.used(len(matrix.weights.value))
    return (rows, x.values.size) if matrix.pull is None else (rows | matrix.pull.rows, len(rows))


def begin_step(matrix: Lazy, x: Sparse, rates: Rates, count: jax.Array) -> Lazy:
    """Brings the rows in use up to date, and records this step's update as skipped by all."""
    skipped, (rows, most) = matrix.skipped.before_step(rates), _in_use(matrix, x)
    weights = _catch_up(matrix.weights, skipped.factors(), rows, most)
    return matrix._replace(weights=weights, skipped=skipped.cleared(rows).after_step(rates, count))


def settled(matrix: Lazy) -> Weights:
    """Returns the weights with all skipped updates applied."""
    return caught_up(matrix.weights, matrix.skipped.factors())


def dense_step(
    weights: Weights, x: jax.Array, delta: jax.Array, rates: Rates, count: jax.Array
) -> tuple[Weights, jax.Array]:
    """Takes AdamW's step on a product, and returns the gradient of the inputs that are not zero."""
    back = jnp.where(x != 0, delta @ weights.value.T, 0)
    return stepped(weights, x.T @ delta, rates, count), back


class _Rows(NamedTuple):
    """What the backward pass reads and writes, by row of the matrix."""

    weights: Weights
    pull: tuple[jax.Array, ...]
    x: jax.Array
    back: jax.Array
    squares: jax.Array


def backward(
    matrix: Lazy, x: Sparse, delta: Sparse, gains: jax.Array | None, wants_back: bool
) -> tuple[Lazy, Gradients]:
    """Takes the gradient of `product` and of the pull. With two `gains`, it enters the moments."""
    inputs, units = matrix.weights.value.shape
    x_rows, deltas = x.dense(inputs).T, delta.dense(units)

    def take_gradient(rows: _Rows) -> _Rows:
        weights, gradient = rows.weights, rows.x @ deltas
        if rows.pull:
            anchor, stiffness = rows.pull
            gradient += stiffness * (weights.value - anchor)
        gradient = jnp.where(weights.free, gradient, 0)
        return rows._replace(
            weights=weights if gains is None else with_gradient(weights, gradient, gains),
            back=weights.value @ deltas.T,
            squares=jnp.sum(gradient**2, axis=1, keepdims=True),
        )

    pull = matrix.pull[:2] if matrix.pull else ()
    rows = _Rows(matrix.weights, pull, x_rows, jnp.zeros_like(x_rows), jnp.zeros((inputs, 1)))
    rows = _on_rows(take_gradient, rows, *_in_use(matrix, x), units)
    if x.places is None:
        back = jnp.where(x.values != 0, rows.back.T, 0)
    else:
        back = jnp.take_along_axis(rows.back.T, x.places, axis=1)
    found = Gradients(back if wants_back else None, rows.squares.sum())
    return matrix if gains is None else matrix._replace(weights=rows.weights), found


def integrated(matrix: Lazy, x: Sparse, delta: Sparse, rates: Rates, count: jax.Array) -> Lazy:
    """Takes this step's update, times the gradient of `product`, from the integral."""
    assert matrix.integral is not None
    inputs, units = matrix.integral.shape
    gradient = x.dense(inputs).T @ delta.dense(units)
    return matrix._replace(
        integral=matrix.integral - gradient * change(matrix.weights, rates, count)
    )
