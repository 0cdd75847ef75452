"""Strategies that train on rows of earlier tasks beside the current one."""

from typing import Any

import jax
import jax.numpy as jnp

from adn_jax.tasks import Batch
from adn_jax.training.losses import valid_mean
from adn_jax.training.strategies.base import Lesson, Params, Strategy


def replay(capacity: int | None) -> Strategy:
    """Adds the earlier tasks' losses, on a buffer of `capacity` rows that they share equally.

    A task's training rows lie in random order, so its first few are its part of the buffer.
    Without a capacity every old row is kept, which is joint training.
    """

    def penalty(state: Any, params: Params, lesson: Lesson) -> jax.Array:
        tasks, earlier = lesson.tasks, lesson.tasks.num_tasks - 1
        if not earlier:
            return jnp.zeros(())
        old_tasks, kept = jnp.arange(earlier), jnp.asarray(tasks.train.counts)[:earlier]
        if capacity is not None:
            kept = jnp.minimum(kept, capacity // earlier + (old_tasks < capacity % earlier))
        shape = (earlier, -(-lesson.batch_size // earlier))
        positions = jax.random.randint(lesson.key, shape, 0, jnp.maximum(kept, 1)[:, None])

        # A small batch per task, since a context per row would cost a gate per row.
        def loss(batch: Batch) -> jax.Array:
            losses = lesson.loss.value(lesson.logits(params, batch), batch.labels)
            return valid_mean(losses, batch.valid)

        batches = jax.vmap(lambda *where: tasks.batch(tasks.train, *where))(old_tasks, positions)
        return jnp.where((old_tasks < lesson.task) & (kept > 0), jax.vmap(loss)(batches), 0).sum()

    return Strategy(penalty=penalty)


def joint() -> Strategy:
    """The upper bound: each task is trained together with all rows of those before it."""
    return replay(None)
