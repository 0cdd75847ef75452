"""The ADN with and without `protect` on ten permuted MNIST tasks.

    MNIST=FOLDER python -m experiments.strategies.permuted_mnist
    MNIST=FOLDER adn run experiments/strategies/permuted_mnist.py

Training takes about 55 core-minutes. The variable MNIST names the folder of its IDX files.
`adn run` trains the ADN without a strategy.

Published by Iyer et al.: 94.6% for the ADN, 97.2% with SI, and 97.95% for SI with gating.
"""

import os
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.runs import Run, best_settings
from experiments.common.tables import Tables, print_tables

# These are Iyer et al.'s final accuracy on ten permuted MNIST tasks, and their epochs a task.
PUBLISHED = {"ADN": (94.6, 3), "ADN + SI": (97.2, 20), "SI + gating": (97.95, 20)}

# No system package has MNIST's files, so a variable names their folder.
IMAGES = {"variants": "u_u", "seeds": 1, "task.files": os.environ.get("MNIST", "mnist")}
MNIST = Arm("strategies/permuted_mnist", "permuted_mnist", IMAGES)


def get_config() -> ConfigDict:
    return MNIST.config()


def wrong_contexts(results: adn.Results, run: Run) -> dict[str, int]:
    """Counts the test rows that lie nearest to another task's mean input.

    The run is told the task, which is far cheaper. On all other rows, inferring it changes nothing.
    """
    tasks = results.tasks(run)
    means = np.asarray(tasks.contexts)
    wrong = 0
    for task in range(tasks.num_tasks):
        x = np.asarray(tasks.batch(tasks.test, task).x)
        nearest = np.argmin(np.sum(means**2, axis=1) - 2 * x @ means.T, axis=1)
        wrong += int(np.sum(nearest != task))
    return {"wrong_contexts": wrong}


PROTECT = IMAGES | {"train.strategy": "protect", "task.scenario": "shared_head"}
PROTECT_MNIST = Arm("strategies/permuted_mnist_protect", "permuted_mnist", PROTECT, wrong_contexts)

# Protected tasks share nothing, so one task on a tenth of the neurons stands for each of the ten.
# It has the same number of winners, and so the same initial scale.
ONE_SHARE = {"task.num_tasks": 1, "model.hidden": (204, 204), "model.kappa": 0.5}
# Iyer et al. train their best methods for 20 epochs a task too.
LONGER = PROTECT | {"train.max_epochs": 20, "train.schedule": "cosine"}
GRID = {"train.learning_rate": (5e-4, 1.5e-3, 5e-3, 1.5e-2), "train.weight_decay": (0.0, 0.1, 0.5)}
PROTECT_SEARCH = Arm(
    "strategies/permuted_mnist_protect_search",
    "permuted_mnist",
    LONGER | ONE_SHARE | {"first_seed": 100, "seeds": 2, "sweep": GRID},
    keep=("validation_matrix",),
)


def best_by_validation() -> dict[str, Any]:
    best, _ = best_settings(PROTECT_SEARCH.runs(), lambda run: run["validation_matrix"][-1][-1])
    return LONGER | best


# The tuned net passes a published figure if the final test accuracy of every seed is above it.
TUNED_PROTECT_MNIST = Arm(
    "strategies/permuted_mnist_protect_tuned", "permuted_mnist", best_by_validation, wrong_contexts
)
ARMS = [MNIST, PROTECT_MNIST, PROTECT_SEARCH, TUNED_PROTECT_MNIST]


def mnist_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Method", "From", "Epochs a task", "Final AA, %", "Forgetting, %"]
    ]
    ours = {
        "ADN": MNIST,
        "ADN + `protect`": PROTECT_MNIST,
        "ADN + `protect`, tuned": TUNED_PROTECT_MNIST,
    }
    for label, arm in ours.items():
        for run in arm.runs():
            final = 100 * run["average_accuracy"][-1]
            forgetting = 100 * run["forgetting"]
            source = f"our seed {run['seed']}"
            table.append([label, source, max(run["epochs"]), f"{final:.2f}", f"{forgetting:.2f}"])
    for label, (final, epochs) in PUBLISHED.items():
        table.append([label, "Iyer et al.", epochs, final, ""])
    return table


def tables() -> Tables:
    return {"mnist": mnist_table()}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())
    wrong = sum(run["wrong_contexts"] for run in TUNED_PROTECT_MNIST.runs())
    print(f"Test rows that lie nearest to another task's mean: {wrong}")


if __name__ == "__main__":
    main()
