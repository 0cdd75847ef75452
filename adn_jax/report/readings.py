"""The numbers that `record.probes` has recorded, as cells of a table and as curves."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from adn_jax.arithmetic import divide_up
from adn_jax.report.statistics import mean_and_deviation
from adn_jax.report.style import error_line, legend_beside, panels, styles, wrapped
from adn_jax.results.conditions import by_condition, done
from adn_jax.results.entry import Entry, protocol_of
from adn_jax.results.results import Results
from adn_jax.training.recording import is_score

MOST_VALUES = 1000  # A longer list stands in the table as its mean.
MOST_PANELS = 24


class Series(NamedTuple):
    """One reading of a run at each of its moments, of which the first is before training.

    Attributes:
        values: `[moment]`, or `[moment, index]`.
        after: the task or, on a stream, the test that each moment follows. It is -1 at the first.
        epochs: the epochs of that task, if the reading was taken within tasks.
        axis: what the moments count, and `places` where each lies on that axis.
    """

    values: np.ndarray
    after: np.ndarray
    epochs: np.ndarray | None
    axis: str
    places: np.ndarray


def _mean(values: np.ndarray, first_axis: int) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # A task that was not measured has only NaN.
        return np.nanmean(values, axis=tuple(range(first_axis, values.ndim)))


def _moments(run: Entry, when: str, count: int, position: np.ndarray | None) -> Series:
    nothing = np.zeros(0)
    if protocol_of(run) == "stream":
        tests = np.arange(count) if when == "epoch" else np.array([0, len(run["steps"])])[:count]
        return Series(nothing, tests - 1, None, "steps", np.array([0, *run["steps"]])[tests])
    if position is None or when == "task":
        # A warm start's skipped tasks have no moment.
        after = np.append(-1, np.flatnonzero(run["epochs"]))[:count]
        return Series(nothing, after, None, "tasks trained", after + 1)
    task, epochs = position.T
    before = np.append(0, np.cumsum(run["epochs"]))[task]
    return Series(nothing, np.where(epochs > 0, task, -1), epochs, "epochs", before + epochs)


def probe_series(results: Results, run: Entry) -> dict[str, Series]:
    """Returns a run's readings by name. Axes beyond a first short one are averaged."""
    if not results.setting(run, "record.probes") or not (results.path / "runs").is_dir():
        return {}
    arrays, found = results.arrays(run), {}
    for key, values in arrays.items():
        when, _, name = key.partition("/")
        if when == "curves" or is_score(name):
            continue
        kept = 2 if values.ndim > 1 and values.shape[1] <= MOST_VALUES else 1
        moments = _moments(run, when, len(values), arrays.get("epoch/position"))
        name += "_mean" * (values.ndim > kept)
        found[name] = moments._replace(values=_mean(values.astype(float), kept))
    return found


def probe_cells(
    results: Results, run: Entry
) -> Iterator[tuple[str, int, int | str, float, int | str]]:
    """Yields the name, the task trained last, the index, the value and the epoch of each number."""
    for name, series in probe_series(results, run).items():
        for (moment, *index), value in np.ndenumerate(series.values):
            epoch = "" if series.epochs is None else int(series.epochs[moment])
            after, place = int(series.after[moment]), index[0] if index else ""
            if not np.isnan(value):
                yield f"probe/{name}", after, place, float(f"{value:.7g}"), epoch


def probe_curves(results: Results) -> Figure | None:
    """Plots the mean of each recorded reading over training, or returns None if there is none.

    Args:
        results: A folder's `Results`. Seeds that were read at the same moments are averaged, and
            otherwise the first is drawn.

    >>> import adn_jax as adn
    >>> figure = probe_curves(adn.load_run("runs/demo"))  # doctest: +SKIP
    """
    conditions = {
        label: [probe_series(results, run) for run in runs]
        for label, runs in by_condition(done(results.runs)).items()
    }
    names = list(dict.fromkeys(name for runs in conditions.values() for name in runs[0]))
    if not names:
        return None
    columns = min(len(names), 3)
    figure, axes = panels(divide_up(len(names[:MOST_PANELS]), columns), columns, size=(3.3, 2.5))
    if len(names) > MOST_PANELS:
        figure.suptitle(f"The first {MOST_PANELS} of {len(names)} readings", size=10)
    for ax, name in zip(axes.flat, names, strict=False):
        for label, style in styles(conditions).items():
            if series := [run[name] for run in conditions[label] if name in run]:
                first = series[0]
                alike = [own for own in series if np.array_equal(own.places, first.places)]
                mean, deviation = mean_and_deviation(
                    np.array([_mean(own.values, 1) for own in alike])
                )
                error_line(ax, first.places, mean, deviation, label, **style)
                ax.set(xlabel=first.axis, title=wrapped(name, 34))
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    legend_beside(figure)
    return figure
