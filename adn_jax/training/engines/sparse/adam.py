"""AdamW for matrices of which a step reads only some rows.

A row that gets no gradient still moves, by its momentum and its decay, but in closed form.
So each row keeps an account of what it is owed, which is paid when the row is next read.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.training.optimizers import EPSILON, Rates


class Weights(NamedTuple):
    """An array of weights, its two moments, and which of its entries train."""

    value: jax.Array
    m: jax.Array
    v: jax.Array
    free: jax.Array


class Owed(NamedTuple):
    """Per row, the effect of the steps since it was last brought up to date."""

    keep: jax.Array
    m_scale: jax.Array
    v_scale: jax.Array
    ratio: jax.Array  # m_scale / √v_scale, kept apart because both underflow.
    move: jax.Array  # The sum of the steps, per unit of m / √v, where ε is negligible.
    tiny_move: jax.Array  # The same per unit of m / ε, where v is negligible.

    @classmethod
    def nothing(cls, rows: int) -> "Owed":
        one, zero = jnp.ones(rows), jnp.zeros(rows)
        return cls(keep=one, m_scale=one, v_scale=one, ratio=one, move=zero, tiny_move=zero)

    def factors(self) -> jax.Array:
        """`[5, row]`, as `caught_up` takes them. The ε is exact for one step and at both limits."""
        epsilon = EPSILON * jnp.where(self.tiny_move > 0, self.move / self.tiny_move, 1)
        return jnp.stack([self.keep, self.m_scale, self.v_scale, self.move, epsilon])

    def paid(self, rows: jax.Array) -> "Owed":
        nothing = Owed.nothing(len(rows))
        return Owed(*(jnp.where(rows, *pair) for pair in zip(nothing, self, strict=True)))

    def before_step(self, rates: Rates) -> "Owed":
        """The moments decay; the step's gradient is then added to the rows that are paid."""
        return self._replace(
            m_scale=self.m_scale * rates.b1,
            v_scale=self.v_scale * rates.b2,
            ratio=self.ratio * (rates.b1 / rates.b2**0.5),
        )

    def after_step(self, rates: Rates, count: jax.Array) -> "Owed":
        """Every row is owed the step's update, those with a gradient too."""
        first, second = rates.corrections(count)
        rate = rates.learning_rate / first
        return self._replace(
            keep=self.keep * rates.keep,
            move=self.move * rates.keep + rate * jnp.sqrt(second) * self.ratio,
            tiny_move=self.tiny_move * rates.keep + rate * self.m_scale,
        )


def caught_up(weights: Weights, factors: jax.Array) -> Weights:
    keep, m_scale, v_scale, move, epsilon = factors[..., None]
    value, m, v, free = weights
    moved = keep * value - move * m / (jnp.sqrt(v) + epsilon)
    return Weights(jnp.where(free, moved, value), m * m_scale, v * v_scale, free)


def with_gradient(weights: Weights, gradient: jax.Array, gains: jax.Array) -> Weights:
    """Adds a gradient to moments that have already decayed."""
    m_gain, v_gain = gains
    return weights._replace(m=weights.m + m_gain * gradient, v=weights.v + v_gain * gradient**2)
