"""Functions that select runs and summarise them."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from toolz import groupby

import adn_jax as adn

Run = dict[str, Any]  # A run is one seed's entry, as in `adn.Results.runs`.
Runs = Sequence[Run]


def by_variant(runs: Runs) -> dict[str, list[Run]]:
    return groupby("variant", runs)


def by_swept(runs: Runs, key: str) -> dict[Any, list[Run]]:
    return groupby(lambda run: run["overrides"][key], runs)


def final_accuracy(runs: Runs) -> np.ndarray:
    """Returns each run's average accuracy after its last task."""
    return np.array([run["average_accuracy"][-1] for run in runs])


def final_accuracy_text(runs: Runs) -> str:
    return adn.report.plus_minus(final_accuracy(runs))


def tasks_missed(runs: Runs) -> int:
    return sum(run["generalised"].count(False) for run in runs)


def best_settings(runs: Runs, score: Callable[[Run], float]) -> tuple[dict[str, Any], float]:
    """Returns the swept values with the best mean score, and that mean."""
    points = groupby(lambda run: tuple(run["overrides"].items()), runs)
    means = {values: fmean(map(score, members)) for values, members in points.items()}
    best = max(means, key=lambda values: means[values])
    return dict(best), means[best]
