"""Lazy AdamW, for matrices of which a step reads only some rows.

A row that gets no gradient still moves, by its momentum and its decay. Unused rows skip these
updates, which are applied together, in closed form, at the row's next use.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.training.optimizers import EPSILON, Rates


class Weights(NamedTuple):
    """An array of weights, its two moments, and which of its entries train."""

    value: jax.Array
    m: jax.Array
    v: jax.Array
    free: jax.Array

    def with_part(self, place: Any, part: "Weights") -> "Weights":
        pairs = zip(self[:3], part, strict=False)
        value, m, v = (old.at[place].set(new, unique_indices=True) for old, new in pairs)
        return Weights(value, m, v, self.free)


class Skipped(NamedTuple):
    """For each row, the combined effect of the updates that it has skipped."""

    keep: jax.Array
    m_scale: jax.Array
    v_scale: jax.Array
    ratio: jax.Array  # This is m_scale / √v_scale, kept separately because both underflow.
    move: jax.Array  # This sums the steps per unit of m / √v, for where ε is negligible.
    tiny_move: jax.Array  # This sums them per unit of m / ε, for where v is negligible.

    @classmethod
    def nothing(cls, rows: int) -> "Skipped":
        one, zero = jnp.ones(rows), jnp.zeros(rows)
        return cls(keep=one, m_scale=one, v_scale=one, ratio=one, move=zero, tiny_move=zero)

    def factors(self) -> jax.Array:
        """Returns `[5, row]` for `caught_up`. Its ε is exact for one step and at both limits."""
        epsilon = EPSILON * jnp.where(self.tiny_move > 0, self.move / self.tiny_move, 1)
        return jnp.stack([self.keep, self.m_scale, self.v_scale, self.move, epsilon])

    def cleared(self, rows: jax.Array) -> "Skipped":
        """Forgets the skipped updates of `rows`, to which they have just been applied."""
        nothing = Skipped.nothing(len(rows))
        return Skipped(*(jnp.where(rows, *pair) for pair in zip(nothing, self, strict=True)))

    def before_step(self, rates: Rates) -> "Skipped":
        """Records the decay of the moments, which comes before a step's gradient is added."""
        return self._replace(
            m_scale=self.m_scale * rates.b1,
            v_scale=self.v_scale * rates.b2,
            ratio=self.ratio * (rates.b1 / rates.b2**0.5),
        )

    def after_step(self, rates: Rates, count: jax.Array) -> "Skipped":
        """Records the step's update for every row. Rows with a gradient also get it lazily."""
        first, second = rates.corrections(count)
        rate = rates.learning_rate / first
        return self._replace(
            keep=self.keep * rates.keep,
            move=self.move * rates.keep + rate * jnp.sqrt(second) * self.ratio,
            tiny_move=self.tiny_move * rates.keep + rate * self.m_scale,
        )


class Pull(NamedTuple):
    """A quadratic penalty on a matrix. Its gradient is `stiffness * (value - anchor)`."""

    anchor: jax.Array
    stiffness: jax.Array
    rows: jax.Array  # These have some stiffness, so they are in use at every step.

    @classmethod
    def of(cls, anchor: jax.Array, stiffness: jax.Array) -> "Pull":
        return cls(anchor, stiffness, (stiffness != 0).any(axis=1))


class Lazy(NamedTuple):
    """A matrix during an epoch.

    Attributes:
        weights: its rows are as they were at their last use.
        skipped: the updates since then.
        pull: the strategy's penalty on it, if any.
        integral: how far each weight has lowered the data loss in this epoch, if that is wanted.
    """

    weights: Weights
    skipped: Skipped
    pull: Pull | None = None
    integral: jax.Array | None = None


def caught_up(weights: Weights, factors: jax.Array) -> Weights:
    """Applies the skipped updates to weights and their moments."""
    keep, m_scale, v_scale, move, epsilon = factors[..., None]
    value, m, v, free = weights
    moved = keep * value - move * m / (jnp.sqrt(v) + epsilon)
    return Weights(jnp.where(free, moved, value), m * m_scale, v * v_scale, free)


def with_gradient(weights: Weights, gradient: jax.Array, gains: jax.Array) -> Weights:
    """Adds a gradient to moments that have already decayed."""
    m_gain, v_gain = gains
    return weights._replace(m=weights.m + m_gain * gradient, v=weights.v + v_gain * gradient**2)


def change(weights: Weights, rates: Rates, count: jax.Array) -> jax.Array:
    """Returns AdamW's update, from moments that have had the step's gradient."""
    (value, m, v, free), (first, second) = weights, rates.corrections(count)
    step = (m / first) / (jnp.sqrt(v / second) + EPSILON) + rates.weight_decay * value
    return jnp.where(free, -step * rates.learning_rate, 0)


def stepped(weights: Weights, gradient: jax.Array, rates: Rates, count: jax.Array) -> Weights:
    """Takes an ordinary step of AdamW."""
    decayed = weights._replace(m=rates.b1 * weights.m, v=rates.b2 * weights.v)
    weights = with_gradient(decayed, jnp.where(weights.free, gradient, 0), rates.gains)
    return weights._replace(value=weights.value + change(weights, rates, count))
