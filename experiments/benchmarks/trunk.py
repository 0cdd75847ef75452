"""Times an ADN of 2×2048 at κ 1% behind a small convolutional trunk, on both engines.

    python -m experiments.benchmarks.trunk
    adn run experiments/benchmarks/trunk.py

Measuring takes about two minutes on two cores, and needs Linux. `adn run` trains the same net for
a few epochs, without timing it.
"""

import time
from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import optax
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.processes import measure
from experiments.benchmarks.saved import RESULTS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables

PATH = RESULTS / "trunk.json"
# Each trunk has its last convolution's channels, and whether it is frozen.
TRUNKS = {
    "196 features": (4, False),
    "196 features, frozen": (4, True),
    "784 features": (16, False),
}
ENGINES = ("dense", "sparse")
TIMED_EPOCHS = 3


class Trunk(nn.Module):
    """Turns an image of 28×28 into 7×7 features for each channel."""

    channels: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(8, (3, 3), strides=2)(images))
        return nn.relu(nn.Conv(self.channels, (3, 3), strides=2)(x))


def model(outputs: int, channels: int = 4, frozen: bool = False) -> adn.models.ADN:
    return adn.models.ADN(outputs, (2048, 2048), 0.01, trunk=Trunk(channels), frozen_trunk=frozen)


def noisy_patterns(seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Makes two tasks, each with ten random images under noise as its classes."""
    rng = np.random.default_rng(seed)
    labels = np.arange(2560) % 10
    patterns = rng.normal(size=(2, 10, 28, 28, 1))
    return [
        (own[labels] + 3 * rng.normal(size=(len(labels), 28, 28, 1)), labels) for own in patterns
    ]


def get_config() -> ConfigDict:
    changes = {"seeds": 1, "train.max_epochs": 4, "task.task_vector": "none"}
    own = {"models": {"trunk": model}, "variants": "trunk", "task.source": noisy_patterns}
    return adn.preset("own_data", changes | own)


def time_epochs(engine: str, channels: int, frozen: bool) -> Figures:
    """Times epochs of 64 steps with their validation, after a first one that compiles."""
    tasks = adn.tasks.labelled_tasks(noisy_patterns(0), train_fraction=0.8, split_seed=0)
    tasks = adn.tasks.with_cues(tasks, contexts="u", task_vectors=None)
    learner = adn.learner(model(10, channels, frozen), optax.adamw(5e-4), engine=engine)
    state, seconds = learner.init(jax.random.key(0), tasks), []
    for _ in range(1 + TIMED_EPOCHS):
        started = time.perf_counter()
        state, info = jax.block_until_ready(learner.epoch(state, tasks))
        seconds.append(time.perf_counter() - started)
    return {"epoch_seconds": float(np.median(seconds[1:])), "loss": float(info.loss)}


def measurements() -> dict[str, Callable[[], Figures]]:
    return {
        f"{trunk}, {engine}": partial(measure, "trunk.time_epochs", engine, *settings)
        for trunk, settings in TRUNKS.items()
        for engine in ENGINES
    }


def tables() -> Tables:
    saved = load(PATH)
    table = [["Trunk", "Dense, s an epoch", "Sparse, s an epoch", "Speed-up"]]
    for trunk in TRUNKS:
        dense, sparse = (saved[f"{trunk}, {engine}"]["epoch_seconds"] for engine in ENGINES)
        table.append([trunk, f"{dense:.2f}", f"{sparse:.2f}", f"**{dense / sparse:.1f}×**"])
    return {"trunk": table}


def main() -> None:
    take_missing(PATH, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
