"""CIFAR-100 in 10 and in 100 steps, by `lda` on codes of its patches.

    CIFAR=FOLDER python -m experiments.images.cold_start
    CIFAR=FOLDER adn run experiments/images/cold_start.py

Training takes about 133 core-minutes. `adn run` trains the preset `cold_start`.

The shrinkage comes from 5,000 held-out training rows of seed 100, which span all classes.
"""

import os
from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.measures import peak_memory
from experiments.common.runs import Run, Runs, best_settings, finals, percent
from experiments.common.tables import Tables, print_tables

PRESET = "cold_start"
CIFAR = {"task.files": os.environ.get("CIFAR", "cifar-100")}
HELD_OUT = {"first_seed": 100, "seeds": 1, "task.train_fraction": 0.9}
SEEDS, STEPS = range(3), (10, 100)
# The final and the average incremental accuracy in 10 steps, and the final one in 100.
PUBLISHED = {
    "DCNet": (65.40, 75.84, None),
    "APR": (57.94, 69.96, None),
    "EFC++": (52.68, 66.61, 16.40),
    "CIRCLE": (45.34, 55.32, 45.34),
    "FeCAM": (37.63, 52.53, None),
    "A ResNet-18 trained on all classes at once": (78.69, 84.18, None),
}

# The last head does not depend on the steps after the first, so two stand for the ten.
TWO_STEPS = {"task.num_tasks": 2, "task.first_classes": 10}
GRID = {"train.lda_shrinkage": (0.01, 0.03, 0.1)}


def pooled_validation(results: adn.Results, run: Run) -> dict[str, float]:
    first, rest = run["validation_matrix"][-1]
    return {"validation": 0.1 * first + 0.9 * rest}


SEARCH = Arm(
    "images/shrinkage_search",
    PRESET,
    CIFAR | HELD_OUT | TWO_STEPS | {"sweep": GRID},
    pooled_validation,
    keep=(),
)
KEPT = ("average_accuracy", "incremental_accuracy", "live_parameters")
# Each seed is an arm, so that its cost stands apart, and an interruption loses one seed at most.
OURS = {
    steps: [
        Arm(
            f"images/steps{steps}_seed{seed}",
            PRESET,
            CIFAR | {"first_seed": seed, "task.num_tasks": steps},
            peak_memory,
            KEPT,
        )
        for seed in SEEDS
    ]
    for steps in STEPS
}
ARMS = [SEARCH, *(arm for arms in OURS.values() for arm in arms)]


def get_config() -> ConfigDict:
    return adn.preset(PRESET, CIFAR)


def chosen() -> dict[str, Any]:
    """Returns the settings that the preset must have."""
    best, _ = best_settings(SEARCH.runs(), lambda run: run["validation"])
    return best


def runs_of(steps: int) -> Runs:
    return [run for arm in OURS[steps] for run in arm.runs()]


def accuracy_table() -> list[list[object]]:
    ten, hundred = map(runs_of, STEPS)
    table: list[list[object]] = [
        ["Method", "Final, 10 steps", "Average incremental, 10 steps", "Final, 100 steps"],
        ["`cold_start`", percent(ten), percent(ten, "incremental_accuracy"), percent(hundred)],
    ]
    for label, scores in PUBLISHED.items():
        table.append([label, *(f"{score:.2f}" if score else "" for score in scores)])
    return table


def seed_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Steps", "Final by class order, %", "Average incremental, %", "Core-minutes", "GB"]
    ]
    for steps, arms in OURS.items():
        runs = runs_of(steps)
        scores = ", ".join(f"{final:.2f}" for final in finals(runs))
        minutes = max(arm.saved["core_seconds"] for arm in arms if arm.saved is not None) / 60
        gigabytes = max(run["peak_megabytes"] for run in runs) / 1000
        incremental = percent(runs, "incremental_accuracy")
        table.append([steps, scores, incremental, f"{minutes:.0f}", f"{gigabytes:.1f}"])
    return table


def tables() -> Tables:
    return {"cold start": accuracy_table(), "cold start by seed": seed_table()}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
