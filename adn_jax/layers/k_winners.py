"""κ-winner-take-all."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.errors import InputError


def num_winners(kappa: float, units: int) -> int:
    """`round(kappa * units)`, refused where that is no winner or more than all."""
    k = round(kappa * units)
    if k < 1:
        raise InputError(
            f"kappa={kappa} leaves no winner in a layer of {units}; "
            f"use kappa of at least {1 / units:.3g}, or a wider layer"
        )
    if k > units:
        raise InputError(f"kappa={kappa} is a fraction of the layer; use at most 1")
    return k


def spread(values: jax.Array, winners: jax.Array, units: int) -> jax.Array:
    """An array `[..., units]` that holds `values` at `winners` and zero elsewhere."""
    zeros = jnp.zeros((*values.shape[:-1], units), values.dtype)
    return jnp.put_along_axis(zeros, winners, values, axis=-1, inplace=False)


def k_winners(y: jax.Array, k: int) -> jax.Array:
    """Keeps the k largest of `y[..., units]`; ties go to the lower index."""
    # By index, since a threshold would let every tied unit through.
    _, winners = jax.lax.top_k(jax.lax.stop_gradient(y), k)
    return spread(jnp.take_along_axis(y, winners, axis=-1), winners, y.shape[-1])


class KWinners(nn.Module):
    """Lets a fraction `kappa` of the units fire for each example. Negative values can win."""

    kappa: float

    def __call__(self, y: jax.Array) -> jax.Array:
        return k_winners(y, num_winners(self.kappa, y.shape[-1]))
