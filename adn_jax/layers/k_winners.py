"""κ-winner-take-all (κWTA), which lets only the most active units of a layer fire."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.layers.shares import count_of
from adn_jax.layers.watching import marked

DUTY_CYCLE_ROWS = 1000  # A duty cycle is a moving mean over about this many rows.


def num_winners(kappa: float, units: int) -> int:
    """Returns `round(kappa * units)`, and refuses a result of no unit or more than all.

    Args:
        kappa: the share of the units that win.
        units: the width of the layer.

    >>> num_winners(0.01, 2048)
    20
    """
    k = count_of(kappa, units, "`kappa`")
    if k < 1:
        raise InputError(
            f"`kappa={kappa}` leaves no winner in a layer of {units}; "
            f"use at least {1 / units:.3g}, or a wider layer"
        )
    if k > units:
        raise InputError(f"`kappa={kappa}` is a fraction of the layer; use at most 1")
    return k


def spread(values: jax.Array, winners: jax.Array, units: int) -> jax.Array:
    """Builds an array `[..., units]` that holds `values` at `winners` and zero elsewhere."""
    zeros = jnp.zeros((*values.shape[:-1], units), values.dtype)
    # This is `put_along_axis`, which cannot be exported with a symbolic batch.
    rows = [jax.lax.broadcasted_iota(int, winners.shape, axis) for axis in range(winners.ndim - 1)]
    return zeros.at[*rows, winners].set(values)


def k_winners(y: jax.Array, k: int, boosts: jax.Array | None = None) -> jax.Array:
    """Keeps the `k` largest units of each row and zeroes the others. The first wins a tie.

    Args:
        y: the values `[..., unit]`.
        k: the number of winners.
        boosts: a factor for each unit, which changes its rank but not its value.

    >>> jax.jit(k_winners, static_argnums=1)(jnp.array([3.0, 1, 2]), 2).tolist()
    [3.0, 0.0, 2.0]
    """
    return marked(None, "winners", functools.partial(_largest, k), y, boosts, k=k, boost=0.0)


def _largest(k: int, y: jax.Array, boosts: jax.Array | None) -> jax.Array:
    # Winners are chosen by index, since a threshold would let every tied unit through.
    _, winners = jax.lax.top_k(jax.lax.stop_gradient(y if boosts is None else y * boosts), k)
    return spread(jnp.take_along_axis(y, winners, axis=-1), winners, y.shape[-1])


class DutyCycles(NamedTuple):
    """A moving mean of how often each unit of a layer fires."""

    duty_cycle: jax.Array
    period: jax.Array  # The mean covers this many rows so far.

    def boosts(self, strength: float) -> jax.Array:
        return jnp.exp(-strength * self.duty_cycle)

    def after(self, firing_rates: jax.Array, rows: int) -> "DutyCycles":
        period = jnp.minimum(self.period + rows, max(DUTY_CYCLE_ROWS, rows))
        change = (firing_rates - self.duty_cycle) * rows / period
        return DutyCycles(self.duty_cycle + change, period)


class KWinners(nn.Module):
    """Lets a share `kappa` of the units fire for each example. Negative values can win.

    Args:
        kappa: the share of the units that win.
        boost: how strongly units that seldom fire are favoured. As in Numenta's layer, units are
            ranked by `y * exp(-boost * duty_cycle)`. The duty cycles lie in the collection
            `boosting`, and are updated in training, when the random stream `noise` is given.

    >>> jax.jit(KWinners(kappa=0.5).apply)({}, jnp.array([[-4.0, -1, -3, -2]])).tolist()
    [[0.0, -1.0, 0.0, -2.0]]
    """

    kappa: float
    boost: float = 0.0

    @nn.compact
    def __call__(self, y: jax.Array) -> jax.Array:
        units = y.shape[-1]
        k = num_winners(self.kappa, units)

        def choose(boosts: jax.Array | None) -> jax.Array:
            largest = functools.partial(_largest, k)
            return marked(self, "winners", largest, y, boosts, k=k, boost=self.boost)

        if not self.boost:
            return choose(None)
        duty_cycle = self.variable("boosting", "duty_cycle", jnp.zeros, units, jnp.float32)
        period = self.variable("boosting", "period", jnp.zeros, (), jnp.float32)
        so_far = DutyCycles(duty_cycle.value, period.value)
        winners = choose(so_far.boosts(self.boost))
        if self.has_rng("noise") and self.is_mutable_collection("boosting"):
            fired = (winners > 0).reshape(-1, units)
            duty_cycle.value, period.value = so_far.after(fired.mean(axis=0), len(fired))
        return winners
