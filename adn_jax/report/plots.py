"""Plots the results of runs, with one line, row or panel per condition."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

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
from adn_jax.report.tables import SCORES_UP_TO_ONE, score_name
from adn_jax.results.conditions import by_condition, done, grouped
from adn_jax.results.entry import Entry, is_whole, protocol_of
from adn_jax.results.results import Results

Runs = Results | Sequence[Entry]
Conditions = dict[str, list[Entry]]
FRACTION = "task.train_fraction"
MOST_CONDITIONS = 40  # Beyond this number, `styles` repeats itself.


class _Axes(NamedTuple):
    """What a protocol's runs count along an axis."""

    average: str = "after task"
    matrix_rows: str = "after task"
    curve: str = "epoch"


def _axes(runs: Sequence[Entry]) -> _Axes:
    are_streams = {*map(protocol_of, runs)} == {"stream"}
    return _Axes("steps of the stream", "test", "test of the stream") if are_streams else _Axes()


def _finished(runs: Runs) -> list[Entry]:
    return done(runs.runs if isinstance(runs, Results) else runs)


def _drawn(figure: Figure, conditions: Conditions) -> Conditions:
    """Returns the conditions to draw. If some do not fit, the figure's title says so."""
    if len(conditions) > MOST_CONDITIONS:
        figure.suptitle(f"The first {MOST_CONDITIONS} of {len(conditions)} conditions", size=10)
    return dict(list(conditions.items())[:MOST_CONDITIONS])


def _of_equal_length(runs: Sequence[Entry], key: str) -> np.ndarray:
    """Stacks a result of several runs. A stream that ended sooner repeats its last test."""
    longest = max(len(run[key]) for run in runs)
    return np.array(
        [[*run[key], *[run[key][-1]] * (longest - len(run[key]))] for run in runs], float
    )


def has_only_ends(run: Entry) -> bool:
    """Whether earlier tasks were tested only at the end, as under `record.evaluate=ends`."""
    return None in run.get("average_accuracy", ())


def _draw_curves(ax: Axes, conditions: Conditions, key: str, by_task: bool = False) -> None:
    """Draws each condition's mean and deviation of a list, by a stream's steps or by task."""
    for label, style in styles(conditions).items():
        runs = conditions[label]
        mean, deviation = mean_and_deviation(_of_equal_length(runs, key))
        tasks = range(len(mean))
        x = tasks if by_task else max((run.get("steps", tasks) for run in runs), key=len)
        error_line(ax, x, mean, deviation, label, **style)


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
    _draw_curves(ax, conditions, "average_accuracy")
    runs = [run for members in conditions.values() for run in members]
    ax.set(xlabel=_axes(runs).average, ylabel=wrapped(f"average {score_name(runs)} (mean ± s.d.)"))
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


def incremental_accuracy(runs: Runs) -> Figure:
    """Plots the score on all test rows so far after each task, for classes in turn.

    Args:
        runs: A folder's `Results`, or a list of its runs. Diverged runs are left out.

    >>> run = {"variant": "mlp", "overrides": {}, "status": "done", "incremental_curve": [1, 0.7]}
    >>> incremental_accuracy([run]).axes[0].lines[0].get_ydata().tolist()
    [1.0, 0.7]
    """
    figure, ((ax,),) = panels(size=(5.5, 3.8))
    finished = [run for run in _finished(runs) if "incremental_curve" in run]
    _draw_curves(ax, _drawn(figure, by_condition(finished)), "incremental_curve")
    ax.set(
        xlabel="after task",
        ylabel=wrapped(f"{score_name(finished)} on the test rows so far (mean ± s.d.)"),
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_beside(figure)
    return figure


def online_accuracy(runs: Runs) -> Figure:
    """Plots the score of each stream's rows as they arrived: by task, or else between its tests.

    Args:
        runs: A folder's `Results`, or a list of its runs. Diverged runs are left out.

    >>> run = {"variant": "mlp", "overrides": {}, "status": "done", "online_by_task": [0.9, 0.8]}
    >>> online_accuracy([run]).axes[0].get_xlabel()
    'task'
    """
    figure, ((ax,),) = panels(size=(5.5, 3.8))
    conditions, finished = _drawn(figure, by_condition(_finished(runs))), _finished(runs)
    is_by_task = all(len(run.get("online_by_task", ())) > 1 for run in finished)
    _draw_curves(ax, conditions, "online_by_task" if is_by_task else "online_curve", is_by_task)
    if baselines := [
        own for run in finished if is_whole(run) and (own := run["last_label_accuracy"])
    ]:
        ax.axhline(
            float(np.mean(baselines)), color="grey", ls=":", label="repeating the last label"
        )
    ax.set_xlabel("task" if is_by_task else "steps of the stream")
    ax.set_ylabel(wrapped(f"online {score_name(finished)} (mean ± s.d.)"))
    ax.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
    legend_beside(figure)
    return figure


def _first_scores(run: Entry) -> np.ndarray:
    """Returns each task's score when it was last the one in training."""
    matrix = np.array(run["accuracy"], float)
    if protocol_of(run) != "stream":
        return matrix.diagonal()
    earlier = [column[~np.isnan(column)] for column in matrix[:-1].T]
    return np.array([column[-1] if len(column) else np.nan for column in earlier])


def accuracy_by_task(runs: Runs) -> Figure:
    """Plots each task's score after its own training and after the last task, side by side.

    These are all that `record.evaluate=ends` measures.

    Args:
        runs: A folder's `Results`, or a list of its runs. Diverged runs are left out.

    >>> run = {"variant": "mlp", "overrides": {}, "status": "done", "accuracy": [[1, None], [0, 1]]}
    >>> accuracy_by_task([run]).axes[1].lines[0].get_ydata().tolist()
    [0.0, 1.0]
    """
    figure, (axes,) = panels(1, 2, sharey=True)
    conditions = _drawn(figure, by_condition(_finished(runs)))
    moments: dict[str, Callable[[Entry], ArrayLike]] = {
        "after its own training": _first_scores,
        "after the last task": lambda run: run["accuracy"][-1],
    }
    for ax, (title, scores) in zip(axes, moments.items(), strict=True):
        for label, style in styles(conditions).items():
            by_seed = np.array([scores(run) for run in conditions[label]], float)
            mean, deviation = mean_and_deviation(by_seed)
            error_line(ax, np.arange(len(mean)), mean, deviation, label, **style)
        ax.set(xlabel="task", title=title)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes[0].set_ylabel(wrapped(f"test {score_name(_finished(runs))} (mean ± s.d.)"))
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
        mean = _of_equal_length(members, "accuracy").mean(axis=0)
        score = score_name(members)
        heat_map(ax, mean, f"test {score}", (0, 1) if score in SCORES_UP_TO_ONE else ())
        ax.set(xlabel="tested on task", ylabel=_axes(members).matrix_rows)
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
    rows = "validation"
    if all(map(is_whole, _finished(results))):
        rows = "online" if all("steps" in run for run in _finished(results)) else "train"
    xlabel = _axes(_finished(results)).curve
    axes[0, 0].set(xlabel=xlabel, ylabel=wrapped(f"{rows} {score_name(results.runs)}"))
    legend_beside(figure)
    return figure


_MAIN_FIGURES = {
    "continual": ("average_accuracy", average_accuracy),
    "multi_task": ("multi_task_accuracy", multi_task_accuracy),
    "stream": ("stream_accuracy", average_accuracy),
}


def _main_figure(run: Entry) -> tuple[str, Callable[[Runs], Figure]]:
    if has_only_ends(run):
        return "accuracy_by_task", accuracy_by_task
    return _MAIN_FIGURES[protocol_of(run)]


def main_figures(runs: Runs) -> dict[str, Figure]:
    """Returns the main figure of each kind of run, by its file name."""
    streams = [run for run in _finished(runs) if protocol_of(run) == "stream"]
    tested = [
        run for run in _finished(runs) if not (protocol_of(run) == "stream" and is_whole(run))
    ]
    figures = {name: plot(own) for (name, plot), own in grouped(tested, _main_figure).items()}
    return figures | ({"online_accuracy": online_accuracy(streams)} if streams else {})
