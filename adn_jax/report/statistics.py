"""Computes means and their errors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from adn_jax.results.comparison import independent_values
from adn_jax.results.conditions import grouped
from adn_jax.results.entry import Entry


def mean_of(runs: Sequence[Entry], key: str) -> float:
    return float(np.mean([run[key] for run in runs]))


def mean_and_deviation(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and sample deviation over the first axis. One value has deviation 0."""
    values = np.asarray(values, float)
    return values.mean(axis=0), values.std(axis=0, ddof=min(1, len(values) - 1))


def mean_and_combined_error(runs: Sequence[Entry], key: str) -> tuple[float, float]:
    """Returns the mean of a result over splits and seeds, and its combined standard error.

    It is the standard error of the splits' means, which vary with both the split and the seeds.
    With one split it is that of the seeds, and with one run it is 0.

    Args:
        runs: The finished runs of one condition.
        key: The result to average, such as `test_accuracy`.

    >>> runs = [{"split": 0, "test_accuracy": 0.5}, {"split": 1, "test_accuracy": 1.0}]
    >>> mean_and_combined_error(runs, "test_accuracy")
    (0.75, 0.25)
    """
    values = independent_values([(run["split"], run[key]) for run in runs])
    mean, deviation = mean_and_deviation(values)
    return float(mean), float(deviation / np.sqrt(len(values)))


def best_of_each_split(runs: Sequence[Entry]) -> list[Entry]:
    """Returns the run with the best validation accuracy from each split."""
    splits = grouped(runs, lambda run: run["split"]).values()
    return [max(members, key=lambda run: run["validation_accuracy"]) for members in splits]
