"""Describes the run folders that a release wrote into tests/data.

Each lies in `NAME/folder`. Beside it, `reference.json` names its finished runs. Unless a correction
touches the folder, it also holds the entries that the release gave the other runs when nothing
stopped it; their arrays are `RUN.npz`.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import adn_jax as adn

TEST_DATA = Path(__file__).resolve().parents[1] / "data"

# Each checkpoint has this as its first epoch's loss, which no later epoch reads. A run that
# starts again also ends at the unbroken weights, but only one that resumes still has the mark.
MARK = 1234.5
# A warm start stores the absolute path of its source. In the fixtures, this stands for `TEST_DATA`.
PLACEHOLDER = "TEST_DATA/"
# Most cases train each task for three epochs.
SHORT = {
    "train.learning_rate": 0.01,
    "train.batch_size": 16,
    "train.max_epochs": 3,
    "train.target_accuracy": None,
}
# Modular Addition, in which no reader has a part.
SUMS = SHORT | {
    "task.source": "modular_addition",
    "task.primes": (7, 5, 3),
    "task.num_tasks": 2,
    "task.context_size": 6,
    "task.task_vector_size": 6,
    "task.vector_ones": 2,
    "task.input_noise": 0.1,
    "model.hidden": (16,),
    "model.kappa": 0.25,
    "model.dendrite_sparsity": 0.0,
    "variants": ("u_u",),
}


class Case(NamedTuple):
    """A folder in which seed 0 has finished, and `wave` later seeds were stopped together."""

    preset: str
    changes: dict[str, Any]
    stop_step: int = 4  # Epochs since the run began: the first of the second task.
    wave: int = 1
    unbegun: int = 0  # Further seeds, whose training had not begun.
    inputs: str = "inputs"  # The working directory, relative to the release's data.
    stopped_seed: int = 1
    begun_as: str | None = None  # A folder of an earlier release, which this one took up.
    shard: str | None = None  # The shard that was killed.
    correction: str | None = None  # Words of the one that keeps the folder from going on.

    def config(self, **selectors):
        seeds = 1 + self.wave + self.unbegun
        return adn.preset(self.preset, self.changes | {"seeds": seeds} | selectors)

    def run(self, config, out, **options):
        return adn.run(config, out, devices=1, runs_per_device=self.wave, quiet=True, **options)


class Release(NamedTuple):
    data: Path
    cases: dict[str, Case]  # The stopped folders.
    finished: tuple[str, ...] = ()  # The folders in which every run has finished.


def sample_of_tasks(tasks):
    """Enough of `Tasks` to notice other rows, another order, scaling or classes, as JSON."""
    sample = {"classes": tasks.classes and list(tasks.classes)}
    for name in ("train", "validation", "test"):
        split = getattr(tasks, name)
        first_rows = np.asarray(tasks.x)[np.asarray(split.rows)[:, :2]]
        sample[name] = {
            "counts": np.asarray(split.counts).tolist(),
            "row_sums": first_rows.sum(axis=-1).tolist(),
            "labels": np.asarray(split.labels)[:, :2].tolist(),
        }
    return sample


def sample_of_outputs(predictor):
    """The net's outputs on a few made-up rows, under the cues of its last task."""
    rows = np.random.RandomState(0).normal(size=(4, predictor.tasks.x.shape[1]))
    return predictor(rows, task=predictor.tasks.num_tasks - 1).tolist()
