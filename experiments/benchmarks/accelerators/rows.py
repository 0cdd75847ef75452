"""Counts the rows of the second layer that a step of the sparse engine reads, in real training."""

import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import adn_jax as adn
from experiments.benchmarks.accelerators.internals import BLOCK_ROWS
from experiments.benchmarks.ours import parity_learner

BATCHES = 16  # They are sampled before every epoch, so a task's first steps count in full.
BATCH_SIZE = 32


def rows_in_use(model: adn.models.ADN, tasks_by_seed: list[adn.tasks.Tasks]) -> dict[str, float]:
    """Returns the mean rows of one run's step, and the mean blocks of the wave's fullest run."""
    learner = parity_learner(model, "sparse")

    @jax.jit
    def count(state: adn.State, tasks: adn.tasks.Tasks) -> jax.Array:
        batch = tasks.batch(tasks.train, state.task, jnp.arange(BATCHES * BATCH_SIZE))
        inputs = tasks.model_inputs(batch.x, state.task)
        _, (first_layer, *_) = adn.models.forward(model, state.variables, *inputs)
        return (first_layer != 0).reshape(BATCHES, BATCH_SIZE, -1).any(axis=1).sum(axis=1)

    def by_epoch(seed: int, tasks: adn.tasks.Tasks) -> Iterator[np.ndarray]:
        state = learner.init(jax.random.key(seed), tasks)
        while not state.finished:
            yield np.asarray(count(state, tasks))
            state, _ = learner.epoch(state, tasks)
            if state.task_done:
                state = learner.next_task(state, tasks)

    runs = [list(by_epoch(seed, tasks)) for seed, tasks in enumerate(tasks_by_seed)]
    wave = np.array(list(itertools.zip_longest(*runs, fillvalue=np.zeros(BATCHES, int))))
    return {
        "rows": float(np.concatenate(runs).mean()),
        "blocks": float(np.ceil(wave.max(axis=1) / BLOCK_ROWS).mean()),
    }
