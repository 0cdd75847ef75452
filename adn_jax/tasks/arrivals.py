"""The order in which a stream brings the tasks' training rows."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.errors import InputError
from adn_jax.randomness import Purpose, host_rng
from adn_jax.tasks.finder import BLOCK_ROWS
from adn_jax.tasks.sequence import Arrivals, Split, Tasks


def as_stream(
    tasks: Tasks,
    visits: Sequence[int] | None = None,
    visit_rows: Sequence[int] | None = None,
    fade: int = 0,
    seed: int = 0,
) -> Tasks:
    """Says in which order a stream brings the training rows. No row comes twice.

    Args:
        tasks: The tasks. Without this function, a stream brings each whole, one after another.
        visits: The tasks in the order in which they come. One may come back.
        visit_rows: The length of each visit. A shorter list is repeated. By default, a task's
            visits share its rows equally.
        fade: Over so many rows around each change, the new task's share rises from 0 to 1.
        seed: The seed of that mixing.

    >>> from adn_jax.tasks import parity
    >>> back = as_stream(parity(0, num_tasks=2, num_samples=100), [0, 1, 0], [40, 10, 20])
    >>> back.arrivals.changes.tolist()
    [40, 50]
    """
    counts = np.asarray(tasks.train.counts)
    order = np.array(tasks.present if visits is None else visits, int)
    if not order.size or not np.isin(order, tasks.present).all():
        raise InputError(f"`visits` must list tasks from 0 to {tasks.num_tasks - 1}")
    if missed := sorted({*tasks.present} - {*order.tolist()}):
        raise InputError(f"`visits` leaves out task {missed[0]}; list it, or drop it by `order`")
    lengths = _lengths(counts, order, visit_rows)
    if fade > lengths.min() and len(order) > 1:
        raise InputError(
            f"`fade={fade}` is longer than a visit of {lengths.min()} rows; use a shorter one"
        )
    used, positions = np.zeros_like(counts), []
    for task, length in zip(order, lengths, strict=True):
        positions.append(used[task] + np.arange(length, dtype=np.int32))
        used[task] += length
    rows = np.stack([np.repeat(order.astype(np.int32), lengths), np.concatenate(positions)])
    changes = np.cumsum(lengths)[:-1][np.diff(order) != 0]
    half, rng = fade // 2, host_rng(seed, Purpose.FADE)
    for change in changes if half else ():
        # These are the places of half of the rows, with a density that rises linearly.
        chances = (np.arange(2 * half) + 0.5) / (2 * half)
        is_new = np.zeros(2 * half, bool)
        is_new[np.argsort(np.log(chances / (1 - chances)) + rng.logistic(size=2 * half))[half:]] = 1
        window = rows[:, change - half : change + half]
        window[:, np.argsort(is_new, kind="stable")] = window.copy()
    return tasks.replace(arrivals=Arrivals(rows[0], rows[1], (changes - half).astype(np.int32)))


def _lengths(counts: np.ndarray, order: np.ndarray, rows: Sequence[int] | None) -> np.ndarray:
    if rows is not None and not 0 < len(rows) <= len(order):
        raise InputError(f"`visit_rows` has {len(rows)} lengths for {len(order)} visits; cut it")
    lengths = np.resize(0 if rows is None else rows, len(order))
    for task in np.unique(order):
        own = order == task
        if rows is None:
            lengths[own] = np.diff(np.linspace(0, counts[task], own.sum() + 1).astype(int))
        if lengths[own].sum() > counts[task] or lengths[own].min() < 1:
            raise InputError(
                f"task {task} has {counts[task]:,} training rows, which its visits cannot share; "
                "use fewer `visits`, or lower `visit_rows`"
            )
    return lengths


def in_order_of_data(tasks: Tasks) -> Tasks:
    """Sorts each task's training rows into the order that they have in `tasks.x`."""
    train = tasks.train
    order = np.argsort(np.where(_is_row(train), train.rows, len(tasks.x)), axis=1, kind="stable")
    place = np.arange(tasks.num_tasks)[:, None], order
    return tasks.replace(train=train.replace(rows=train.rows[place], labels=train.labels[place]))


def _is_row(split: Split) -> np.ndarray:
    return np.arange(split.capacity) < np.asarray(split.counts)[:, None]


def in_order_of_file(tasks: Tasks) -> Tasks:
    """Lets the rows of several tasks arrive as they stand in their file.

    The task changes wherever a block's worth of rows of another one begins.
    """
    assert tasks.ranks is not None
    task, position = np.nonzero(_is_row(tasks.train))
    order = np.argsort(np.asarray(tasks.ranks)[np.asarray(tasks.train.rows)[task, position]])
    task, position = task[order].astype(np.int32), position[order].astype(np.int32)
    starts = np.flatnonzero(np.diff(task, prepend=-1))
    starts = starts[np.diff(starts, append=len(task)) >= BLOCK_ROWS]
    changes = starts[1:][np.diff(task[starts]) != 0]
    return tasks.replace(arrivals=Arrivals(task, position, changes.astype(np.int32)))


def most_rows(tasks: Tasks) -> int:
    """Bounds the length of the stream by the tasks' shapes."""
    if tasks.arrivals is None:
        return tasks.num_tasks * tasks.train.capacity
    return tasks.arrivals.tasks.shape[0]


def length(tasks: Tasks) -> jax.Array:
    return jnp.sum(tasks.train.counts) if tasks.arrivals is None else jnp.array(most_rows(tasks))


def changes(tasks: Tasks) -> jax.Array:
    """Returns the places of the stream at which another task begins. They are for scoring alone."""
    if tasks.arrivals is None:
        return jnp.cumsum(jnp.asarray(tasks.train.counts)[np.array(tasks.present)])[:-1]
    return jnp.asarray(tasks.arrivals.changes)


def origins(tasks: Tasks, places: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the task of some places of the stream, and the position within that task."""
    if tasks.arrivals is not None:
        task, position, _ = map(jnp.asarray, tasks.arrivals)
        return task[places], position[places]
    counts = jnp.asarray(tasks.train.counts)
    ends = jnp.cumsum(counts)
    task = jnp.searchsorted(ends[:-1], places, side="right", method="scan_unrolled")
    return task, places - (ends - counts)[task]


def rows_at(tasks: Tasks, places: jax.Array, counts: jax.Array) -> Split:
    """Makes a split of the rows at `places` `[task, position]` of the stream."""
    task, position = origins(tasks, places)
    rows, labels = (
        jnp.asarray(own)[task, position] for own in (tasks.train.rows, tasks.train.labels)
    )
    return Split(rows, labels, counts, padded=True, origins=task)


def opening(tasks: Tasks) -> Tasks:
    """Returns the stream's first block as the training rows of a single task."""
    count = min(BLOCK_ROWS, int(length(tasks)))
    task, position = map(np.asarray, origins(tasks, jnp.arange(count)))
    rows, labels = (
        np.asarray(own)[None, task, position] for own in (tasks.train.rows, tasks.train.labels)
    )
    return tasks.replace(train=Split(rows, labels, np.array([count]), padded=False))
