"""The benchmarks of the pure core, on the tasks and nets of the preset `parity1`."""

import time
from typing import Any

import flax.linen as nn
import jax
import optax

import adn_jax as adn

ROWS = 10_000


def parity_tasks(seed: int = 0, rows: int = ROWS) -> adn.tasks.Tasks:
    return adn.tasks.with_cues(adn.tasks.parity(seed, num_samples=rows), seed)


def parity_learner(model: nn.Module, engine: str) -> adn.Learner:
    train = adn.preset("parity1").train
    b1, b2 = train.betas
    rate, decay = train.learning_rate, train.weight_decay
    optimizer = optax.adamw(rate, b1, b2, weight_decay=decay)
    return adn.learner(model, optimizer, engine=engine, max_epochs=train.max_epochs)


def time_epoch(kappa: float, engine: str, rows: int) -> dict[str, Any]:
    """Times U_U's second epoch on `rows` rows, and scales that to the preset's number of rows."""
    tasks = parity_tasks(rows=rows)
    learner = parity_learner(adn.models.ADN(1, kappa=kappa), engine)
    state, _ = jax.block_until_ready(learner.epoch(learner.init(jax.random.key(0), tasks), tasks))
    started = time.perf_counter()
    jax.block_until_ready(learner.epoch(state, tasks))
    seconds = time.perf_counter() - started
    return {"epoch_seconds": seconds * ROWS / rows}


def time_train(engine: str) -> dict[str, Any]:
    """Trains U_U, or on the dense engine an MLP of 2×512. The caller times the process."""
    model = adn.models.MLP(1, hidden=(512, 512)) if engine == "dense" else adn.models.ADN(1)
    learner = parity_learner(model, engine)
    _, history = learner.train(jax.random.key(0), parity_tasks())
    return {"engine": learner.engine, "epochs": int(history.epochs.sum())}
