"""Our side of the benchmarks that use the pure core."""

import time
from typing import Any

import jax

from experiments.benchmarks.workloads import first_run


def time_epoch(preset: str, changes: dict[str, Any], rows: int | None = None) -> dict[str, Any]:
    """A task's second epoch. `rows` times a part of it, and scales."""
    _, tasks, _, learner = first_run(preset, changes | ({"task.num_samples": rows} if rows else {}))
    state, _ = jax.block_until_ready(learner.epoch(learner.init(jax.random.key(0), tasks), tasks))
    started = time.perf_counter()
    jax.block_until_ready(learner.epoch(state, tasks))
    seconds = time.perf_counter() - started
    scale = first_run(preset, changes).tasks.train.capacity / tasks.train.capacity
    return {"epoch_seconds": seconds * scale}


def time_train(preset: str, changes: dict[str, Any]) -> dict[str, Any]:
    """One run through `learner.train`. The caller times the process."""
    _, tasks, _, learner = first_run(preset, changes)
    _, history = learner.train(jax.random.key(0), tasks)
    return {"engine": learner.engine, "epochs": int(history.epochs.sum())}
