"""A sequence of tasks as one pytree of fixed shapes, so that a task is just an index."""

import dataclasses
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp

from adn_jax.array_types import Array

Index = int | jax.Array
# Each bound on non-zero entries, by the array that it is a fact about.
_BOUNDS = {"x": "active_features", "contexts": "active_context", "task_vectors": "active_vector"}


class Batch(NamedTuple):
    """Rows of one task, or of one task each. Padding rows have `valid` false."""

    x: jax.Array
    labels: jax.Array
    valid: jax.Array
    task: jax.Array


class Split(flax.struct.PyTreeNode):
    """The training, validation or test rows of every task, padded to one length."""

    rows: Array  # [task, position]: indices into `Tasks.x`
    labels: Array  # [task, position] classes, or [task, position, output] bits or values
    counts: Array  # [task]
    padded: bool = flax.struct.field(pytree_node=False)

    @property
    def capacity(self) -> int:
        return self.rows.shape[1]

    def count(self, task: Index) -> Index:
        """A plain int where all tasks agree, which keeps loops free of per-run bounds."""
        return jnp.asarray(self.counts)[task] if self.padded else self.capacity


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tasks:
    """The data of a run, and the cues that tell a model which task it is on."""

    x: Array  # [row, feature]: the rows of all tasks
    train: Split
    validation: Split
    test: Split
    outputs: int = dataclasses.field(metadata={"static": True})
    loss: str = dataclasses.field(metadata={"static": True})
    columns: Array | None = None  # [task, feature]: a permutation of the features per task
    contexts: Array | None = None  # [task, context]
    task_vectors: Array | None = None  # [task, size], appended to the input
    means: Array | None = None  # [task, feature]; if present, a test row's task is inferred
    head_per_task: bool = dataclasses.field(default=False, metadata={"static": True})
    # At most this many entries of a row, a context and a task vector are non-zero,
    # which lets a product be a gather.
    active_features: int | None = dataclasses.field(default=None, metadata={"static": True})
    active_context: int | None = dataclasses.field(default=None, metadata={"static": True})
    active_vector: int | None = dataclasses.field(default=None, metadata={"static": True})
    # The shape of a row before it was flattened, if it had several axes.
    input_shape: tuple[int, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    # What each class is called in the user's data.
    classes: tuple[str, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    # No row is held out: the validation and test splits are the training rows again.
    is_whole: bool = dataclasses.field(default=False, metadata={"static": True})

    def replace(self, **changes: Any) -> "Tasks":
        """A copy with `changes`. A bound on non-zero entries goes with its old array."""
        outdated = {bound: None for array, bound in _BOUNDS.items() if array in changes}
        return dataclasses.replace(self, **(outdated | changes))

    @property
    def num_tasks(self) -> int:
        return self.train.rows.shape[0]

    @property
    def model_outputs(self) -> int:
        return self.outputs * (self.num_tasks if self.head_per_task else 1)

    @property
    def has_cues(self) -> bool:
        """Whether a model's inputs or head depend on the task."""
        return self.contexts is not None or self.task_vectors is not None or self.head_per_task

    def batch(self, split: Split, task: Index, positions: Array | None = None) -> Batch:
        """The rows at `positions` (by default all) of `task`, which may differ by row."""
        task = jnp.asarray(task)
        positions = jnp.arange(split.capacity) if positions is None else jnp.asarray(positions)
        valid = positions < split.count(task)
        positions = jnp.where(valid, positions, 0)
        x = jnp.asarray(self.x)[jnp.asarray(split.rows)[task, positions]]
        if self.columns is not None:
            columns = jnp.asarray(self.columns)[task]
            x = jnp.take_along_axis(x, columns, axis=1) if task.ndim else x[:, columns]
        return Batch(x, jnp.asarray(split.labels)[task, positions], valid, task)

    def model_inputs(self, x: Array, task: Index) -> tuple[jax.Array, jax.Array | None]:
        """A model's arguments: `x` with the task vector on its last axis, and the context."""
        x = jnp.asarray(x)
        if self.task_vectors is not None:
            vectors = jnp.asarray(self.task_vectors)[task]
            size = vectors.shape[-1]
            if x.ndim > 2:  # The same vector at every position of an image.
                vectors = vectors.reshape(-1, *[1] * (x.ndim - 2), size)
            x = jnp.concatenate([x, jnp.broadcast_to(vectors, (*x.shape[:-1], size))], axis=-1)
        return x, None if self.contexts is None else jnp.asarray(self.contexts)[task]

    def own_head(self, logits: jax.Array, task: Index) -> jax.Array:
        """The task's part of a model's logits."""
        if not self.head_per_task:
            return logits
        return logits.reshape(len(logits), -1, self.outputs)[jnp.arange(len(logits)), task]
