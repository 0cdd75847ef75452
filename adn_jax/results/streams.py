"""What a stream's entry says beside its tests: the online scores, and the tasks that it found."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from adn_jax.tasks import arrivals
from adn_jax.training import one_pass, timetable
from adn_jax.training.setup import Setup
from adn_jax.training.state import Place


def true_rows(setup: Setup) -> tuple[np.ndarray, np.ndarray]:
    """Returns the true task and the label of each row, in the order of the stream."""
    tasks = setup.tasks
    task, position = map(np.asarray, arrivals.origins(tasks, jnp.arange(arrivals.length(tasks))))
    return task, np.asarray(tasks.train.labels)[task, position]


def online_scores(
    setup: Setup, place: Place, task: np.ndarray, labels: np.ndarray
) -> dict[str, Any]:
    """Returns the scores of the rows as they arrived, and that of repeating the last label."""
    counts = np.bincount(task, minlength=setup.tasks.num_tasks)
    with np.errstate(invalid="ignore", divide="ignore"):
        by_task, overall = place.scores / counts, place.scores.sum(dtype=float) / len(task)
        last_label = None
        if setup.loss.explains_variance:
            variances = [
                labels[task == own].var(axis=0).mean() if n else np.nan
                for own, n in enumerate(counts)
            ]
            variance = np.nansum(variances * counts) / len(task)
            by_task, overall = 1 + by_task / np.array(variances), 1 + overall / variance
            last_label = 1 - np.mean(np.diff(labels, axis=0) ** 2) / variance
        elif setup.loss.score_name == "accuracy":
            last_label = np.mean(labels[1:] == labels[:-1])
    return {
        "online_accuracy": overall,
        "online_by_task": by_task,
        "last_label_accuracy": last_label,
    }


def found_stretches(setup: Setup, place: Place) -> dict[str, Any]:
    """Lists the stretches, and how many rows after each true change the finder made one."""
    (starts,) = np.nonzero(place.starts >= 0)
    due = jnp.asarray(starts[1:]) + one_pass.doubting_steps(setup)
    decided, changes = map(
        np.asarray, (timetable.rows_after(setup, due), arrivals.changes(setup.tasks))
    )
    # A decision answers the latest true change before it, even if the alarm was a false one.
    answered = np.searchsorted(changes, decided) - 1
    delays: list[int | None] = [None] * len(changes)
    for change, rows in reversed(list(zip(answered, decided, strict=True))):
        if change >= 0:
            delays[change] = rows - changes[change]
    return {
        "stretch_starts": starts * setup.batch_size,
        "stretch_tasks": place.starts[starts],
        "delays": delays,
    }
