"""Gating of units by their dendrites' response to a context."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.layers.masks import masked_weights
from adn_jax.layers.precision import full_precision


def segment_responses(segments: jax.Array, context: jax.Array) -> jax.Array:
    """`segments[context, segment, unit]` and `context[..., context]` to `[..., segment, unit]`."""
    with full_precision():
        return jnp.tensordot(context, segments, axes=1)


def _of_segment(responses: jax.Array, chosen: jax.Array) -> jax.Array:
    is_chosen = chosen == jnp.arange(responses.shape[-2])[:, None]
    return jnp.where(is_chosen, responses, 0).sum(axis=-2)


def strongest_response(responses: jax.Array) -> jax.Array:
    """Each unit's response of largest magnitude, sign kept; ties go to the lower segment."""
    return _of_segment(responses, jnp.argmax(jnp.abs(responses), axis=-2, keepdims=True))


def _largest_response(responses: jax.Array) -> jax.Array:
    return _of_segment(responses, jnp.argmax(responses, axis=-2, keepdims=True))


def _attended_response(responses: jax.Array) -> jax.Array:
    return jnp.sum(jax.nn.softmax(responses, axis=-2) * responses, axis=-2)


# Each turns responses `[..., segment, unit]` into one per unit.
GATINGS = {
    "absolute_max": strongest_response,
    "max": _largest_response,
    "attention": _attended_response,
}


def gate_of(responses: jax.Array, gating: str = "absolute_max") -> jax.Array:
    """Each unit's gate, from 0 to 1."""
    if gating not in GATINGS:
        raise InputError(f"unknown gating '{gating}'; use {', '.join(GATINGS)}")
    return jax.nn.sigmoid(GATINGS[gating](responses))


class DendriticGate(nn.Module):
    """Multiplies `y[..., units]` by the sigmoid of each unit's strongest segment response.

    The context is one vector for the whole batch, or one per example. `context_density` only
    scales the initial weights. Frozen segments lie in the collection `frozen`, where no
    optimiser and no weight decay reaches them. With `gating="max"` the largest response counts,
    and with `"attention"` their mean under a softmax of themselves.
    """

    segments: int
    sparsity: float = 0.9
    context_density: float = 0.05
    frozen: bool = False
    gating: str = "absolute_max"
    masks: str = "fixed"  # As in `SparseLinear`.

    @nn.compact
    def __call__(self, y: jax.Array, context: jax.Array) -> jax.Array:
        shape = (context.shape[-1], self.segments, y.shape[-1])
        collection = "frozen" if self.frozen else "params"
        segments = masked_weights(
            self, "segments", shape, self.sparsity, self.context_density, collection, self.masks
        )
        return y * gate_of(segment_responses(segments, context), self.gating)
