"""The state of training, and what its functions report."""

from typing import NamedTuple

import chex
import flax.struct
import jax
import optax

from adn_jax.models.interface import Params, Variables
from adn_jax.randomness import Purpose, key_for
from adn_jax.strategies.base import Memory


class Starts(flax.struct.PyTreeNode):
    """A run's restarts, and where among them its best variables came from."""

    states: "State"  # With a leading axis of starts.
    best_loss: jax.Array
    best_start: jax.Array
    best_epoch: jax.Array  # From 1.


class State(flax.struct.PyTreeNode):
    """All that training changes."""

    variables: Variables
    opt_state: optax.OptState
    strategy_state: Memory
    key: jax.Array  # The data of the run's key. It never changes: keys are folded from it.
    task: jax.Array  # Always 0 where all tasks are trained at once.
    epoch: jax.Array  # Epochs done in this task.
    step: jax.Array  # Steps done in this epoch.
    task_done: jax.Array  # It has generalised or reached its cap, or the run is finished.
    finished: jax.Array
    diverged: jax.Array
    # Of the epoch with the best validation score, where the protocol ends with that one.
    best_score: jax.Array | None = None
    best_params: Params | None = None
    best_state: Variables | None = None  # The model's other collections.
    starts: Starts | None = None  # With restarts, `variables` are those of the leading start.

    @property
    def params(self) -> Params:
        return self.variables["params"]

    def with_params(self, params: Params) -> "State":
        return self.replace(variables={**self.variables, "params": params})

    def epoch_key(self, purpose: Purpose) -> chex.PRNGKey:
        return key_for(self.key, purpose, self.task, self.epoch)


class StepInfo(NamedTuple):
    """Means over a batch, before its update. Under another score, "accuracy" holds that score."""

    loss: jax.Array
    train_accuracy: jax.Array


class EpochInfo(NamedTuple):
    """Means over the epoch's steps, and the validation score after them."""

    loss: jax.Array
    train_accuracy: jax.Array
    validation_accuracy: jax.Array


class History(NamedTuple):
    """What `train` saw. NaN stands where a task had ended, or the run had diverged.

    Where all tasks are trained at once, the leading axis has length 1.
    """

    accuracy: jax.Array  # [after task, on task], on the test rows
    validation_matrix: jax.Array  # The same on the validation rows.
    untrained_accuracy: jax.Array  # [task]
    epochs: jax.Array  # [task]
    loss: jax.Array  # [task, epoch]
    train_accuracy: jax.Array  # [task, epoch]
    validation_accuracy: jax.Array  # [task, epoch]
