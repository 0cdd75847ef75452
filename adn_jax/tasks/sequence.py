"""A sequence of tasks as one pytree of fixed shapes, so that a task is just an index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.errors import InputError

Index = int | jax.Array


class Batch(NamedTuple):
    """Rows of one task, or of one task each. Padding rows have `valid` false."""

    x: jax.Array
    labels: jax.Array
    valid: jax.Array
    task: jax.Array


class Split(flax.struct.PyTreeNode):
    """The training, validation or test rows of every task, padded to one length."""

    rows: Any  # [task, position]: indices into `Tasks.x`
    labels: Any  # [task, position] classes, or [task, position, output] bits
    counts: Any  # [task]
    padded: bool = flax.struct.field(pytree_node=False)

    @property
    def capacity(self) -> int:
        return self.rows.shape[1]

    def count(self, task: Index) -> Index:
        """A plain int where all tasks agree, which keeps loops free of per-run bounds."""
        return jnp.asarray(self.counts)[task] if self.padded else self.capacity


class Tasks(flax.struct.PyTreeNode):
    """The data of a run, and the cues that tell a model which task it is on."""

    x: Any  # [row, feature]: the pool that all tasks draw from
    train: Split
    validation: Split
    test: Split
    outputs: int = flax.struct.field(pytree_node=False)
    loss: str = flax.struct.field(pytree_node=False)
    columns: Any = None  # [task, feature]: a permutation of the features per task
    contexts: Any = None  # [task, context]
    task_vectors: Any = None  # [task, size], appended to the input
    means: Any = None  # [task, feature]; if present, the task is inferred at test time
    head_per_task: bool = flax.struct.field(pytree_node=False, default=False)
    # At most this many features of a row are non-zero, which lets a product be a gather.
    active_features: int | None = flax.struct.field(pytree_node=False, default=None)

    @property
    def num_tasks(self) -> int:
        return self.train.rows.shape[0]

    @property
    def model_outputs(self) -> int:
        return self.outputs * (self.num_tasks if self.head_per_task else 1)

    def batch(self, split: Split, task: Index, positions: jax.Array | None = None) -> Batch:
        """The rows at `positions` (by default all) of `task`, which may differ by row."""
        task = jnp.asarray(task)
        if positions is None:
            positions = jnp.arange(split.capacity)
        valid = positions < split.count(task)
        positions = jnp.where(valid, positions, 0)
        x = jnp.asarray(self.x)[jnp.asarray(split.rows)[task, positions]]
        if self.columns is not None:
            columns = jnp.asarray(self.columns)[task]
            x = jnp.take_along_axis(x, columns, axis=1) if task.ndim else x[:, columns]
        return Batch(x, jnp.asarray(split.labels)[task, positions], valid, task)

    def model_inputs(self, x: jax.Array, task: Index) -> tuple[jax.Array, jax.Array | None]:
        """What a model is called with: `x` with the task vector appended, and the context."""
        if self.task_vectors is not None:
            vectors = jnp.asarray(self.task_vectors)[task]
            x = jnp.concatenate([x, jnp.broadcast_to(vectors, (len(x), vectors.shape[-1]))], 1)
        return x, None if self.contexts is None else jnp.asarray(self.contexts)[task]

    def own_head(self, logits: jax.Array, task: Index) -> jax.Array:
        """The task's part of a model's logits."""
        if not self.head_per_task:
            return logits
        return logits.reshape(len(logits), -1, self.outputs)[jnp.arange(len(logits)), task]


class Rows(NamedTuple):
    """Some rows of one task: indices into the pool, and their labels."""

    rows: np.ndarray
    labels: np.ndarray

    def take(self, positions: np.ndarray) -> "Rows":
        return Rows(self.rows[positions], self.labels[positions])


def split_rows(
    task: Rows, train_fraction: float, rng: np.random.RandomState, test: Rows | None = None
) -> tuple[Rows, Rows, Rows]:
    """Random training, validation and test rows. Half of those that do not train validate.

    Where a task brings its own `test` rows, all of those that do not train validate.
    """
    size = len(task.rows)
    train = int(train_fraction * size + 1e-9)  # 0.29 * 100 is just under 29.
    validation = (size - train) // 2 if test is None else size - train
    parts = [task.take(p) for p in np.split(rng.permutation(size), [train, train + validation])]
    splits = parts[0], parts[1], parts[2] if test is None else test
    for name, part in zip(("training", "validation", "test"), splits, strict=True):
        if not len(part.rows):
            raise InputError(
                f"task.train_fraction={train_fraction} leaves no {name} rows of a task's {size}; "
                f"use a {'larger' if name == 'training' else 'smaller'} fraction, or more rows"
            )
    return splits


def assemble(
    x: np.ndarray,
    splits: Sequence[tuple[Rows, Rows, Rows]],
    *,
    capacities: tuple[int, int, int] | None = None,
    **fields: Any,
) -> Tasks:
    """Stacks each task's three splits. Fixed `capacities` give all fractions one shape."""

    def stack(parts: Sequence[Rows], capacity: int | None) -> Split:
        counts = np.array([len(part.rows) for part in parts], np.int32)
        length = capacity or int(counts.max())
        rows = np.zeros((len(parts), length), np.int32)
        labels = np.zeros((len(parts), length, *parts[0].labels.shape[1:]), np.int32)
        for task, part in enumerate(parts):
            rows[task, : counts[task]], labels[task, : counts[task]] = part
        return Split(rows, labels, counts, capacity is not None or bool(counts.min() < length))

    train, validation, test = map(stack, zip(*splits, strict=True), capacities or [None] * 3)
    return Tasks(np.asarray(x, np.float32), train, validation, test, **fields)


def reorder(tasks: Tasks, order: Sequence[int]) -> Tasks:
    """The tasks numbered `order`, in that order."""
    if len(set(order)) < len(order) or not all(0 <= t < tasks.num_tasks for t in order):
        raise InputError(
            f"task.order={','.join(map(str, order))} must list tasks from 0 to "
            f"{tasks.num_tasks - 1}, each at most once"
        )
    picked = jax.tree.map(lambda leaf: leaf[list(order)], tasks.replace(x=None))
    return picked.replace(x=tasks.x)


def input_means(tasks: Tasks) -> np.ndarray:
    """The mean training input of each task, `[task, feature]`."""
    means = []
    for rows, count in zip(tasks.train.rows, tasks.train.counts, strict=True):
        uses = np.bincount(rows[:count], minlength=len(tasks.x)).astype(np.float32)
        means.append(uses @ tasks.x / count)
    means = np.array(means, np.float32)
    return means if tasks.columns is None else np.take_along_axis(means, tasks.columns, axis=1)
