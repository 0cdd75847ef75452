"""Plots the results of runs, with one line, row or panel per condition."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from adn_jax.arithmetic import divide_up
from adn_jax.report.statistics import mean_and_combined_error, mean_and_deviation
from adn_jax.report.style import (
    error_line,
    heat_map,
    legend_beside,
    line_label,
    panels,
    styles,
    wrapped,
)
from adn_jax.report.tables import SCORES_UP_TO_ONE, is_continual, score_name
from adn_jax.results.conditions import by_condition, done, grouped
from adn_jax.results.entry import Entry, is_whole
from adn_jax.results.results import Results

Runs = Results | Sequence[Entry]
Conditions = dict[str, list[Entry]]
FRACTION = "task.train_fraction"
MOST_CONDITIONS = 40  # Beyond this number, `styles` repeats itself.


def _finished(runs: Runs) -> list[Entry]:
    return done(runs.runs if isinstance(runs, Results) else runs)


def _drawn(figure: Figure, conditions: Conditions) -> Conditions:
    """Returns the conditions to draw. If some do not fit, the figure's title says so."""
    if len(conditions) > MOST_CONDITIONS:
        figure.suptitle(f"The first {MOST_CONDITIONS} of {len(conditions)} conditions", size=10)
    return dict(list(conditions.items())[:MOST_CONDITIONS])


def draw_average_accuracy(ax: Axes, conditions: Conditions) -> None:
    """Draws the average score after each task, as the mean and deviation of each condition.

    Args:
        ax: The axes to draw on.
        conditions: The finished runs of each line, by its label.

    >>> figure, axes = panels()
    >>> draw_average_accuracy(axes[0, 0], {"mine": [{"average_accuracy": [1.0, 0.75]}]})
    >>> axes[0, 0].lines[0].get_ydata().tolist()
    [1.0, 0.75]
    """
    for label, style in styles(conditions).items():
        mean, deviation = mean_and_deviation([run["average_accuracy"] for run in conditions[label]])
        error_line(ax, np.arange(len(mean)), mean, deviation, label, **style)
    score = score_name([run for runs in conditions.values() for run in runs])
    ax.set(xlabel="after task", ylabel=wrapped(f"average {score} (mean ± s.d.)"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def average_accuracy(runs: Runs) -> Figure:
    """Plots the mean score on the tasks so far after each task, with a line per condition.

    Args:
        runs: A folder's `Results`, or a list of its runs. Diverged runs are left out.

    >>> run = {"variant": "mlp", "overrides": {}, "status": "done", "average_accuracy": [1, 0.7]}
    >>> average_accuracy([run]).axes[0].get_xlabel()
    'after task'
    """
    figure, axes = panels(size=(5.5, 3.8))
    draw_average_accuracy(axes[0, 0], _drawn(figure, by_condition(_finished(runs))))
    legend_beside(figure)
    return figure


def accuracy_matrices(runs: Runs) -> Figure:
    """Plots the mean score on every task after every task, with a panel per condition.

    Args:
        runs: A folder's `Results`, or a list of its runs. Diverged runs are left out.

    >>> run = {"variant": "mlp", "overrides": {}, "status": "done", "accuracy": [[1, 0], [0, 1]]}
    >>> accuracy_matrices([run]).axes[0].get_title()
    'mlp'
    """
    conditions = by_condition(_finished(runs))
    count = min(len(conditions), MOST_CONDITIONS)
    columns = min(count, 3 if count <= 9 else 4)
    figure, axes = panels(divide_up(count, columns), columns, size=(3.3, 2.9))
    for ax, (label, members) in zip(axes.flat, _drawn(figure, conditions).items(), strict=False):
        mean = np.mean(np.array([run["accuracy"] for run in members], float), axis=0)
        score = score_name(members)
        heat_map(ax, mean, f"test {score}", (0, 1) if score in SCORES_UP_TO_ONE else ())
        ax.set(xlabel="tested on task", ylabel="after task")
        ax.set_title(wrapped(label, 34), fontsize=9)
    for ax in axes.flat[count:]:
        ax.set_visible(False)
    return figure


def _draw_constant(line: str, ax: Axes, runs: Sequence[Entry]) -> None:
    """Marks the best score of a constant answer. `line` is `axhline` or `axvline`."""
    scores = [score for run in runs for score in run["constant_accuracy"] if score is not None]
    if scores:
        label = "constant answer, on its best task"
        getattr(ax, line)(max(scores), color="grey", ls=":", label=label)


def _axis_label(runs: Sequence[Entry], key: str) -> str:
    score = key.replace("_accuracy", f" {score_name(runs)}")
    name = "operations until learned" if key == "operations" else score
    return wrapped(f"{name} (± s.e.)")


def draw_multi_task(ax: Axes, runs: Sequence[Entry], key: str) -> None:
    """Draws a result against the training fraction, with a line per condition.

    Args:
        ax: The axes to draw on.
        runs: The finished runs of a multi-task sweep over `task.train_fraction`.
        key: The result to draw, such as `test_accuracy` or `operations`.

    >>> run = {"variant": "mlp", "overrides": {"task.train_fraction": 0.5}, "status": "done"}
    >>> run |= {"split": 0, "test_accuracy": 0.9, "constant_accuracy": [0.5], "operations": 1e6}
    >>> figure, axes = panels()
    >>> draw_multi_task(axes[0, 0], [run], "test_accuracy")
    >>> axes[0, 0].lines[0].get_xydata().tolist()
    [[0.5, 0.9]]
    """
    conditions = by_condition(runs, ignoring=[FRACTION])
    for label, style in list(styles(conditions).items())[:MOST_CONDITIONS]:
        points = grouped(conditions[label], lambda run: run["overrides"][FRACTION])
        fractions = sorted(points)
        mean, error = np.transpose([mean_and_combined_error(points[x], key) for x in fractions])
        error_line(ax, fractions, mean, error, label, **style)
    ax.set(xlabel="training fraction", ylabel=_axis_label(runs, key))
    if key == "operations":
        ax.set_yscale("log")
    else:
        _draw_constant("axhline", ax, runs)


def _draw_rows(ax: Axes, conditions: Conditions, key: str) -> None:
    """Draws the result `key` with one row per condition, which leaves room for long labels."""
    for row, (label, style) in enumerate(styles(conditions).items()):
        mean, error = mean_and_combined_error(conditions[label], key)
        ax.errorbar(
            mean, row, xerr=error, capsize=2.5, color=style["color"], marker=style["marker"]
        )
    runs = [run for members in conditions.values() for run in members]
    ax.set_yticks(range(len(conditions)), list(map(wrapped, conditions)), fontsize=8)
    ax.set(xlabel=_axis_label(runs, key), ylim=(len(conditions) - 0.5, -0.5))
    if key == "operations":
        ax.set_xscale("log")
    else:
        _draw_constant("axvline", ax, runs)


def multi_task_accuracy(runs: Runs) -> Figure:
    """Plots the test score and the operations of multi-task runs, with combined standard errors.

    Runs that train on whole tables have no test score. They are left out, unless all runs are of
    that kind, in which case the training score is drawn.

    Args:
        runs: A folder's `Results`, or a list of its runs. Diverged runs are left out.

    >>> run = {"variant": "mlp", "overrides": {"task.train_fraction": 0.5}, "status": "done"}
    >>> run |= {"split": 0, "test_accuracy": 0.9, "constant_accuracy": [0.5], "operations": 1e6}
    >>> [ax.get_ylabel() for ax in multi_task_accuracy([run]).axes]
    ['test accuracy (± s.e.)', 'operations until learned (± s.e.)']
    """
    tested = [run for run in _finished(runs) if not is_whole(run)]
    finished = tested or _finished(runs)
    keys = ("test_accuracy" if tested else "train_accuracy", "operations")
    if all(FRACTION in run["overrides"] for run in finished):
        figure, axes = panels(1, 2)
        _drawn(figure, by_condition(finished, ignoring=[FRACTION]))
        for ax, key in zip(axes.flat, keys, strict=True):
            draw_multi_task(ax, finished, key)
    else:
        conditions = by_condition(finished)
        height = max(3.3, 0.8 + 0.3 * min(len(conditions), MOST_CONDITIONS))
        figure, axes = panels(1, 2, size=(4.4, height), sharey=True)
        for ax, key in zip(axes.flat, keys, strict=True):
            _draw_rows(ax, _drawn(figure, conditions), key)
    legend_beside(figure)
    return figure


def learning_curves(results: Results) -> Figure:
    """Plots the validation score over all epochs, for the first run of each condition.

    Args:
        results: A folder's `Results`, from which the curves are read.

    >>> import adn_jax as adn
    >>> figure = learning_curves(adn.load_run("runs/demo"))  # doctest: +SKIP
    """
    figure, axes = panels(size=(6.5, 3.5))
    conditions = _drawn(figure, by_condition(_finished(results)))
    for label, style in styles(conditions).items():
        run = conditions[label][0]
        curve = results.arrays(run)["curves/validation_accuracy"]
        curve = curve[~np.isnan(curve)]
        look = style | {"markersize": 4, "markevery": 0.15, "linewidth": 1.2}
        name = line_label(f"{label}, seed {run['seed']}", 60)
        axes[0, 0].plot(np.arange(1, len(curve) + 1), curve, label=name, **look)
    rows = "train" if all(map(is_whole, _finished(results))) else "validation"
    axes[0, 0].set(xlabel="epoch", ylabel=wrapped(f"{rows} {score_name(results.runs)}"))
    legend_beside(figure)
    return figure


def main_figures(runs: Runs) -> dict[str, Figure]:
    """Returns the main figure of each protocol among the runs, by its file name."""
    figures = {}
    for continual, members in grouped(_finished(runs), is_continual).items():
        plot = average_accuracy if continual else multi_task_accuracy
        figures[plot.__name__] = plot(members)
    return figures
