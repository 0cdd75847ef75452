"""How many rows of the second layer a step of the sparse engine reads, in real training."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import adn_jax as adn
from adn_jax.arithmetic import divide_up
from adn_jax.training.engines.sparse.portable import BLOCK_ROWS
from adn_jax.training.setup import Setup
from experiments.benchmarks.workloads import first_run

BATCHES = 16  # Sampled before every epoch, so those of a task's first steps count in full.


def _rows_of_some_batches(setup: Setup, state: adn.State) -> jax.Array:
    tasks, size = setup.tasks, setup.batch_size
    batch = tasks.batch(tasks.train, state.task, jnp.arange(BATCHES * size))
    _, (first_layer, *_) = setup.engine.predictor(setup, state, state.task)(batch.x)
    return (first_layer != 0).reshape(BATCHES, size, -1).any(axis=1).sum(axis=1)


def rows_in_use(preset: str, changes: dict[str, Any], seeds: int) -> dict[str, float]:
    """Means over steps: of one run's rows, and of the blocks that the wave's fullest run needs."""
    learner = first_run(preset, changes).learner
    count = jax.jit(lambda state, tasks: learner.call(_rows_of_some_batches, tasks, state))

    def by_epoch(seed: int) -> Iterator[np.ndarray]:
        tasks = first_run(preset, changes | {"first_seed": seed}).tasks
        state = learner.init(jax.random.key(seed), tasks)
        while not state.finished:
            yield np.asarray(count(state, tasks))
            state, _ = learner.epoch(state, tasks)
            if state.task_done:
                state = learner.next_task(state, tasks)

    runs = [list(by_epoch(seed)) for seed in range(seeds)]
    wave = np.array(list(itertools.zip_longest(*runs, fillvalue=np.zeros(BATCHES, int))))
    return {
        "rows": float(np.concatenate(runs).mean()),
        "blocks": float(divide_up(wave.max(axis=1), BLOCK_ROWS).mean()),
    }
