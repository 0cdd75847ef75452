"""Turns results into tables: a summary by condition, and tidy CSV."""

import csv
import io
from collections.abc import Iterator, Sequence

import numpy as np

from adn_jax.report import statistics
from adn_jax.report.formats import Table
from adn_jax.results.conditions import by_condition, done, show
from adn_jax.results.entry import Entry, is_whole
from adn_jax.results.results import Results
from adn_jax.store.content import MISSING

_NO_METRICS = ("seed", "split", "classes", "unread")
_MOST_TASKS_SHOWN = 10


def is_continual(run: Entry) -> bool:
    return "average_accuracy" in run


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


def _notes(runs: Sequence[Entry]) -> str:
    notes = []
    if missed := sum(ok is False for run in done(runs) for ok in run.get("generalised", ())):
        notes.append(f"{missed} task(s) missed the target")
    if diverged := len(runs) - len(done(runs)):
        notes.append(f"{diverged} diverged")
    if unread := sorted({key for run in runs for key in run.get("unread", ())}):
        notes.append(f"ignores {', '.join(unread)}")
    return ", ".join(notes)


def _continual_row(runs: Sequence[Entry]) -> dict[str, str]:
    score = score_name(runs)
    final = np.mean(np.array([run["accuracy"][-1] for run in runs], float), axis=0)
    by_task = [f"{value:.2f}" for value in final[:_MOST_TASKS_SHOWN]]
    if len(final) > _MOST_TASKS_SHOWN:
        by_task.append("...")
    average = "final AA" if score == "accuracy" else f"final average {score}"
    trained = [epochs for run in runs for epochs in run["epochs"] if epochs]
    row = {
        average: plus_minus([run["average_accuracy"][-1] for run in runs]),
        "forgetting": plus_minus([run["forgetting"] for run in runs]),
        "epochs/task": f"{np.mean(trained):.1f}",
        f"final {score} by task": " ".join(by_task),
    }
    if "task_inference" in runs[0]:
        row["task inferred"] = f"{np.mean([run['task_inference'][-1] for run in runs]):.3f}"
    return row


def _multi_task_row(runs: Sequence[Entry]) -> dict[str, str]:
    rows = "train" if is_whole(runs[0]) else "test"
    mean, error = statistics.mean_and_combined_error(runs, f"{rows}_accuracy")
    row = {
        f"{rows} {score_name(runs)}": f"{mean:.3f} ± {error:.3f}",
        "operations": f"{statistics.mean_of(runs, 'operations'):.2e}",
        "learned": f"{sum(run['learned'] for run in runs)}/{len(runs)}",
    }
    if rows == "test" and len(best := statistics.best_of_each_split(runs)) < len(runs):
        row["best seed per split"] = f"{statistics.mean_of(best, 'test_accuracy'):.3f}"
    return row


def summary_table(runs: Sequence[Entry] | Results) -> Table:
    """Summarises runs in one row per condition, for `as_text`, `as_markdown` or `as_latex`.

    Args:
        runs: A folder's `Results`, or a list of its runs. Diverged runs are counted, and left out
            of the means.

    >>> summary_table([{"variant": "mlp", "overrides": {}, "status": "diverged"}])
    [['model', 'runs', 'notes'], ['mlp', '1', '1 diverged']]
    """
    rows = []
    for label, members in by_condition(runs.runs if isinstance(runs, Results) else runs).items():
        row = {"model": label, "runs": str(len(members))}
        if finished := done(members):
            row |= (_continual_row if is_continual(members[0]) else _multi_task_row)(finished)
        rows.append(row | {"notes": _notes(members)})
    columns = dict.fromkeys(name for row in rows for name, cell in row.items() if cell)
    header = sorted(columns, key=lambda name: name == "notes") or ["model"]
    return [header, *([row.get(name, "") for name in header] for row in rows)]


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
        elif metric == "average_accuracy":
            yield index, "", item
        else:
            yield "", index, item


def _measurements(run: Entry) -> Iterator[tuple[str, int | str, int | str, float | None]]:
    """Yields every number in a run's results. Booleans become 1 and 0."""
    for metric in (key for key in run if key not in _NO_METRICS):
        for after, task, cell in _cells(metric, run[metric]):
            if cell is None or isinstance(cell, int | float):
                yield metric, after, task, int(cell) if isinstance(cell, bool) else cell


def _inert(cell: object) -> object:
    """Keeps a spreadsheet from reading users' text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def tidy_csv(folders: dict[str, Results]) -> str:
    """Returns CSV text with one row per number, and a column for each swept key."""
    runs = [run for results in folders.values() for run in results.runs]
    keys = sorted({key for run in runs for key in run["overrides"]})
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    header = ["folder", "variant", "seed", "split", *keys, "status"]
    header += ["metric", "after_task", "task", "value", "condition", "score"]
    writer.writerow(map(_inert, header))
    for name, results in folders.items():
        for run in results.runs:
            swept = [show(results.setting(run, key)) for key in keys]
            first = [name, run["variant"], run["seed"], run["split"], *swept, run["status"]]
            last = [run.get("condition", ""), score_name([run])]
            writer.writerows(map(_inert, [*first, *cells, *last]) for cells in _measurements(run))
    return text.getvalue()
