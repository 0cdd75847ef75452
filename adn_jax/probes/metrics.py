"""Summaries of an accuracy matrix `[i, j]`: the test accuracy on task j after task i.

Those that compare tasks are `None` for a single task.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def average_accuracy(accuracy: ArrayLike) -> jax.Array:
    """After each task, the mean accuracy on the tasks so far."""
    accuracy = jnp.asarray(accuracy)
    return jnp.tril(accuracy).sum(axis=1) / jnp.arange(1, len(accuracy) + 1)


def forgetting(accuracy: ArrayLike) -> jax.Array | None:
    """The mean fall of the earlier tasks, from their best accuracy before the last task."""
    accuracy = jnp.asarray(accuracy)
    if len(accuracy) < 2:
        return None
    return jnp.mean(jnp.tril(accuracy)[:-1, :-1].max(axis=0) - accuracy[-1, :-1])


def backward_transfer(accuracy: ArrayLike) -> jax.Array | None:
    """The mean change of the earlier tasks' accuracy, from their own end to the last task's."""
    accuracy = jnp.asarray(accuracy)
    if len(accuracy) < 2:
        return None
    return jnp.mean(accuracy[-1, :-1] - jnp.diagonal(accuracy)[:-1])


def forward_transfer(accuracy: ArrayLike, untrained: ArrayLike) -> jax.Array | None:
    """The mean accuracy on a task just before it is trained, over that of the untrained net."""
    accuracy = jnp.asarray(accuracy)
    if len(accuracy) < 2:
        return None
    return jnp.mean(jnp.diagonal(accuracy, 1) - jnp.asarray(untrained)[1:])


def epochs_to_generalise(validation_accuracy: ArrayLike, target: ArrayLike) -> jax.Array:
    """The first epoch, from 1, at which a curve `[..., epoch]` reaches `target`; NaN if none."""
    reached = jnp.asarray(validation_accuracy) >= target
    return jnp.where(reached.any(axis=-1), reached.argmax(axis=-1) + 1, jnp.nan)


def epochs_saved(curve: ArrayLike, random_start_curve: ArrayLike, target: ArrayLike) -> jax.Array:
    """The share of a random start's epochs that a task saves by starting from earlier tasks."""
    warm, cold = (epochs_to_generalise(c, target) for c in (curve, random_start_curve))
    return 1 - warm / cold
