"""The hooks that make up a continual-learning strategy, and what they are shown."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from adn_jax.losses import Loss
from adn_jax.models.interface import Params
from adn_jax.models.tracing import TracedLayer
from adn_jax.tasks import Batch, Tasks

Memory = Any  # A strategy's state is a pytree of its own choosing.


class Lesson(NamedTuple):
    """What a strategy's hooks see of the task in training.

    Attributes:
        tasks: all the run's tasks. On a stream, these are the found ones, with their rows so far.
        task: the number of the task in training.
        key: a random key, which differs by seed and task, and in the hooks of a step by step.
        batch_size: the rows in a batch.
        loss: the `Loss`.
        logits: `logits(params, batch)` runs the model as in testing.
        win_rates: `win_rates(params)` gives how often each unit of each exposed layer fires on
            the task's training rows.
        masks: the model's collection `masks`.
        batch: the step's batch. Only the hooks of a step have this and the two below.
        batch_logits: its logits from before the step. No gradient flows through them.
        batch_activations: the same for each exposed layer. `replace_batch` has neither.
        layers: `layers()` lists the model's layers, each as a `models.TracedLayer`.
        head_inputs: `head_inputs(params, batch)` gives what a plain linear head reads of the rows.
        ended: where tasks are found, marks those that have ended before, since one may come back.

    >>> def only_after_the_first_task(state, params, lesson):
    ...     return (lesson.task > 0) * lesson.logits(params, lesson.batch).var()
    >>> strategy = Strategy(penalty=only_after_the_first_task)
    """

    tasks: Tasks
    task: jax.Array
    key: chex.PRNGKey
    batch_size: int
    loss: Loss
    logits: Callable[[Params, Batch], jax.Array]
    win_rates: Callable[[Params], list[jax.Array]]
    masks: Params
    batch: Batch | None = None
    batch_logits: jax.Array | None = None
    batch_activations: list[jax.Array] | None = None
    layers: Callable[[], tuple[TracedLayer, ...]] = tuple
    ended: jax.Array | None = None
    head_inputs: Callable[[Params, Batch], jax.Array] | None = None

    @property
    def earlier(self) -> jax.Array:
        """Marks the other tasks that have trained. Unless one comes back, these precede `task`."""
        numbers = jnp.arange(self.tasks.num_tasks)
        return numbers < self.task if self.ended is None else self.ended & (numbers != self.task)

    @property
    def other_tasks(self) -> jax.Array:
        """Lists as many tasks as can be `earlier`, and among them all that are."""
        numbers = jnp.arange(self.tasks.num_tasks - 1)
        return numbers if self.ended is None else numbers + (numbers >= self.task)


class Strategy(NamedTuple):
    """Pure hooks into training, all optional, around a state that keeps its shapes.

    Args:
        init: `(params, lesson)` returns the first state.
        start_task: `(state, params, lesson)` returns the state and params, before each task.
        gate: `(state, params, task)` returns the params that the model runs with, in training
            and in testing.
        penalty: `(state, params, lesson)` returns a scalar that is added to each step's loss.
        trainable: `(state, params, lesson)` returns Booleans that broadcast to the params. The
            others keep their exact values during the next epoch.
        after_step: `(state, data_grads, updates)` returns the state. It gets the gradient without
            the penalty's, and the change of the params.
        end_epoch: `(state, params, lesson, generalised, share_spent)` returns the state, the
            params, and whether the task must go on although it has generalised.
        end_task: `(state, params, lesson)` returns the state and params, after each task.
        report: `(state)` returns named numbers, which the results list for each task.
        gradient: `(state, params, lesson, grads)` returns the gradient that the optimiser gets.
        end_step: `(state, params, lesson)` returns the state and params, after each step.
        replace_batch: `(state, params, lesson)` returns the batch that the step trains on in
            place of `lesson.batch`. It may have another number of rows.
        reset_optimizer: `(state, params, lesson)` returns Booleans that broadcast to the params,
            after `end_step`. The optimiser's state for those weights starts afresh.
        active_units: `(state, task)` returns a mask for some exposed layers, by their number.
            The other units are zeroed, in training and in testing.
        freeze_statistics: `(state, task)` returns whether a model with state, such as batch
            statistics, runs as in testing while this task trains, and so keeps that state.
        most_awake: `(lesson)` returns a plain number: how many units of a dendrite layer are awake
            in most epochs. The sparse engine then skips the units whose gates are shut and whose
            dendrites do not train. With `trainable` it marks a strategy that `isolates_tasks`.

    >>> import optax
    >>> decay = Strategy(penalty=lambda state, params, lesson: optax.tree.norm(params) ** 2)
    """

    init: Callable[[Params, Lesson], Memory] = lambda params, lesson: ()
    start_task: Callable[[Memory, Params, Lesson], tuple[Memory, Params]] | None = None
    gate: Callable[[Memory, Params, jax.Array], Params] | None = None
    penalty: Callable[[Memory, Params, Lesson], chex.Numeric] | None = None
    trainable: Callable[[Memory, Params, Lesson], Params] | None = None
    after_step: Callable[[Memory, Params, Params], Memory] | None = None
    end_epoch: (
        Callable[[Memory, Params, Lesson, jax.Array, jax.Array], tuple[Memory, Params, jax.Array]]
        | None
    ) = None
    end_task: Callable[[Memory, Params, Lesson], tuple[Memory, Params]] | None = None
    report: Callable[[Memory], dict[str, jax.Array]] | None = None
    gradient: Callable[[Memory, Params, Lesson, Params], Params] | None = None
    end_step: Callable[[Memory, Params, Lesson], tuple[Memory, Params]] | None = None
    replace_batch: Callable[[Memory, Params, Lesson], Batch] | None = None
    reset_optimizer: Callable[[Memory, Params, Lesson], Params] | None = None
    active_units: Callable[[Memory, jax.Array], Mapping[int, jax.Array]] | None = None
    freeze_statistics: Callable[[Memory, jax.Array], chex.Numeric] | None = None
    most_awake: Callable[[Lesson], int] | None = None

    @property
    def has_hooks(self) -> bool:
        """Whether the strategy has any hook besides `init`, and so takes part in training."""
        return any(getattr(self, name) is not None for name in self._fields if name != "init")

    @property
    def gates_by_task(self) -> bool:
        """Whether the strategy makes the model's outputs depend on the task."""
        return self.gate is not None or self.active_units is not None

    @property
    def isolates_tasks(self) -> bool:
        """Whether the strategy wakes a few dendrite units for each task, and freezes weights."""
        return self.most_awake is not None and self.trainable is not None
