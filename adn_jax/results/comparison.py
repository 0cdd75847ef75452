"""Chooses among conditions on validation rows, and compares two of them seed by seed."""

import logging
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adn_jax.errors import InputError
from adn_jax.results.conditions import by_condition, done, grouped
from adn_jax.results.entry import Entry, final_validation

Repeat = tuple[int, int]  # A split and a seed.
Metric = str | Callable[[Entry], float | None]  # A key of an entry, or a function of it.
_COSTS = ("forgetting", "operations", "operations_picked_only", "epochs", "epochs_charged")
log = logging.getLogger("adn_jax")


class Choice(NamedTuple):
    """The best condition, as `Results.best` returns it.

    Attributes:
        label: its name in the table.
        variant: its model.
        overrides: its swept values.
        validation: its mean score, or `metric`, over the seeds that all candidates have.
        runs: its entries.
        changes: an item for `config.sweep`, with which it runs again on fresh seeds.
    """

    label: str
    variant: str
    overrides: dict[str, Any]
    validation: float
    runs: list[Entry]
    changes: dict[str, Any]


class Difference(NamedTuple):
    """The first condition's lead over the second, as `Results.compare` returns it.

    Attributes:
        mean: the mean lead.
        low, high: the ends of its confidence interval.
        pairs: the number of independent pairs of runs.

    >>> print(Difference(0.2, 0.1, 0.3, pairs=5))
    +0.200 [+0.100, +0.300]
    """

    mean: float
    low: float
    high: float
    pairs: int

    def __str__(self) -> str:
        form = f"+.{decimals_for([self.low, self.high])}f"
        return f"{self.mean:{form}} [{self.low:{form}}, {self.high:{form}}]"


def decimals_for(scores: ArrayLike) -> int:
    """Returns 3, or enough decimals for three digits where all scores are below 0.01 in size."""
    sizes = np.abs(np.asarray(scores, float))
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    return min(2 - math.floor(math.log10(largest)), 12) if 0 < largest < 0.01 else 3


def independent_values(values: Sequence[tuple[int, float]]) -> list[float]:
    """Returns each split's mean of some (split, value) pairs, or all values if there is one split.

    The seeds of one split have the same rows, so among several splits they count only once.
    """
    splits = grouped(values, lambda pair: pair[0]).values()
    if len(splits) == 1:
        return [value for _, value in values]
    return [float(np.mean([value for _, value in split])) for split in splits]


def _repeat(run: Entry) -> Repeat:
    return run["split"], run["seed"]


def _check_one_score(runs: Sequence[Entry]) -> None:
    if len(scores := {run.get("score", "accuracy") for run in runs}) > 1:
        raise InputError(f"these runs score {' and '.join(sorted(scores))}; select one kind")


def _validation(run: Entry) -> float:
    if (validation := final_validation(run)) is None:
        raise InputError("some runs are older than validation_matrix; train them into a new folder")
    return validation


def measure_of(metric: Metric) -> Callable[[Entry], float | None]:
    """Returns the function that reads a key of an entry, or checks a user's own."""

    def measure(run: Entry) -> float | None:
        value = run.get(metric, "") if isinstance(metric, str) else metric(run)
        if not (value is None or isinstance(value, numbers.Real)):
            raise InputError(f"{metric} is not one number of a run; give a function of the run")
        return None if value is None else float(value)

    return measure


def best_condition(
    runs: Sequence[Entry], metric: Metric | None = None
) -> tuple[str, float, list[Entry]]:
    """Returns the best label, mean score and runs. A condition that ever diverged cannot win."""
    if not runs:
        raise InputError("no run matches, so there is nothing to choose from; see results.runs")
    _check_one_score(runs)
    candidates = by_condition(runs)
    repeats = [set(map(_repeat, members)) for members in candidates.values()]
    common = set.intersection(*repeats)
    if not common:
        raise InputError("the conditions have no seed in common; run them all on the same seeds")
    if any(seeds != common for seeds in repeats):
        log.warning("warning: choosing on the %d seed(s) that all conditions have", len(common))

    measure, sign = measure_of(metric or _validation), -1 if metric in _COSTS else 1

    def score(run: Entry) -> float:
        if run["status"] != "done":
            return -math.inf
        if (value := measure(run)) is None or math.isnan(value):
            raise InputError(f"some runs have no value of {metric}; choose by another metric")
        return sign * value

    means = {
        label: float(np.mean([score(run) for run in members if _repeat(run) in common]))
        for label, members in candidates.items()
    }
    label = max(means, key=lambda label: means[label])
    if means[label] == -math.inf:
        raise InputError("every condition diverged on some seed; try a lower train.learning_rate")
    return label, sign * means[label], candidates[label]


def best_run(runs: Sequence[Entry]) -> Entry:
    """Picks a run by its final validation score and then its training score, so by no test row."""
    if not (finished := done(runs)):
        raise InputError("there is no finished run to choose from; train one to its end first")
    _check_one_score(finished)
    scores = [(final_validation(run), run.get("train_accuracy") or 0) for run in finished]
    if len(finished) > 1 and any(validation is None for validation, _ in scores):
        raise InputError("some runs are older than validation_matrix; choose one yourself")
    return finished[scores.index(max(scores))]


def paired_difference(
    first: Sequence[Entry],
    second: Sequence[Entry],
    measure: Callable[[Entry], float | None],
    level: float,
) -> Difference:
    """Computes Student's interval. Among several splits, the seeds of one count as one pair."""
    from scipy import stats  # It is slow to import.

    if not 0 < level < 1:
        raise InputError(f"level is a share between 0 and 1, such as 0.95, not {level}")
    _check_one_score([*first, *second])
    ours, theirs = ({_repeat(run): measure(run) for run in runs} for runs in (first, second))
    leads = [
        (repeat[0], value - other)
        for repeat, value in ours.items()
        if value is not None and (other := theirs.get(repeat)) is not None
    ]
    if left_out := len(first) + len(second) - 2 * len(leads):
        log.warning("warning: %d run(s) diverged or have no partner, and are left out", left_out)
    values = independent_values(leads)
    if len(values) < 2:
        raise InputError(f"an interval needs two seeds that both have, not {len(values)}; run more")
    mean = float(np.mean(values))
    error = np.std(values, ddof=1) / math.sqrt(len(values))
    margin = float(stats.t.ppf((1 + level) / 2, len(values) - 1) * error)
    return Difference(mean, mean - margin, mean + margin, len(values))
