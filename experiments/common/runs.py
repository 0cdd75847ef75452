"""Functions that select runs and summarise them."""

from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

import adn_jax as adn

Run = dict[str, Any]  # A run is one seed's entry, as in `adn.Results.runs`.
Runs = Sequence[Run]


def grouped(runs: Runs, key: Callable[[Run], Hashable]) -> dict[Any, list[Run]]:
    """Groups runs by a key, in the order in which its values first appear."""
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def by_variant(runs: Runs) -> dict[str, list[Run]]:
    return grouped(runs, lambda run: run["variant"])


def by_swept(runs: Runs, key: str) -> dict[Any, list[Run]]:
    return grouped(runs, lambda run: run["overrides"][key])


def final_accuracy(runs: Runs) -> np.ndarray:
    """Returns each run's average accuracy after its last task."""
    return np.array([run["average_accuracy"][-1] for run in runs])


def final_accuracy_text(runs: Runs) -> str:
    return adn.report.plus_minus(final_accuracy(runs))


def finals(runs: Runs) -> np.ndarray:
    """Returns each run's final accuracy in %."""
    return 100 * np.array(
        [
            run.get("final") or run.get("test_accuracy") or run["average_accuracy"][-1]
            for run in runs
        ]
    )


def percent(runs: Runs, key: str | None = None) -> str:
    """Gives the mean and the deviation of the final accuracy, or of another score, in %."""
    values = 100 * np.array([run[key] for run in runs]) if key else finals(runs)
    return f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else "")


def final_validation(run: Run) -> float:
    if "validation_matrix" not in run:  # All its tasks trained at once.
        return run["validation_accuracy"]
    return float(np.mean(run["validation_matrix"][-1]))


def tasks_missed(runs: Runs) -> int:
    return sum(run["generalised"].count(False) for run in runs)


def best_settings(runs: Runs, score: Callable[[Run], float]) -> tuple[dict[str, Any], float]:
    """Returns the swept values with the best mean score, and that mean."""
    points = grouped(runs, lambda run: tuple(run["overrides"].items()))
    means = {values: fmean(map(score, members)) for values, members in points.items()}
    best = max(means, key=lambda values: means[values])
    return dict(best), means[best]
