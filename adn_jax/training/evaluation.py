"""Means over the rows of a split, in blocks of bounded size."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from adn_jax.probes.subnets import fires
from adn_jax.tasks import Batch, Split, Tasks
from adn_jax.training.learner import Learner, Trainee
from adn_jax.training.losses import valid_sum

BLOCK_ROWS = 256


def split_mean(tasks: Tasks, split: Split, task: jax.Array, total: Callable[[Batch], Any]) -> Any:
    """Adds up `total`, a sum over a batch's valid rows, and divides by the number of rows."""
    blocks = -(-split.capacity // BLOCK_ROWS)
    positions = jnp.arange(blocks * -(-split.capacity // blocks)).reshape(blocks, -1)
    totals = jax.lax.map(lambda block: total(tasks.batch(split, task, block)), positions)
    return jax.tree.map(lambda leaf: leaf.sum(axis=0) / split.count(task), totals)


def accuracy(learner: Learner, trainee: Trainee, split: Split, task: jax.Array) -> jax.Array:
    """The accuracy on a task whose identity is given."""
    predict = learner.engine.predictor(learner, trainee, task)

    def correct(batch: Batch) -> jax.Array:
        return valid_sum(learner.loss.correct(predict(batch.x)[0], batch.labels), batch.valid)

    return split_mean(learner.tasks, split, task, correct)


def mean_activity(
    learner: Learner,
    trainee: Trainee,
    split: Split,
    task: jax.Array,
    measure: Callable[[jax.Array], Any],
) -> list[Any]:
    """Each hidden layer's mean of `measure(activation)`, one or more arrays, over a task."""
    predict = learner.engine.predictor(learner, trainee, task)

    def total(batch: Batch) -> list[Any]:
        layers = [measure(layer.reshape(len(layer), -1)) for layer in predict(batch.x)[1]]
        return jax.tree.map(lambda own: batch.valid.astype(jnp.float32) @ own, layers)

    return split_mean(learner.tasks, split, task, total)


def win_rates(learner: Learner, trainee: Trainee, split: Split, task: jax.Array) -> list[jax.Array]:
    """Each hidden layer's share of a task's rows on which a neuron fires."""
    return mean_activity(learner, trainee, split, task, fires)


def nearest_mean(x: jax.Array, means: jax.Array, seen: jax.Array) -> jax.Array:
    """For each row, the task among the first `seen` whose mean input is nearest."""
    distance = jnp.sum(means**2, axis=1) - 2 * x @ means.T
    return jnp.where(jnp.arange(len(means)) < seen, distance, jnp.inf).argmin(axis=1)


def inferred_accuracy(
    learner: Learner, trainee: Trainee, split: Split, task: jax.Array, seen: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The accuracy when each row gets the cues of its nearest mean, and how often that is right."""
    tasks = learner.tasks

    def correct(batch: Batch) -> tuple[jax.Array, jax.Array]:
        guess = nearest_mean(batch.x, tasks.means, seen)

        # One pass per task guessed costs far less than a context per row.
        def score_next_guess(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            waiting, total = carry
            cue = guess[waiting.argmax()]
            logits, _ = learner.engine.predictor(learner, trainee, cue)(batch.x)
            rows = waiting & (guess == cue)
            right = learner.loss.correct(logits, batch.labels)
            return waiting & ~rows, total + valid_sum(right, rows)

        start = (batch.valid, jnp.zeros(()))
        _, total = jax.lax.while_loop(lambda carry: carry[0].any(), score_next_guess, start)
        return total, valid_sum(guess == task, batch.valid)

    return split_mean(tasks, split, task, correct)
