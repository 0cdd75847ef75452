"""Turns results into tables: a summary by condition, and tidy CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adn_jax.errors import InputError
from adn_jax.report import statistics
from adn_jax.report.formats import Best, Table, on_one_line
from adn_jax.report.readings import probe_cells
from adn_jax.results.comparison import decimals_for
from adn_jax.results.conditions import by_condition, done, show
from adn_jax.results.entry import Entry, final_validation, is_whole, of_tested, protocol_of
from adn_jax.results.results import Results
from adn_jax.store.content import MISSING

SCORES_UP_TO_ONE = ("accuracy", "R²")
_NO_METRICS = ("seed", "split", "classes", "unread", "test_rows", "max_clusters", "unequal_classes")
_AFTER_EACH_TEST = ("average_accuracy", "steps", "online_curve", "incremental_curve")
_LONG = re.compile(r"(?<=[=,])-?\d+\.\d{7,}(e[-+]\d+)?")
_MOST_TASKS_SHOWN = 10
_MOST_TASK_COLUMNS = 20


def has_few_tasks(runs: Sequence[Entry]) -> bool:
    """Whether a table with a column for each task would still be readable."""
    return all(len(run.get("test_rows", ())) <= _MOST_TASK_COLUMNS for run in runs)


def score_name(runs: Sequence[Entry]) -> str:
    return " or ".join(dict.fromkeys(run.get("score", "accuracy") for run in runs)) or "accuracy"


def plus_minus(values: Sequence[float | None] | np.ndarray) -> str:
    """Formats the mean and the sample deviation of some values.

    Args:
        values: The numbers. One number gives no deviation. No numbers, or any None, give `-`.

    >>> plus_minus([0.5, 0.7, 0.9])
    '0.700 ± 0.200'
    """
    if not len(values) or any(value is None for value in values):
        return "-"
    mean, deviation = statistics.mean_and_deviation(np.array(values))
    return f"{mean:.3f} ± {deviation:.3f}" if len(values) > 1 else f"{mean:.3f}"


def marked_runs(results: Results) -> list[Entry]:
    """Returns the runs, with the corrections that touch any of them under `outdated`."""
    marks = map(results.outdated, results.runs)
    return [
        {**run, "outdated": mark} if mark else run
        for run, mark in zip(results.runs, marks, strict=True)
    ]


def _notes(runs: Sequence[Entry]) -> str:
    notes = []
    if missed := sum(ok is False for run in done(runs) for ok in run.get("generalised", ())):
        notes.append(f"{missed} task(s) missed the target")
    if full := sum(run.get("room_is_full", False) for run in runs):
        notes.append(f"{full} filled the room for tasks")
    if diverged := len(runs) - len(done(runs)):
        notes.append(f"{diverged} diverged")
    if unread := sorted({key for run in runs for key in run.get("unread", ())}):
        notes.append(f"ignores {', '.join(unread)}")
    if outdated := dict.fromkeys(name for run in runs for name in run.get("outdated", ())):
        notes.append(f"outdated by a correction: {', '.join(outdated)}")
    return ", ".join(notes)


class _Score(NamedTuple):
    """A cell that holds a mean score. Its column decides how it is written."""

    mean: float
    spread: float | None = None  # It is None where there is only one run.
    spread_name: str = ""
    lower_is_better: bool = False
    competes: bool = True  # An outdated score is never the best.


_Row = dict[str, str | _Score]


def _over_seeds(values: Sequence[float | None], lower_is_better: bool = False) -> _Score | str:
    if any(value is None for value in values):
        return "-"
    mean, deviation = map(float, statistics.mean_and_deviation(np.array(values)))
    return _Score(mean, deviation if len(values) > 1 else None, "s.d.", lower_is_better)


def _other_means(runs: Sequence[Entry]) -> _Row:
    """Returns the scores that weigh rows otherwise, where classes or tasks differ in size."""
    row: _Row = {}
    if any(run.get("unequal_classes") for run in runs):
        row["balanced accuracy"] = _over_seeds([run.get("balanced_accuracy") for run in runs])
    if any(len(set(run.get("test_rows", ())) - {0}) > 1 for run in runs):
        scores = [run.get("accuracy_over_rows") for run in runs]
        row[f"{score_name(runs)} over all rows"] = _over_seeds(scores)
    return row


def _stream_row(runs: Sequence[Entry]) -> _Row:
    row: _Row = {
        f"online {score_name(runs)}": _over_seeds([run["online_accuracy"] for run in runs])
    }
    if is_whole(runs[0]):
        baseline = _over_seeds([run["last_label_accuracy"] for run in runs])
        row["last label"] = (
            baseline if isinstance(baseline, str) else _Score(baseline.mean, competes=False)
        )
    if "clusters" in runs[0]:
        row["clusters"] = _clusters(runs)
    if delays := [delay for run in runs for delay in run.get("delays", ())]:
        seen = [delay for delay in delays if delay is not None]
        row["changes seen"] = f"{len(seen)}/{len(delays)}"
        row["delay (rows)"] = f"{np.mean(seen):.0f}" if seen else "-"
    return row


def _clusters(runs: Sequence[Entry]) -> str:
    return f"{np.mean([run['clusters'][-1] for run in runs]):g}"


def _continual_row(runs: Sequence[Entry], per_task: bool) -> _Row:
    if is_whole(runs[0]):
        return _stream_row(runs)
    score = score_name(runs)
    average = "final AA" if score == "accuracy" else f"final average {score}"
    row: _Row = {
        average: _over_seeds([run["average_accuracy"][-1] for run in runs]),
        **_other_means(runs),
        "forgetting": _over_seeds([run["forgetting"] for run in runs], lower_is_better=True),
    }
    if runs[0].get("incremental_accuracy") is not None:
        row[f"incremental {score}"] = _over_seeds([run.get("incremental_accuracy") for run in runs])
    if "online_accuracy" in runs[0]:
        row |= _stream_row(runs)
    else:
        trained = [epochs for run in runs for epochs in run["epochs"] if epochs]
        row["epochs/task"] = f"{np.mean(trained):.1f}"
    final = np.mean(np.array([run["accuracy"][-1] for run in runs], float), axis=0)
    if per_task:
        row |= {
            f"task {task}": "-" if np.isnan(mean) else _Score(mean)
            for task, mean in enumerate(final)
        }
    else:
        decimals = _decimals(score, final[~np.isnan(final)]) - 1
        shown = [
            "-" if np.isnan(mean) else f"{mean:.{decimals}f}" for mean in final[:_MOST_TASKS_SHOWN]
        ]
        if names := runs[0].get("task_names"):
            shown = [f"{name:.20}:{mean}" for name, mean in zip(names, shown, strict=False)]
        row[f"final {score} by task"] = " ".join(shown + ["..."] * (len(final) > len(shown)))
    if len(final) > _MOST_TASKS_SHOWN:
        row["worst task"] = _Score(np.nanmin(final))
    if "clusters" in runs[0]:
        row["clusters"] = _clusters(runs)
    if "task_inference" in runs[0]:
        inferred = [of_tested(run, run["task_inference"][-1]) for run in runs]
        row["task inferred"] = _Score(np.mean(inferred).item())
    return row


def _multi_task_row(runs: Sequence[Entry]) -> _Row:
    rows = "train" if is_whole(runs[0]) else "test"
    mean, error = statistics.mean_and_combined_error(runs, f"{rows}_accuracy")
    row: _Row = {
        f"{rows} {score_name(runs)}": _Score(mean, error if len(runs) > 1 else None, "s.e."),
        **_other_means(runs),
        "operations": f"{statistics.mean_of(runs, 'operations'):.2e}",
        "learned": f"{sum(run['learned'] for run in runs)}/{len(runs)}",
    }
    if rows == "test" and len(best := statistics.best_of_each_split(runs)) < len(runs):
        row["best seed per split"] = _Score(statistics.mean_of(best, "test_accuracy"))
    return row


def _decimals(score: str, values: ArrayLike) -> int:
    """Returns the decimals to show. A user's own score may be of any size."""
    return 3 if score in SCORES_UP_TO_ONE else decimals_for(values)


def _name_of_task(column: str, runs: Sequence[Entry]) -> list[str]:
    """Returns the name that all runs have for the task of a column such as `task 0`, if any."""
    task = column.removeprefix("task ")
    named = {tuple(run.get("task_names", ())) for run in runs}
    return (
        list(named.pop()[int(task) : int(task) + 1]) if task.isdecimal() and len(named) == 1 else []
    )


def _column(name: str, rows: Sequence[_Row], runs: Sequence[Entry], percent: bool) -> list[str]:
    """Returns a column's heading, which says what its ± is, and then its cells."""
    cells = [row.get(name, "") for row in rows]
    scores = [cell for cell in cells if isinstance(cell, _Score)]
    factor = 100 if percent else 1
    decimals = _decimals(score_name(runs), [score.mean for score in scores]) - 2 * percent
    means = [score.mean for score in scores if score.competes and np.isfinite(score.mean)]
    best = None
    if len(means) > 1 and len({score_name([run]) for run in runs}) == 1:
        best = min(means) if scores[0].lower_is_better else max(means)

    def number(value: float) -> str:
        return f"{factor * value:.{decimals}f}"

    def text(score: _Score) -> str:
        written = number(score.mean)
        is_best = score.competes and best is not None and written == number(best)
        if score.spread is not None:
            written += f" ± {number(score.spread)}"
        return Best(written) if is_best else written

    units = [*_name_of_task(name, runs), *(["%"] if percent and scores else [])]
    units += {f"± {score.spread_name}" for score in scores if score.spread is not None}
    heading = f"{name} ({', '.join(units)})" if units else name
    return [heading, *(text(cell) if isinstance(cell, _Score) else cell for cell in cells)]


def _shortened(labels: list[str]) -> list[str]:
    """Cuts long fractions, as of a random search, to the fewest digits that tell labels apart."""
    for digits in range(3, 17):
        short = [_LONG.sub(lambda m, n=digits: f"{float(m[0]):.{n}g}", own) for own in labels]
        if len(set(short)) == len(labels):
            return short
    return labels


def summary_table(
    runs: Sequence[Entry] | Results,
    columns: Sequence[str] | None = None,
    percent: bool = False,
    per_task: bool = False,
) -> Table:
    """Summarises runs in one row per condition, for `as_text`, `as_markdown` or `as_latex`.

    The last two set the best score of each column in bold.

    Args:
        runs: A folder's `Results`, or a list of its runs. Diverged runs are counted, and left out
            of the means. With `Results`, a note marks the runs that a correction has outdated.
        columns: The columns to show after the model, by their headings without the brackets, such
            as `final AA` or `task 0`. The default is all.
        percent: Whether to write scores as percentages.
        per_task: Whether each task's final score gets a column. It does with `columns` too,
            and up to 20 tasks with `percent`.

    >>> summary_table([{"variant": "mlp", "overrides": {}, "status": "diverged"}])
    [['model', 'runs', 'notes'], ['mlp', '1', '1 diverged']]
    """
    runs = marked_runs(runs) if isinstance(runs, Results) else runs
    per_task = per_task or columns is not None or (percent and has_few_tasks(runs))
    rows: list[_Row] = []
    conditions = by_condition(runs)
    is_tuning = len(conditions) > 1 and any(run["overrides"] for run in runs)
    for label, members in zip(_shortened(list(conditions)), conditions.values(), strict=True):
        row: _Row = {"model": label, "runs": str(len(members))}
        if finished := done(members):
            is_multi_task = protocol_of(finished[0]) == "multi_task"
            row |= (
                _multi_task_row(finished) if is_multi_task else _continual_row(finished, per_task)
            )
            validation = list(map(final_validation, finished))
            if (is_tuning or columns) and not is_whole(finished[0]) and None not in validation:
                row["validation"] = _over_seeds(validation)
        if any("outdated" in run for run in members):
            scores = {name: cell for name, cell in row.items() if isinstance(cell, _Score)}
            row |= {name: score._replace(competes=False) for name, score in scores.items()}
            label += " (outdated)" * (columns is not None and "notes" not in columns)
        rows.append(row | {"model": label, "notes": _notes(members)})
    filled = dict.fromkeys(name for row in rows for name, cell in row.items() if cell)
    names = sorted(filled, key=lambda name: name == "notes")
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else columns
        if unknown := [name for name in columns if name not in (*names, "notes")]:
            raise InputError(f"the table has no column '{unknown[0]}'; use {', '.join(names):.400}")
        names = columns
    shown = [_column(name, rows, done(runs), percent) for name in dict.fromkeys(["model", *names])]
    return [list(row) for row in zip(*shown, strict=True)]


def missing_note(results: Results) -> str:
    """Returns the note for the table of an unfinished sweep. It is empty for a finished one."""
    missing = results.header.get(MISSING)
    return f"unfinished: {missing} run(s) are still missing" if missing else ""


def _cells(metric: str, value: object) -> Iterator[tuple[int | str, int | str, object]]:
    """Yields the task trained last, the task measured and the value, for each entry."""
    if not isinstance(value, list):
        yield "", "", value
        return
    for index, item in enumerate(value):
        if isinstance(item, list):
            yield from ((index, task, cell) for task, cell in enumerate(item))
        elif metric in _AFTER_EACH_TEST:
            yield index, "", item
        else:
            yield "", index, item


def _measurements(run: Entry) -> Iterator[tuple[str, int | str, int | str, float | None]]:
    """Yields every number in a run's results. Booleans become 1 and 0, and untested cells go."""
    for metric in (key for key in run if key not in _NO_METRICS):
        for after, task, cell in _cells(metric, run[metric]):
            is_untested = cell is None and "" not in (after, task) and run["status"] == "done"
            if isinstance(cell, int | float | None) and not is_untested:
                yield metric, after, task, int(cell) if isinstance(cell, bool) else cell


def inert(cell: object) -> object:
    """Keeps a spreadsheet from reading users' text as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if is_formula else cell


def _as_cell(value: object) -> object:
    return inert(on_one_line(value)) if isinstance(value, str) else value


def tidy_csv(folders: dict[str, Results]) -> str:
    """Returns CSV text with one row per number, and a column for each swept key."""
    runs = [run for results in folders.values() for run in results.runs]
    keys = sorted({key for run in runs for key in run["overrides"]})
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header = ["folder", "variant", "seed", "split", *keys, "status"]
    header += ["metric", "after_task", "task", "value", "condition", "score", "outdated", "epoch"]
    writer.writerow(map(_as_cell, header))
    for name, results in folders.items():
        for run in results.runs:
            swept = [show(results.setting(run, key)) for key in keys]
            first = [name, run["variant"], run["seed"], run["split"], *swept, run["status"]]
            last = [run.get("condition", ""), score_name([run]), ", ".join(results.outdated(run))]
            measured = [(*cells, "") for cells in _measurements(run)]
            numbers = [*measured, *probe_cells(results, run)]
            writer.writerows(map(_as_cell, [*first, *cells, *last, at]) for *cells, at in numbers)
    return text.getvalue()
