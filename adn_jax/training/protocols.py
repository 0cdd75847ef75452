"""The two ways to present tasks: one after another, or all at once."""

import jax
import jax.numpy as jnp

from adn_jax.tasks import Batch, Tasks
from adn_jax.training import evaluation
from adn_jax.training.learner import Learner, Trainee
from adn_jax.training.loop import Protocol

CONTINUAL = Protocol(
    stages=lambda tasks: tasks.num_tasks,
    rows=lambda tasks, task: jnp.arange(tasks.train.capacity) < tasks.train.count(task),
    batch=lambda tasks, task, positions: tasks.batch(tasks.train, task, positions),
    validate=lambda learner, trainee, task: evaluation.accuracy(
        learner, trainee, learner.tasks.validation, task
    ),
    keeps_best=False,
)


def _pooled_rows(tasks: Tasks, stage: jax.Array) -> jax.Array:
    return (jnp.arange(tasks.train.capacity) < tasks.train.counts[:, None]).ravel()


def _pooled_batch(tasks: Tasks, stage: jax.Array, positions: jax.Array) -> Batch:
    task, position = jnp.divmod(positions, tasks.train.capacity)
    batch = tasks.batch(tasks.train, task % tasks.num_tasks, position)
    return batch._replace(valid=batch.valid & (task < tasks.num_tasks))


def _pooled_validation(learner: Learner, trainee: Trainee, stage: jax.Array) -> jax.Array:
    split = learner.tasks.validation
    return jax.lax.map(
        lambda task: evaluation.accuracy(learner, trainee, split, task),
        jnp.arange(learner.tasks.num_tasks),
        # Small tasks go side by side; large ones in turn, to bound memory.
        batch_size=max(evaluation.BLOCK_ROWS // split.capacity, 1),
    ).mean()


MULTI_TASK = Protocol(
    stages=lambda tasks: 1,
    rows=_pooled_rows,
    batch=_pooled_batch,
    validate=_pooled_validation,
    keeps_best=True,
)

PROTOCOLS = {"continual": CONTINUAL, "multi_task": MULTI_TASK}
