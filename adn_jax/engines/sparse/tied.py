"""Weights on an input that is constant within a task: a context, a task vector, a bias's 1.

A unit's weights on such a cue get proportional gradients, so from a fresh state Adam moves them
in step. One number per unit, the drift, stands for all of them during an epoch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.engines.sparse.adam import Weights, stepped
from adn_jax.training.optimizers import Rates


class Cue(NamedTuple):
    """The non-zero entries of a constant input, and the rows of weights that they meet."""

    rows: jax.Array
    values: jax.Array

    @classmethod
    def of(cls, vector: jax.Array, size: int | None, first_row: int = 0) -> "Cue":
        """`size` bounds the number of non-zero entries."""
        if size is None or size >= len(vector):
            return cls(first_row + jnp.arange(len(vector)), vector)
        rows = jax.lax.top_k(jnp.abs(vector), size)[1]
        return cls(first_row + rows, vector[rows])

    @property
    def scale(self) -> jax.Array:
        """The entries' mean magnitude. Using it for all of them changes only the effect of ε."""
        total = jnp.abs(self.values).sum()
        return jnp.where(total > 0, total / jnp.count_nonzero(self.values), 1)

    def column(self, like: jax.Array) -> jax.Array:
        return self.values.reshape(-1, *[1] * (like.ndim - 1))

    def response(self, weights: jax.Array) -> jax.Array:
        return jnp.sum(self.column(weights) * weights[self.rows], axis=0)


class Tied(NamedTuple):
    """Replaces the weights on a cue. The response is `frozen + keep·decaying + reach·drift`."""

    frozen: jax.Array
    decaying: jax.Array
    reach: jax.Array
    norm: jax.Array  # This is the cue's squared length on the weights that train.
    scale: jax.Array
    keep: jax.Array
    drift: jax.Array
    m: jax.Array
    v: jax.Array

    @property
    def response(self) -> jax.Array:
        return self.frozen + self.keep * self.decaying + self.reach * self.drift

    def squares(self, gradient: jax.Array) -> jax.Array:
        """Computes the squared norm of the weights' gradient from the gradient of the response."""
        return jnp.sum(self.norm * gradient**2)


def tied_step(tied: Tied, gradient: jax.Array, rates: Rates, count: jax.Array) -> Tied:
    """Takes one AdamW step, given the gradient of the response."""
    own = Weights(tied.drift, tied.m, tied.v, jnp.array(True))
    drift, m, v, _ = stepped(own, tied.scale * gradient, rates, count)
    return tied._replace(keep=rates.keep * tied.keep, drift=drift, m=m, v=v)


def tie(weights: Weights, cue: Cue) -> Tied:
    """Reduces the weights and moments on a cue to a few numbers for each unit."""
    value, m, v, free = (array[cue.rows] for array in weights)
    column = cue.column(value)
    live = jnp.where(free, column, 0)
    norm = jnp.sum(live**2, axis=0)
    factor = jnp.where(norm > 0, cue.scale / norm, 0)
    return Tied(
        frozen=jnp.sum((column - live) * value, axis=0),
        decaying=jnp.sum(live * value, axis=0),
        reach=jnp.abs(live).sum(axis=0),
        norm=norm,
        scale=cue.scale,
        keep=jnp.ones(()),
        drift=jnp.zeros_like(norm),
        m=factor * jnp.sum(live * m, axis=0),
        v=factor * cue.scale * jnp.where(free, v, 0).sum(axis=0),
    )


def untie(weights: Weights, cue: Cue, tied: Tied) -> Weights:
    """Restores ordinary weights and moments. Rows where the cue is zero only decay."""
    value, m, v, free = weights
    ratio = jnp.where(free[cue.rows], cue.column(value) / tied.scale, 0)
    value = jnp.where(free, tied.keep * value, value)
    return Weights(
        value.at[cue.rows].add(jnp.sign(ratio) * tied.drift, unique_indices=True),
        m.at[cue.rows].set(ratio * tied.m, unique_indices=True),
        v.at[cue.rows].set(ratio**2 * tied.v, unique_indices=True),
        free,
    )
