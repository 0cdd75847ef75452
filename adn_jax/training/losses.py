"""Losses. Labels are classes `[row]` for cross-entropy, and bits `[row, output]` otherwise."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

PerRow = Callable[[jax.Array, jax.Array], jax.Array]


class Loss(NamedTuple):
    """Functions from logits and labels to one number per row."""

    value: PerRow
    correct: PerRow
    # Hinge loss has no gradient past its margin, so a Fisher needs a likelihood of its own.
    negative_log_likelihood: PerRow


def _hinge(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jax.nn.relu(1 - (2 * labels - 1) * logits).mean(axis=-1)


def _logistic(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, labels), axis=-1)


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, labels))


def _bits_correct(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean((logits > 0) == (labels > 0), axis=-1)


def _class_correct(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return (logits.argmax(axis=-1) == labels).astype(jnp.float32)


LOSSES = {
    "hinge": Loss(_hinge, _bits_correct, _logistic),
    "binary_cross_entropy": Loss(_logistic, _bits_correct, _logistic),
    "cross_entropy": Loss(_cross_entropy, _class_correct, _cross_entropy),
}


def valid_sum(values: jax.Array, valid: jax.Array) -> jax.Array:
    """The sum over the rows that are not padding."""
    return jnp.where(valid, values, 0).sum()


def valid_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    """The mean over the rows that are not padding; zero if there is none."""
    return valid_sum(values, valid) / jnp.maximum(valid.sum(), 1)
