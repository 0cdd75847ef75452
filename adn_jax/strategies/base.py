"""What a continual-learning strategy is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax

from adn_jax.losses import Loss
from adn_jax.models.interface import Params
from adn_jax.tasks import Batch, Tasks

Memory = Any  # A strategy's state: a pytree of its own choosing.


class Lesson(NamedTuple):
    """What a strategy's hooks see of the task being trained."""

    tasks: Tasks
    task: jax.Array
    key: chex.PRNGKey  # Differs by seed and task, and in the hooks of a step by step.
    batch_size: int
    loss: Loss
    logits: Callable[[Params, Batch], jax.Array]  # As in testing: no dropout, no new statistics.
    win_rates: Callable[[Params], list[jax.Array]]  # Per layer, on the task's training rows.
    masks: Params  # The model's `masks` collection.
    # Only in `penalty`, `gradient` and `end_step`:
    batch: Batch | None = None
    batch_logits: jax.Array | None = None  # From before the step; no gradient flows through them.


class Strategy(NamedTuple):
    """Pure hooks into training, all optional. The state keeps its shapes throughout.

    >>> import optax
    >>> decay = Strategy(penalty=lambda state, params, lesson: optax.tree.norm(params) ** 2)
    """

    # params, lesson -> state
    init: Callable[[Params, Lesson], Memory] = lambda params, lesson: ()
    # state, params, lesson -> state, params
    start_task: Callable[[Memory, Params, Lesson], tuple[Memory, Params]] | None = None
    # state, params, task -> the params that the model runs with, in training and testing
    gate: Callable[[Memory, Params, jax.Array], Params] | None = None
    # state, params, lesson -> a scalar added to the loss
    penalty: Callable[[Memory, Params, Lesson], chex.Numeric] | None = None
    # state, params, lesson -> Booleans like params, for one epoch; the rest keep their values
    trainable: Callable[[Memory, Params, Lesson], Params] | None = None
    # state, gradient of the data loss alone, change of the params -> state
    after_step: Callable[[Memory, Params, Params], Memory] | None = None
    # state, params, lesson, whether the task has generalised, share of its epochs spent
    # -> state, params, whether the task must go on
    end_epoch: (
        Callable[[Memory, Params, Lesson, jax.Array, jax.Array], tuple[Memory, Params, jax.Array]]
        | None
    ) = None
    # state, params, lesson -> state, params
    end_task: Callable[[Memory, Params, Lesson], tuple[Memory, Params]] | None = None
    # state -> named numbers, which the results list per task
    report: Callable[[Memory], dict[str, jax.Array]] | None = None
    # state, params, lesson, gradient with the penalty's -> the gradient that the optimiser gets
    gradient: Callable[[Memory, Params, Lesson, Params], Params] | None = None
    # state, params after the step, lesson -> state, params
    end_step: Callable[[Memory, Params, Lesson], tuple[Memory, Params]] | None = None

    @property
    def has_hooks(self) -> bool:
        """Whether the strategy has any hook besides `init`, and so takes part in training."""
        return any(getattr(self, name) is not None for name in self._fields if name != "init")
