"""Builds `Tasks` on the host: rows are split, padded, reordered and stacked."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.errors import InputError
from adn_jax.tasks.sequence import SPLITS, Split, Tasks

_OF_ALL_TASKS = ("x", "scaling", "groups", "ranks", "earlier_classes", "features", "digests")


class Rows(NamedTuple):
    """Some rows of one task, as indices into `Tasks.x`, with their labels."""

    rows: np.ndarray
    labels: np.ndarray

    def take(self, positions: np.ndarray) -> "Rows":
        return Rows(self.rows[positions], self.labels[positions])

    @staticmethod
    def joined(pieces: Sequence["Rows"]) -> "Rows":
        return Rows(*map(np.concatenate, zip(*pieces, strict=True)))


def split_rows(
    task: Rows,
    train_fraction: float,
    rng: np.random.RandomState,
    test: Rows | None = None,
    by_class: bool = False,
) -> tuple[Rows, Rows, Rows]:
    """Splits a task's rows at random into training, validation and test rows.

    The rows that are not trained on are divided equally between validation and test. If the task
    brings its own `test` rows, they all go to validation. With `by_class`, each split has the
    classes in about the same proportions, and a small task still gives each split a row.
    """
    size = len(task.rows)
    train = int(train_fraction * size + 1e-9)  # 0.29 * 100 is just under 29.
    if by_class and train_fraction < 1:
        train = min(max(train, 1), max(size - (2 if test is None else 1), 0))
    order = _classes_spread(task.labels, rng) if by_class else rng.permutation(size)
    validation = (size - train) // 2 if test is None else size - train
    parts = [task.take(p) for p in np.split(order, [train, train + validation])]
    splits = parts[0], parts[1], parts[2] if test is None else test
    for name, part in zip(("training", "validation", "test"), splits, strict=True):
        if not len(part.rows):
            raise InputError(
                f"`train_fraction={train_fraction}` leaves no {name} rows of a task's {size}; "
                f"use a {'larger' if name == 'training' else 'smaller'} fraction, or more rows"
            )
    return splits


def _classes_spread(labels: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Returns a random order of the rows in which those of each class are evenly spaced."""
    places = np.empty(len(labels))
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        places[rows] = (rng.permutation(len(rows)) + rng.uniform()) / len(rows)
    return np.argsort(places)


def stacked(parts: Sequence[Rows], capacity: int | None = None) -> Split:
    """Pads one split of every task to `capacity`, or else to the longest."""
    counts = np.array([len(part.rows) for part in parts], np.int32)
    length = capacity or int(counts.max())
    rows = np.zeros((len(parts), length), np.int32)
    example = parts[0].labels
    label_type = example.dtype if example.dtype.kind == "f" else np.int32
    labels = np.zeros((len(parts), length, *example.shape[1:]), label_type)
    for task, part in enumerate(parts):
        rows[task, : counts[task]] = part.rows
        labels[task, : counts[task]] = part.labels
    padded = capacity is not None or bool(counts.min() < length)
    return Split(rows, labels, counts, padded)


def assemble(
    x: np.ndarray,
    splits: Sequence[tuple[Rows, Rows, Rows]],
    *,
    capacities: tuple[int, int, int] | None = None,
    **fields: Any,
) -> Tasks:
    """Stacks the three splits of every task into one `Tasks`.

    Each split is padded to its longest task, or else to its entry in `capacities`. Fixed
    capacities keep the shapes equal at every training fraction.
    """
    train, validation, test = map(stacked, zip(*splits, strict=True), capacities or [None] * 3)
    return Tasks(np.asarray(x, np.float32), train, validation, test, **fields)


def reorder(tasks: Tasks, order: Sequence[int]) -> Tasks:
    """Returns the tasks whose numbers are in `order`, in that order."""
    if len(set(order)) < len(order) or not all(0 <= t < tasks.num_tasks for t in order):
        raise InputError(
            f"`order={','.join(map(str, order))}` must list tasks from 0 to "
            f"{tasks.num_tasks - 1}, each at most once"
        )
    return picked(tasks, order)


def picked(tasks: Tasks, order: Sequence[int]) -> Tasks:
    if tasks.arrivals is not None:
        raise InputError("these tasks are already a stream; call as_stream last, or use `visits`")
    shared = {name: getattr(tasks, name) for name in _OF_ALL_TASKS}
    by_task = dataclasses.replace(tasks, **dict.fromkeys(shared))
    chosen = jax.tree.map(lambda leaf: leaf[np.array(order)], by_task)

    def in_order(names: tuple[Any, ...]) -> tuple[Any, ...]:
        return names and tuple(names[task] for task in order)

    names = tasks.names
    names = names._replace(tasks=in_order(names.tasks), class_groups=in_order(names.class_groups))
    return dataclasses.replace(chosen, names=names, **shared)


def stack(sequences: Sequence[Tasks]) -> Tasks:
    """Stacks several seeds' tasks into one pytree with a leading axis, for `jax.vmap`.

    Args:
        sequences: One `Tasks` per seed, with equal features and cues. Splits that differ in their
            numbers of rows are padded.

    >>> from adn_jax import tasks
    >>> tasks.stack([tasks.parity(seed, num_samples=100) for seed in range(3)]).x.shape
    (3, 100, 40)
    """
    if not sequences:
        raise InputError("stack got no tasks; give it one Tasks per seed")
    sequences = _padded_alike(sequences)
    if len({shapes_of(tasks) for tasks in sequences}) > 1:
        raise InputError("tasks of different sizes or cues cannot be stacked; vmap each kind apart")
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *sequences)


def shapes_of(tasks: Tasks) -> Hashable:
    """Returns a key that is equal for tasks that can run in the same compiled program."""
    leaves, structure = jax.tree.flatten(tasks)
    return structure, tuple((np.shape(leaf), str(leaf.dtype)) for leaf in leaves)


def _padded_alike(sequences: Sequence[Tasks]) -> list[Tasks]:
    """Pads the splits to one length, since a random split can differ in size between seeds."""

    def padded(split: Split, capacity: int) -> Split:
        def pad(array: chex.Array) -> np.ndarray:
            widths = [(0, 0)] * array.ndim
            widths[1] = (0, capacity - split.capacity)
            return np.pad(array, widths)

        return Split(pad(split.rows), pad(split.labels), split.counts, padded=True)

    alike = list(sequences)
    for name in SPLITS:
        splits: list[Split] = [getattr(tasks, name) for tasks in alike]
        if len({(split.capacity, split.padded) for split in splits}) > 1:
            capacity = max(split.capacity for split in splits)
            alike = [
                tasks.replace(**{name: padded(split, capacity)})
                for tasks, split in zip(alike, splits, strict=True)
            ]
    return alike
