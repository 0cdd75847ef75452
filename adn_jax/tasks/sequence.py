"""A sequence of tasks as one pytree of fixed shapes, so that a task is just an index."""

import dataclasses
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.array_types import Array
from adn_jax.losses import HIDDEN_LOGIT

Index = int | jax.Array
SPLITS = ("train", "validation", "test")
# This maps each array to the field that bounds its number of non-zero entries.
_BOUNDS = {"x": "active_features", "contexts": "active_context", "task_vectors": "active_vector"}


class Batch(NamedTuple):
    """Some rows with their labels, as `Tasks.batch` returns them.

    Attributes:
        x: The inputs `[row, feature]`, without the task vector.
        labels: The classes `[row]`, or the bits or values `[row, output]`.
        valid: Whether each row is real. It is false for padding.
        task: The task of all rows, or of each row.

    >>> import numpy as np
    >>> batch = Batch(np.eye(2), labels=np.array([1, 0]), valid=np.array([True, False]), task=0)
    >>> batch.labels[batch.valid].tolist()
    [1]
    """

    x: jax.Array
    labels: jax.Array
    valid: jax.Array
    task: jax.Array


class Split(flax.struct.PyTreeNode):
    """The training, validation or test rows of every task, padded to one length.

    Attributes:
        rows: Indices into `Tasks.x`, as `[task, position]`.
        labels: The classes `[task, position]`, or the bits or values `[task, position, output]`.
        counts: The number of real rows of each task.
        padded: Whether a task may have fewer rows than `capacity`.
        origins: For the rows of found tasks, the true task whose order of features each has.

    >>> from adn_jax.tasks import modular_addition
    >>> train = modular_addition(0, primes=(7, 5)).train
    >>> train.counts.tolist(), train.capacity
    ([29, 15], 29)
    """

    rows: Array
    labels: Array
    counts: Array
    padded: bool = flax.struct.field(pytree_node=False)
    origins: Array | None = None

    @property
    def capacity(self) -> int:
        """The number of positions per task, including padding."""
        return self.rows.shape[1]

    def count(self, task: Index) -> Index:
        """Returns the task's number of rows. Without padding it is an int, so loops are static."""
        return jnp.asarray(self.counts)[task] if self.padded else self.capacity

    def has_class(self, outputs: int) -> jax.Array:
        """Marks `[task, class]` where the task has a row of that class."""
        is_row = jnp.arange(self.capacity) < jnp.asarray(self.counts)[:, None]
        task = jnp.arange(len(is_row))[:, None]
        return jnp.zeros((len(is_row), outputs), bool).at[task, self.labels].max(is_row)


class Arrivals(NamedTuple):
    """The training rows in the order of a stream, and the places at which another task begins."""

    tasks: Array
    positions: Array
    changes: Array


class Scaling(NamedTuple):
    """What standardised the rows, with one value for each feature or one for all, and the targets.

    A feature whose deviation is infinite was never on in training, and stays zero. Beyond `low`
    and `high`, a scaled feature grows only as the logarithm of the excess.
    """

    mean: Array
    deviation: Array
    target_mean: Array | None = None
    target_deviation: Array | None = None
    low: Array | None = None
    high: Array | None = None


class Features(NamedTuple):
    """How the rows of `Tasks.x` were made from those of the data, by a fixed function.

    Attributes:
        shape: that of a row as the function takes it.
        flips: whether an image's features are averaged with those of its mirror image.
        weights: those of `patches`. A user's own function has none.
        scaling: what standardised the function's outputs, if anything.
    """

    shape: Array
    flips: Array
    weights: dict[str, Array]
    scaling: Scaling | None = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(np.asarray(self.shape).tolist())


class Names(NamedTuple):
    """What the user's data calls things. Each is empty where the data has no such names.

    Attributes:
        features: the columns of a row, in lower case.
        targets: the columns of the labels.
        tasks: each task's value in the task column.
        class_groups: each task's classes, where the tasks share their outputs.
        categories: those of each column, or none for a column of numbers.
        flagged: the columns whose holes a further feature flags.
        skipped: the columns that are not read, each as its place among the others and its name.
    """

    features: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    class_groups: tuple[tuple[str, ...], ...] = ()
    categories: tuple[tuple[str, ...], ...] = ()
    flagged: tuple[int, ...] = ()
    skipped: tuple[tuple[int, str], ...] = ()


NO_NAMES = Names()


def _static(default: Any) -> Any:
    """Declares a field that is no array, so that each of its values has a program of its own."""
    return dataclasses.field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tasks:
    """The data of a run, and the cues that tell a model which task it is on.

    `parity`, `modular_addition` and `labelled_tasks` build one, and `with_cues` adds the cues.

    Attributes:
        x: The inputs of all tasks, as `[row, feature]`.
        train, validation, test: Each task's rows and labels.
        outputs: The number of outputs of one head.
        loss: The name of the loss that a learner uses by default.
        columns: A permutation of the features for each task, as `[task, feature]`.
        contexts: The dendrites' input for each task, as `[task, size]`.
        task_vectors: What is appended to each task's inputs, as `[task, size]`.
        means: Each task's mean input, as `[task, feature]`. If it is given, the task of a test row
            is inferred.
        head_per_task: Whether each task has outputs of its own.
        active_features, active_context, active_vector: Bounds on the non-zero entries of an input,
            a context and a task vector. They let a matrix product be computed as a gather.
        input_shape: The shape of a row before it was flattened, if it had several axes.
        classes: What each class is called in the user's data.
        is_whole: Whether no row is held out, so that all three splits have the same rows.
        scaling: What has been applied to the user's rows to give `x`, if anything.
        names: The names of the user's columns and tasks.
        head_classes: The classes with which each task's own head may answer, as Booleans
            `[task, output]`. The others get a logit of -1e9.
        clusters: If tasks are found and not told, the room for them. The cues are then those of
            the found tasks, and of one spare place.
        is_boolean: Whether the labels are a Boolean function of the inputs, and so free of noise.
        groups: A number `[row]` that the rows of one group share, or 0 for a row of none.
        places: In a warm start, the number that each listed task has here, unless that is its own.
        earlier_classes: Marks the classes `[output]` that the net of such a start has trained on.
        arrivals: The order of a stream, unless it brings the tasks whole and in turn.
        ranks: Where each row of `x` stood in the user's data, if a task column has divided that.
        features: If a function has made `x` of the scaled rows, what it needs for further rows.
        digests: In that case, or if mirror images follow them, a hash `[row]` of each such row.
        mean_cues: The cues that are mean inputs, each with its factor. A found task gets its own.

    >>> from adn_jax.tasks import parity, with_cues
    >>> tasks = with_cues(parity(0, num_samples=10), contexts="one_hot")
    >>> tasks.num_tasks, tasks.contexts.shape
    (4, (4, 4))
    """

    x: Array
    train: Split
    validation: Split
    test: Split
    outputs: int = dataclasses.field(metadata={"static": True})
    loss: str = dataclasses.field(metadata={"static": True})
    columns: Array | None = None
    contexts: Array | None = None
    task_vectors: Array | None = None
    means: Array | None = None
    head_per_task: bool = _static(False)
    active_features: int | None = _static(None)
    active_context: int | None = _static(None)
    active_vector: int | None = _static(None)
    input_shape: tuple[int, ...] | None = _static(None)
    classes: tuple[str, ...] | None = _static(None)
    is_whole: bool = _static(False)
    scaling: Scaling | None = None
    names: Names = _static(NO_NAMES)  # noqa: RUF009
    head_classes: Array | None = None
    clusters: int | None = _static(None)
    is_boolean: bool = _static(False)
    groups: Array | None = None
    places: tuple[int, ...] = _static(())
    earlier_classes: Array | None = None
    arrivals: Arrivals | None = None
    ranks: Array | None = None
    features: Features | None = None
    digests: Array | None = None
    mean_cues: tuple[tuple[str, float], ...] = _static(())

    def replace(self, **changes: Any) -> "Tasks":
        """Returns a changed copy. Replacing an array drops the bound on its non-zero entries."""
        outdated: dict[str, Any] = {
            bound: None for array, bound in _BOUNDS.items() if array in changes
        }
        if self.clusters is None:
            outdated["mean_cues"] = tuple(own for own in self.mean_cues if own[0] not in changes)
        return dataclasses.replace(self, **(outdated | changes))

    @property
    def num_tasks(self) -> int:
        return self.train.rows.shape[0]

    @property
    def absent(self) -> list[int]:
        """The old tasks of a warm start that were not listed. They have cues, but no rows."""
        return sorted(set(range(self.num_tasks)) - set(self.places)) if self.places else []

    @property
    def present(self) -> list[int]:
        return sorted(self.places or range(self.num_tasks))

    @property
    def num_cues(self) -> int:
        """The number of tasks that a model can tell apart."""
        return self.num_tasks if self.clusters is None else self.clusters + 1

    @property
    def model_outputs(self) -> int:
        return self.outputs * (self.num_cues if self.head_per_task else 1)

    @property
    def has_cues(self) -> bool:
        """Whether a model's inputs or head depend on the task."""
        return self.contexts is not None or self.task_vectors is not None or self.head_per_task

    def batch(self, split: Split, task: Index, positions: Array | None = None) -> Batch:
        """Returns the rows at `positions`, by default all. `task` is one index, or one per row."""
        task = jnp.asarray(task)
        positions = jnp.arange(split.capacity) if positions is None else jnp.asarray(positions)
        valid = positions < split.count(task)
        positions = jnp.where(valid, positions, 0)
        x = jnp.asarray(self.x)[jnp.asarray(split.rows)[task, positions]]
        if self.columns is not None:
            origin = task if split.origins is None else jnp.asarray(split.origins)[task, positions]
            columns = jnp.asarray(self.columns)[origin]
            x = jnp.take_along_axis(x, columns, axis=1) if origin.ndim else x[:, columns]
        return Batch(x, jnp.asarray(split.labels)[task, positions], valid, task)

    def model_inputs(self, x: Array, task: Index) -> tuple[jax.Array, jax.Array | None]:
        """Returns `x` with the task vector appended to its last axis, and the task's context."""
        x = jnp.asarray(x)
        if self.task_vectors is not None:
            vectors = jnp.asarray(self.task_vectors)[task]
            size = vectors.shape[-1]
            if x.ndim > 2:  # Every position of an image gets the same vector.
                vectors = vectors.reshape(-1, *[1] * (x.ndim - 2), size)
            x = jnp.concatenate([x, jnp.broadcast_to(vectors, (*x.shape[:-1], size))], axis=-1)
        return x, None if self.contexts is None else jnp.asarray(self.contexts)[task]

    def own_head(self, logits: jax.Array, task: Index) -> jax.Array:
        """Returns the logits of the task's head."""
        if not self.head_per_task:
            return logits
        rows = logits.shape[0]  # Unlike len, this can be symbolic in an export.
        logits = logits.reshape(rows, -1, self.outputs)[jnp.arange(rows), task]
        if self.head_classes is None:
            return logits
        return jnp.where(jnp.asarray(self.head_classes)[task], logits, HIDDEN_LOGIT)
