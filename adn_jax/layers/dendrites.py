"""Gates units by their dendrites' response to a context."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.layers.masks import masked_weights
from adn_jax.layers.precision import full_precision
from adn_jax.layers.watching import marked


def segment_responses(segments: jax.Array, context: jax.Array) -> jax.Array:
    """Computes every segment's response to a context, as `[..., segment, unit]`.

    Args:
        segments: the dendrite weights `[context, segment, unit]`.
        context: one or more contexts `[..., context]`.

    >>> segment_responses(jnp.ones((3, 1, 2)), jnp.array([1.0, 0, 1])).tolist()
    [[2.0, 2.0]]
    """
    with full_precision():
        return jnp.tensordot(context, segments, axes=1)


def _of_segment(responses: jax.Array, chosen: jax.Array) -> jax.Array:
    is_chosen = chosen == jnp.arange(responses.shape[-2])[:, None]
    return jnp.where(is_chosen, responses, 0).sum(axis=-2)


def strongest_response(responses: jax.Array) -> jax.Array:
    """Picks each unit's response of largest magnitude, with its sign. The first wins a tie.

    Args:
        responses: an array `[..., segment, unit]`.

    >>> jax.jit(strongest_response)(jnp.array([[1.0, 2], [-3, 1]])).tolist()
    [-3.0, 2.0]
    """
    return _of_segment(responses, jnp.argmax(jnp.abs(responses), axis=-2, keepdims=True))


def _largest_response(responses: jax.Array) -> jax.Array:
    return _of_segment(responses, jnp.argmax(responses, axis=-2, keepdims=True))


def _attended_response(responses: jax.Array) -> jax.Array:
    return jnp.sum(jax.nn.softmax(responses, axis=-2) * responses, axis=-2)


# Each rule turns responses `[..., segment, unit]` into one response per unit.
GATINGS = {
    "absolute_max": strongest_response,
    "max": _largest_response,
    "attention": _attended_response,
}


def gate_of(responses: jax.Array, gating: str = "absolute_max") -> jax.Array:
    """Computes each unit's gate, from 0 to 1, from its segments' responses."""
    if gating not in GATINGS:
        raise InputError(f"`gating` must be one of {', '.join(GATINGS)}, not '{gating}'")
    return jax.nn.sigmoid(GATINGS[gating](responses))


def _gated(gating: str, y: jax.Array, context: jax.Array, segments: jax.Array) -> jax.Array:
    gate = gate_of(segment_responses(segments, context), gating)
    if not 1 < gate.ndim < y.ndim:
        return y * gate
    # An example's gate holds for all of its tokens or positions.
    return y * jnp.expand_dims(gate, range(gate.ndim - 1, y.ndim - 1))


class DendriticGate(nn.Module):
    """Multiplies each unit by the sigmoid of its strongest segment's response to the context.

    It is called with `y[..., unit]` and a context, which is one vector for the whole batch or one
    for each example. The method is that of Iyer et al., "Avoiding Catastrophe" (2022).

    Args:
        segments: the number of dendritic segments of each unit.
        sparsity: the share of each segment's weights that is masked.
        context_density: the share of a context that is non-zero. It scales the initial weights.
        frozen: keeps the segments in the collection `frozen`, where no optimiser reaches them.
        gating: `"absolute_max"`; `"max"` for the largest response; or `"attention"` for the
            responses' mean under a softmax of themselves.
        masks: `"fixed"`, or `"initial"` to let masked weights start at zero and then train.

    >>> gate, y, context = DendriticGate(segments=4), jnp.ones((2, 8)), jnp.ones(20)
    >>> jax.eval_shape(gate.init, jax.random.key(0), y, context)["params"]["segments"].shape
    (20, 4, 8)
    """

    segments: int
    sparsity: float = 0.9
    context_density: float = 0.05
    frozen: bool = False
    gating: str = "absolute_max"
    masks: str = "fixed"

    @nn.compact
    def __call__(self, y: jax.Array, context: jax.Array | None) -> jax.Array:
        name = "/".join(self.path) or "a dendritic gate"
        if context is None:
            raise InputError(f"{name} needs a context; give the tasks contexts, and pass them on")
        rows = zip(y.shape[:-1], context.shape[:-1], strict=False)
        if context.ndim <= y.ndim and any(1 not in pair and pair[0] != pair[1] for pair in rows):
            raise InputError(
                f"{name} got values of shape {y.shape} and contexts of shape {context.shape}; "
                "give one context, or one for each example"
            )
        shape = (context.shape[-1], self.segments, y.shape[-1])
        collection = "frozen" if self.frozen else "params"
        segments = masked_weights(
            self, "segments", shape, self.sparsity, self.context_density, collection, self.masks
        )
        gated = functools.partial(_gated, self.gating)
        return marked(self, "gate", gated, y, context, segments, gating=self.gating)
