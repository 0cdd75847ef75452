"""`adn predict`: writes a trained net's labels and probabilities for the rows of a file."""

import logging
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
from tqdm import tqdm

from adn_jax.config.settings import Settings
from adn_jax.errors import InputError
from adn_jax.readers.new_rows import NewRows, Wanted
from adn_jax.report.tables import inert
from adn_jax.results.predictor import Predictor
from adn_jax.store.outputs import output_file
from adn_jax.sweep.progress import LOG_SECONDS
from adn_jax.tasks.datasets import Columns

log = logging.getLogger("adn_jax")


def wanted_columns(
    predictor: Predictor,
    settings: Settings,
    task: str | None,
    task_column: str | None,
    keep: Sequence[str],
) -> Wanted:
    """Says what the file must have, given the run's settings and the command's options."""
    if task is not None and task_column:
        raise InputError("--task and --task-column both give the task; leave one out")
    needs_task_column = bool(task_column) or (predictor.needs_task and task is None)
    task_column = task_column or settings["task.task_column"]
    if needs_task_column and not task_column:
        raise InputError(
            "this net must be told its task; give --task or --task-column, or train it with "
            "task.scenario=domain or class, under which it is inferred"
        )
    labels = settings["task.label_column"] or predictor.tasks.names.targets
    return predictor.wanted._replace(
        columns=Columns(labels, task_column),
        needs_task_column=needs_task_column,
        keep=tuple(keep),
        classes=_class_names(predictor),
    )


def _class_names(predictor: Predictor) -> tuple[str, ...]:
    groups = predictor.tasks.names.class_groups
    return tuple(name for group in groups for name in group) or predictor.classes or ()


def write_predictions(
    predictor: Predictor, blocks: Iterable[NewRows], out: Path, task: str | None = None
) -> str:
    """Writes a CSV with a line for each row, or nothing after an error. Returns a summary.

    `task` is that of all rows. Without it, a row's task comes from its file, or is inferred.
    """
    rows = labelled = right = foreign = 0
    classes = _class_names(predictor)
    logged_at = time.monotonic()
    is_quiet = not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO))
    with output_file(out) as file, tqdm(unit=" rows", disable=is_quiet, leave=False) as bar:
        for block in (block for block in blocks if len(block.x)):
            given = block.tasks if task is None else task
            numbers = None if given is None else predictor.task_numbers(given, len(block.x))
            outputs, tasks = predictor.on_values(block.x, numbers)
            labels = predictor.labels(outputs, None if given is None else tasks)
            columns = _columns(predictor, block, outputs, tasks, labels)
            frame = pd.DataFrame(dict(enumerate(values for _, values in columns)))
            header = [str(inert(name)) for name, _ in columns] if not rows else False
            frame.to_csv(file, header=header, index=False, lineterminator="\n")
            rows += len(block.x)
            if block.labels is not None and not predictor.does_regression and labels.ndim == 1:
                labelled += np.count_nonzero(block.labels != "")
                right += _count_right(predictor, block.labels, labels, outputs, given is not None)
                foreign += (
                    np.count_nonzero(~np.isin(block.labels, ["", *classes])) if classes else 0
                )
            bar.update(len(block.x))
            if is_quiet and time.monotonic() - logged_at >= LOG_SECONDS:
                logged_at = time.monotonic()
                log.info("%s rows so far", f"{rows:,}")
        if not rows:
            raise InputError("the file has no rows to predict on; add some")
    summary = f"{rows:,} row(s)"
    if labelled:
        summary += f"; accuracy {right / labelled:.4f} on the {labelled:,} that have a label"
    if foreign:
        summary += f", of which {foreign:,} are of a class that the net does not know"
    return summary


def _count_right(
    predictor: Predictor, truth: np.ndarray, labels: np.ndarray, outputs: np.ndarray, has_task: bool
) -> int:
    groups = predictor.tasks.names.class_groups
    if has_task or not groups:
        return int(np.sum(truth == labels.astype(str)))
    # Without its task, an answer stands for one class of each task.
    output_of = {name: output for group in groups for output, name in enumerate(group)}
    return sum(
        output_of.get(name) == output
        for name, output in zip(truth, outputs.argmax(axis=1), strict=True)
    )


def _columns(
    predictor: Predictor, block: NewRows, outputs: np.ndarray, tasks: np.ndarray, labels: np.ndarray
) -> list[tuple[str, Any]]:
    """Lists the output's columns, each with its name."""
    columns = [(name, _as_text(cells)) for name, cells in block.kept]
    has_classes = predictor.tasks.train.labels.ndim == 2
    named = predictor.classes if has_classes else predictor.tasks.names.targets
    names = named or range(outputs.shape[1])
    if labels.ndim == 1:
        columns.append(("prediction", _as_text(labels)))
    else:
        columns += [(f"prediction_{name}", labels[:, at]) for at, name in enumerate(names)]
    if predictor.infers_task or predictor.needs_task:
        task_names = predictor.task_names
        columns.append(("task", _as_text(np.array(task_names)[tasks]) if task_names else tasks))
    if predictor.does_regression:
        return columns
    chances = scipy.special.softmax(outputs, 1) if has_classes else scipy.special.expit(outputs)
    chances = chances.astype(float).round(6)
    return columns + [(f"probability_{name}", chances[:, at]) for at, name in enumerate(names)]


def _as_text(cells: np.ndarray) -> np.ndarray:
    """Keeps a spreadsheet from running a user's text as a formula. Numbers stay as they are."""
    if cells.dtype.kind not in "OU":
        return cells
    places, distinct = pd.factorize(cells.astype(object))
    is_number = np.asarray(pd.notna(pd.to_numeric(distinct, errors="coerce")))
    texts = [own if stays else inert(own) for own, stays in zip(distinct, is_number, strict=True)]
    return np.array([*texts, ""], object)[places]  # An empty cell has the place -1.
