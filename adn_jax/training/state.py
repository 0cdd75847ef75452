"""The state of training, and what its functions report."""

from typing import Any, NamedTuple

import chex
import flax.struct
import jax
import jax.numpy as jnp
import optax

from adn_jax.models.interface import Params, Variables, own_collections
from adn_jax.randomness import Purpose, key_for
from adn_jax.strategies.base import Memory
from adn_jax.tasks.finder import Moments
from adn_jax.training import schedule_free


def model_state(variables: Variables) -> Variables:
    """Returns the collections that a model may change by itself, such as batch statistics."""
    own = own_collections(variables)
    return {name: tree for name, tree in own.items() if name not in ("params", "masks", "frozen")}


class Starts(flax.struct.PyTreeNode):
    """A run's starts, and the start and epoch that its best variables came from."""

    states: "State | None"  # These have a leading axis of starts. A single start is the run itself.
    best_loss: jax.Array
    best_start: jax.Array
    best_epoch: jax.Array  # Epochs are counted from 1 here.

    @classmethod
    def before_training(cls, states: "State | None") -> "Starts":
        zero = jnp.zeros((), jnp.int32)
        return cls(states, jnp.full((), jnp.inf, jnp.float32), best_start=zero, best_epoch=zero)


class Place(NamedTuple):
    """Where a run stands in its stream, counted in batches.

    Attributes:
        arrived, trained: how many have been scored, and how many of those have trained.
        alarm: the one that has alarmed the finder, while it has not decided.
        held: the moments of the rows since then, on which it will decide.
        begun, decided: where the current stretch began, and where the finder said so.
        is_settled: whether the strategy's `end_epoch` has been called in this stretch.
        starts: the found task of each batch that began a stretch, and -1 for the others.
        scores: the sum of the online scores of each true task's rows.
        known_from: if unseen classes are hidden, the batches after which each is known.
    """

    arrived: jax.Array
    trained: jax.Array
    alarm: jax.Array
    held: Moments
    begun: jax.Array
    decided: jax.Array
    is_settled: jax.Array
    starts: jax.Array
    scores: jax.Array
    known_from: jax.Array | None


class State(flax.struct.PyTreeNode):
    """All that training changes, as one pytree. `learner.init` makes the first one.

    Attributes:
        variables: the model's collections. `params` is short for `variables["params"]`. Under a
            schedule-free optimiser, they are its averaged weights.
        opt_state: the optimiser's state.
        strategy_state: the strategy's state.
        key: the data of the run's key. It never changes, since other keys are folded from it.
        task: the task in training, which is always 0 unless the protocol is continual.
        epoch: the epochs done in this task.
        step: the steps done in this epoch.
        task_done: whether the task has generalised or reached its cap, or the run is finished.
        finished: whether the last task has ended, or the run has diverged.
        diverged: whether the loss or a weight has stopped being finite.
        best_score: where all tasks train at once, the score of the best epoch so far.
        best_params: the params of that epoch.
        best_state: the model's other collections at that epoch.
        starts: where that epoch came from, and any restarts. `variables` are the leading start's.
        inference: each task's summary under the learner's `inference`, with a leading axis of
            tasks. Where tasks are found, it has their number `found`, their `means`, the current
            `task` and those `summaries`.
        place: on a stream, how far it has come.
    """

    variables: Variables
    opt_state: optax.OptState
    strategy_state: Memory
    key: jax.Array
    task: jax.Array
    epoch: jax.Array
    step: jax.Array
    task_done: jax.Array
    finished: jax.Array
    diverged: jax.Array
    best_score: jax.Array | None = None
    best_params: Params | None = None
    best_state: Variables | None = None
    starts: Starts | None = None
    inference: Any = None
    place: Place | None = None

    @property
    def params(self) -> Params:
        return self.variables["params"]

    def with_params(self, params: Params) -> "State":
        opt_state = schedule_free.moved_along(self.opt_state, self.params, params)
        return self.replace(variables={**self.variables, "params": params}, opt_state=opt_state)

    def epoch_key(self, purpose: Purpose) -> chex.PRNGKey:
        return key_for(self.key, purpose, self.task, self.epoch)


class StepInfo(NamedTuple):
    """The mean loss and score of a batch, before its update. "Accuracy" stands for any score."""

    loss: jax.Array
    train_accuracy: jax.Array


class EpochInfo(NamedTuple):
    """The mean loss and score over an epoch's steps, and the validation score after them."""

    loss: jax.Array
    train_accuracy: jax.Array
    validation_accuracy: jax.Array


class History(NamedTuple):
    """The scores and curves of a run, as `learner.train` returns them.

    NaN stands where a task had ended or was not tested, or the run had diverged. Where all tasks
    train at once, the leading axis has length 1. On a stream, the first two fields have a row for
    each test, and the curves one row with a value for the steps before each test.

    Attributes:
        accuracy: the test scores `[after task, on task]`.
        validation_matrix: the same on the validation rows.
        untrained_accuracy: the test scores `[task]` before training.
        epochs: the epochs `[task]` that each task took.
        loss: the training loss `[task, epoch]`.
        train_accuracy: the training score `[task, epoch]`.
        validation_accuracy: the validation score `[task, epoch]`.
    """

    accuracy: jax.Array
    validation_matrix: jax.Array
    untrained_accuracy: jax.Array
    epochs: jax.Array
    loss: jax.Array
    train_accuracy: jax.Array
    validation_accuracy: jax.Array
