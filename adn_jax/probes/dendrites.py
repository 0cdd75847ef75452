"""Measures the gates of dendrites, and how far their weights have moved."""

import jax
import jax.numpy as jnp

from adn_jax.layers import segment_responses
from adn_jax.layers.dendrites import gate_of


def gates(segments: jax.Array, contexts: jax.Array, gating: str = "absolute_max") -> jax.Array:
    """Computes the gate `[task, unit]` that each neuron applies in each context.

    Args:
        segments: the dendrite weights `[context, segment, unit]`.
        contexts: each task's context, as `[task, context]`.
        gating: the layer's rule; see `layers.DendriticGate`.

    >>> jax.jit(gates)(jnp.zeros((2, 1, 1)), jnp.eye(2)).tolist()
    [[0.5], [0.5]]
    """
    return gate_of(segment_responses(segments, contexts), gating)


def segment_gates(segments: jax.Array, contexts: jax.Array) -> jax.Array:
    """Computes the gate `[task, segment, unit]` that each segment would apply alone.

    Args:
        segments: the dendrite weights `[context, segment, unit]`.
        contexts: each task's context, as `[task, context]`.

    >>> jax.jit(segment_gates)(jnp.zeros((2, 1, 1)), jnp.eye(2)).tolist()
    [[[0.5]], [[0.5]]]
    """
    return jax.nn.sigmoid(segment_responses(segments, contexts))


def chosen_segments(
    segments: jax.Array, contexts: jax.Array, gating: str = "absolute_max"
) -> jax.Array:
    """Finds the segment `[task, unit]` that responds most to each context.

    Args:
        segments: the dendrite weights `[context, segment, unit]`.
        contexts: each task's context, as `[task, context]`.
        gating: the layer's rule. Only `"absolute_max"` compares magnitudes.

    >>> jax.jit(chosen_segments)(jnp.array([[[1.0], [-2.0]]]), jnp.ones((1, 1))).tolist()
    [[1]]
    """
    responses = segment_responses(segments, contexts)
    return jnp.argmax(jnp.abs(responses) if gating == "absolute_max" else responses, axis=-2)


def weight_movement(segments: jax.Array, initial: jax.Array) -> jax.Array:
    """Computes DWM `[segment, unit]`, the largest change of any of a segment's weights.

    Args:
        segments: the dendrite weights `[context, segment, unit]`.
        initial: the same weights before training.

    >>> weight_movement(jnp.array([[[1.0]], [[-3.0]]]), jnp.zeros((2, 1, 1))).tolist()
    [[3.0]]
    """

    # This is a loop, since XLA would first write out the whole difference.
    def widen(largest: jax.Array, rows: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return jnp.maximum(largest, jnp.abs(rows[0] - rows[1])), None

    return jax.lax.scan(widen, jnp.zeros_like(segments[0]), (segments, initial))[0]


def activation_movement(segments: jax.Array, initial: jax.Array, contexts: jax.Array) -> jax.Array:
    """Computes DAM `[task, segment, unit]`, the change of a segment's response to each context.

    Args:
        segments: the dendrite weights `[context, segment, unit]`.
        initial: the same weights before training.
        contexts: each task's context, as `[task, context]`.

    >>> segments = jnp.array([[[1.0]], [[-3.0]]])
    >>> jax.jit(activation_movement)(segments, jnp.zeros((2, 1, 1)), jnp.eye(2)).tolist()
    [[[1.0]], [[3.0]]]
    """
    return jnp.abs(segment_responses(segments, contexts) - segment_responses(initial, contexts))
