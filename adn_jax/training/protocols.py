"""The two ways to present tasks: one after another, or all at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.tasks import Batch, Tasks


class Protocol(NamedTuple):
    """The order in which training meets the tasks' rows.

    Attributes:
        all_at_once: whether all tasks train together, and end with the best validation epoch.
        rows: `rows(tasks, task)` marks the training positions that hold a row.
        batch: `batch(tasks, task, positions)` returns the rows at some of those positions.
    """

    all_at_once: bool
    rows: Callable[[Tasks, jax.Array], jax.Array]
    batch: Callable[[Tasks, jax.Array, jax.Array], Batch]

    def turns(self, tasks: Tasks) -> int:
        """Returns how many values `state.task` takes."""
        return 1 if self.all_at_once else tasks.num_tasks

    def capacity(self, tasks: Tasks) -> int:
        """Returns the number of training positions in an epoch, padding included."""
        return tasks.train.capacity * (tasks.num_tasks if self.all_at_once else 1)


def _task_rows(tasks: Tasks, task: jax.Array) -> jax.Array:
    return jnp.arange(tasks.train.capacity) < tasks.train.count(task)


def _task_batch(tasks: Tasks, task: jax.Array, positions: jax.Array) -> Batch:
    return tasks.batch(tasks.train, task, positions)


def _rows_of_all_tasks(tasks: Tasks, _: jax.Array) -> jax.Array:
    return (jnp.arange(tasks.train.capacity) < jnp.asarray(tasks.train.counts)[:, None]).ravel()


def _batch_of_all_tasks(tasks: Tasks, _: jax.Array, positions: jax.Array) -> Batch:
    task, position = jnp.divmod(positions, tasks.train.capacity)
    batch = tasks.batch(tasks.train, task % tasks.num_tasks, position)
    return batch._replace(valid=batch.valid & (task < tasks.num_tasks))


PROTOCOLS = {
    "continual": Protocol(False, _task_rows, _task_batch),
    "multi_task": Protocol(True, _rows_of_all_tasks, _batch_of_all_tasks),
}
