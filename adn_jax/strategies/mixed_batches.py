"""Batches whose rows come from several tasks, as those of a buffer do."""

import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.losses import valid_mean
from adn_jax.strategies.base import Lesson, Params
from adn_jax.tasks import Batch


def distinct_draws(
    key: jax.Array, rows: int, filled: jax.Array, capacity: int
) -> tuple[jax.Array, jax.Array]:
    """Draws up to `rows` different numbers below `filled`, and marks those that are not padding."""
    priority = jnp.where(jnp.arange(capacity) < filled, jax.random.uniform(key, (capacity,)), -1)
    _, drawn = jax.lax.top_k(priority, min(rows, capacity))
    return drawn, drawn < filled


def mixed_logits(params: Params, batch: Batch, lesson: Lesson) -> jax.Array:
    """Computes each row's logits under its own task, while the model sees one task at a time.

    `batch.task` is one task, `[row]`, or `[group, 1]` for logits `[group, row, output]`.
    """
    tasks, task = lesson.tasks, jnp.asarray(batch.task)
    if task.ndim == 0:
        return lesson.logits(params, batch)
    if task.ndim == 2:
        axis = 0 if batch.x.ndim == 3 else None
        axes = Batch(axis, axis, axis, 0)  # pyright: ignore[reportArgumentType]
        return jax.vmap(lesson.logits, (None, axes))(params, batch._replace(task=task[:, 0]))
    if tasks.contexts is not None or tasks.task_vectors is not None:
        return _in_blocks(params, batch, lesson)

    # Where no input depends on the task, vmap computes a single pass for all tasks.
    every_task = jnp.arange(tasks.num_tasks)[:, None]
    logits = mixed_logits(params, batch._replace(task=every_task), lesson)
    return logits[task, jnp.arange(len(batch.x))]


def mean_loss(lesson: Lesson, batch: Batch, logits: jax.Array) -> jax.Array:
    """Computes the mean data loss of the rows that are not padding."""
    return valid_mean(lesson.loss.value(logits, batch.labels), batch.valid)


def _in_blocks(params: Params, batch: Batch, lesson: Lesson) -> jax.Array:
    """Sorts the rows into blocks of one task each, since a gate per row would cost far more."""
    num_tasks, rows = lesson.tasks.num_tasks, jnp.arange(len(batch.x))
    size = divide_up(len(rows), num_tasks)
    most_blocks = min(len(rows) // size + num_tasks, len(rows))
    running_counts = jnp.cumsum(batch.task[:, None] == jnp.arange(num_tasks), axis=0)
    rank_in_task = running_counts[rows, batch.task] - 1
    blocks_per_task = (running_counts[-1] + size - 1) // size
    first_block = jnp.cumsum(blocks_per_task) - blocks_per_task
    block = first_block[batch.task] + rank_in_task // size
    place = rank_in_task % size
    members = jnp.zeros((most_blocks, size), jnp.int32).at[block, place].set(rows)
    blocks = jax.tree.map(lambda field: field[members], batch)
    return mixed_logits(params, blocks._replace(task=blocks.task[:, :1]), lesson)[block, place]
