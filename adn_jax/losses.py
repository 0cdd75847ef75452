"""Losses, each with the score that results report."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from adn_jax.errors import InputError

PerRow = Callable[[jax.Array, jax.Array], jax.Array]
DONT_CARE = -1  # The label of a bit that may be either, under `masked_binary_cross_entropy`.
HIDDEN_LOGIT = -1e9  # It is finite, so that a row of a hidden class has a finite loss.


class Loss(NamedTuple):
    """A loss with its score, as functions that give one number for each row of a batch.

    Each function takes outputs `[row, output]` and labels. Labels are classes `[row]`, or bits or
    values `[row, output]`.

    Args:
        value: the loss that training lowers.
        score: what results report; higher is better. The default is the tasks' usual score.
        negative_log_likelihood: what EWC takes its Fisher from. The default is `value`.
        score_name: the score's name in tables and figures.
        explains_variance: whether the score is minus a squared error, to be reported as R².

    >>> absolute = Loss(
    ...     value=lambda y, labels: jnp.abs(y - labels).mean(axis=-1),
    ...     score=lambda y, labels: (jnp.abs(y - labels) < 0.1).mean(axis=-1),
    ...     score_name="share within 0.1",
    ... )
    >>> absolute.score(jnp.array([[1.0], [2.0]]), jnp.array([[1.0], [3.0]])).tolist()
    [1.0, 0.0]
    """

    value: PerRow
    score: PerRow | None = None
    # This is separate from `value` because hinge loss has no gradient past its margin.
    negative_log_likelihood: PerRow | None = None
    score_name: str = "score"
    explains_variance: bool = False


def _hinge(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jax.nn.relu(1 - (2 * labels - 1) * logits).mean(axis=-1)


def _logistic(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, labels), axis=-1)


def _masked_logistic(logits: jax.Array, labels: jax.Array) -> jax.Array:
    losses = optax.sigmoid_binary_cross_entropy(logits, labels)
    return jnp.mean(losses, axis=-1, where=labels != DONT_CARE)


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, labels))


def _squared_error(outputs: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean((outputs - labels) ** 2, axis=-1)


def _absolute_error(outputs: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean(jnp.abs(outputs - labels), axis=-1)


# A row's likelihood is the product over its outputs, so these add up where the losses average.
def _logistic_sum(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.sum(optax.sigmoid_binary_cross_entropy(logits, labels), axis=-1)


def _masked_logistic_sum(logits: jax.Array, labels: jax.Array) -> jax.Array:
    losses = optax.sigmoid_binary_cross_entropy(logits, labels)
    return jnp.sum(losses, axis=-1, where=labels != DONT_CARE)


def _squared_error_sum(outputs: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.sum((outputs - labels) ** 2, axis=-1)


def _absolute_error_sum(outputs: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.sum(jnp.abs(outputs - labels), axis=-1)


def _bits_correct(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean((logits > 0) == (labels > 0), axis=-1)


def _masked_bits_correct(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean((logits > 0) == (labels > 0), axis=-1, where=labels != DONT_CARE)


def _class_correct(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return (logits.argmax(axis=-1) == labels).astype(jnp.float32)


def _minus_squared_error(outputs: jax.Array, labels: jax.Array) -> jax.Array:
    return -_squared_error(outputs, labels)


LOSSES = {
    "hinge": Loss(_hinge, _bits_correct, _logistic_sum, "accuracy"),
    "binary_cross_entropy": Loss(_logistic, _bits_correct, _logistic_sum, "accuracy"),
    "masked_binary_cross_entropy": Loss(
        _masked_logistic, _masked_bits_correct, _masked_logistic_sum, "accuracy"
    ),
    "cross_entropy": Loss(_cross_entropy, _class_correct, _cross_entropy, "accuracy"),
    "squared_error": Loss(_squared_error, _minus_squared_error, _squared_error_sum, "R²", True),
    "absolute_error": Loss(_absolute_error, _minus_squared_error, _absolute_error_sum, "R²", True),
}
# Each loss needs one kind of label.
LABELS = {
    "hinge": "bits",
    "binary_cross_entropy": "bits",
    "masked_binary_cross_entropy": "bits with don't-cares",
    "cross_entropy": "classes",
    "squared_error": "values",
    "absolute_error": "values",
}
LossLike = str | Loss | PerRow | None


def complete_loss(loss: LossLike, default: str) -> Loss:
    """Returns `loss` as a `Loss` with all its functions set. `default` names the tasks' loss."""
    loss = default if loss is None else loss
    if isinstance(loss, str):
        return _named(loss, default)
    if not isinstance(loss, Loss):
        if not callable(loss):
            raise InputError(f"a loss is a name, a Loss or a function, not {loss!r:.40}")
        loss = Loss(loss)
    if loss.score is None:
        usual = _named(default, default)
        loss = usual._replace(
            value=loss.value, negative_log_likelihood=loss.negative_log_likelihood
        )
    return loss._replace(negative_log_likelihood=loss.negative_log_likelihood or loss.value)


def _named(name: str, default: str) -> Loss:
    if name not in LOSSES:
        raise InputError(f"unknown loss '{name}'; use {', '.join(LOSSES)}, or your own")
    if (name, default) == ("binary_cross_entropy", "masked_binary_cross_entropy"):
        return LOSSES[default]
    given = LABELS.get(default, LABELS[name])
    if given != LABELS[name] and (given, LABELS[name]) != ("bits", "values"):
        fitting = [other for other, labels in LABELS.items() if labels == given]
        raise InputError(
            f"the loss {name} needs {LABELS[name]} as labels, but these tasks have {given}; "
            f"use {' or '.join(fitting)}"
        )
    return LOSSES[name]


def among_classes(loss: Loss, classes: jax.Array) -> Loss:
    """Restricts a loss and its score to the outputs that the Boolean mask `classes` marks."""

    def hiding(function: PerRow) -> PerRow:
        return lambda logits, labels: function(jnp.where(classes, logits, HIDDEN_LOGIT), labels)

    names = ("value", "score", "negative_log_likelihood")
    return loss._replace(**{name: hiding(getattr(loss, name)) for name in names})  # pyright: ignore[reportArgumentType]


def valid_sum(values: jax.Array, valid: jax.Array) -> jax.Array:
    """Sums `values` over the rows that are not padding."""
    return jnp.where(valid, values, 0).sum()


def valid_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    """Averages `values` over the rows that are not padding, or returns zero if there are none."""
    return valid_sum(values, valid) / jnp.maximum(valid.sum(), 1)
