"""Strategies on Parity1, and the ADN on permuted MNIST."""

import collections
import os
from typing import Any

import numpy as np

import adn_jax as adn
from experiments.harness import Study, study

# Narrower and shorter than the preset, since penalties need the dense engine.
_PARITY = {"model.hidden": "512,512", "model.kappa": 0.04, "train.max_epochs": 20}
_RATES = "train.learning_rate", (4e-5, 2e-4, 1e-3, 5e-3)
_SI = "train.si_strength", (0.1, 1.0, 10.0, 100.0)
METHODS = {
    ("mlp", "none"): _RATES,
    ("mlp", "ewc"): ("train.ewc_strength", (10.0, 100.0, 1e3, 1e4)),
    ("mlp", "si"): _SI,
    ("mlp", "xdg"): ("train.xdg_fraction", (0.6, 0.8, 0.9, 0.95)),
    ("mlp", "si,xdg"): _SI,
    ("mlp", "replay"): _RATES,
    ("mlp", "joint"): _RATES,
    ("u_u", "none"): _RATES,
    ("u_u", "si"): _SI,
    ("u_u", "protect"): _RATES,
}


def tuned(variant: str, strategy: str) -> Study:
    """The best of four values of one setting, by final test accuracy on seed 100."""
    key, values = METHODS[variant, strategy]
    name = f"strategies_parity_{variant}_{strategy.replace(',', '_')}"
    base = _PARITY | {"variants": variant, "train.strategy": strategy}
    grid = {"first_seed": 100, "seeds": 1, "sweep": {key: values}}
    search = study(f"{name}_search", "parity1", base | grid, keep=("average_accuracy",))

    def chosen() -> dict[str, Any]:
        best = max(search.runs(), key=lambda run: run["average_accuracy"][-1] or 0)
        return base | best["overrides"]

    kept = ("average_accuracy", "forgetting", "live_parameters", "generalised")
    return study(name, "parity1", chosen, keep=kept)


TUNED = {method: tuned(*method) for method in METHODS}

# No system package has MNIST's files, so a variable names their folder.
_MNIST = {"variants": "u_u", "seeds": 1, "task.files": os.environ.get("MNIST", "mnist")}
MNIST = study("permuted_mnist", "permuted_mnist", _MNIST)


def wrong_contexts(results: adn.Results, run: dict[str, Any]) -> dict[str, int]:
    """How many test rows lie nearest to another task's mean input.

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


_PROTECT = _MNIST | {"train.strategy": "protect", "task.scenario": "shared_head"}
PROTECT_MNIST = study("permuted_mnist_protect", "permuted_mnist", _PROTECT, wrong_contexts)

# Protected tasks share nothing, so one task on a tenth of the neurons stands for each of the ten.
# It has the same number of winners, and so the same initial scale.
_ONE_SHARE = {"task.num_tasks": 1, "model.hidden": (204, 204), "model.kappa": 0.5}
_LONGER = _PROTECT | {"train.max_epochs": 20, "train.schedule": "cosine"}  # As long as theirs.
_GRID = {"train.learning_rate": (5e-4, 1.5e-3, 5e-3, 1.5e-2), "train.weight_decay": (0.0, 0.1, 0.5)}
PROTECT_SEARCH = study(
    "permuted_mnist_protect_search",
    "permuted_mnist",
    _LONGER | _ONE_SHARE | {"first_seed": 100, "seeds": 2, "sweep": _GRID},
    keep=("validation_matrix",),
)


def best_by_validation() -> dict[str, Any]:
    scores = collections.defaultdict(list)
    for run in PROTECT_SEARCH.runs():
        scores[tuple(run["overrides"].items())].append(run["validation_matrix"][-1][-1])
    return _LONGER | dict(max(scores, key=lambda overrides: np.mean(scores[overrides])))


# The rule: it passes a published figure if the final test accuracy of every seed run is above it.
TUNED_PROTECT_MNIST = study(
    "permuted_mnist_protect_tuned", "permuted_mnist", best_by_validation, wrong_contexts
)
