"""All tasks at once. A run ends with its best epoch, of any of its starts."""

import dataclasses

import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.strategies import Strategy
from adn_jax.tasks import Batch, Tasks
from adn_jax.training import best_epochs, evaluation
from adn_jax.training.protocols.continual import Protocol
from adn_jax.training.setup import Setup, Totals, Train
from adn_jax.training.state import Starts, State, model_state


class MultiTask(Protocol):
    name = "multi_task"
    mixes_tasks = True

    def check_options(self, strategy: Strategy, restarts: int) -> None:
        if strategy.has_hooks:
            raise InputError("strategies need one task after another; use `protocol=continual`")

    def prepared(self, setup: Setup) -> Setup:
        if setup.finds_tasks:
            raise InputError(
                "`context=clustered` finds contexts without labels, but multi-task batches mix "
                "the tasks; use another `protocol`"
            )
        # The one turn has the classes of every task, and tests them all.
        seen = None if setup.seen_classes is None else setup.seen_classes[-1:]
        return dataclasses.replace(setup, seen_classes=seen, evaluate="all")

    def rows(self, tasks: Tasks, task: jax.Array) -> jax.Array:
        counts = jnp.asarray(tasks.train.counts)
        return (jnp.arange(tasks.train.capacity) < counts[:, None]).ravel()

    def batch(self, tasks: Tasks, task: jax.Array, positions: jax.Array) -> Batch:
        task, position = jnp.divmod(positions, tasks.train.capacity)
        batch = tasks.batch(tasks.train, task % tasks.num_tasks, position)
        return batch._replace(valid=batch.valid & (task < tasks.num_tasks))

    def latest_task(self, setup: Setup, state: State) -> jax.Array:
        return jnp.asarray(setup.tasks.num_tasks - 1)

    def first_state(self, setup: Setup, state: State) -> State:
        # With `keep_epoch="validation"`, the best epoch is the validation curve's maximum.
        if setup.restarts == 1 and setup.keep_epoch == "fit":
            state = state.replace(starts=Starts.before_training(None))
        return state.replace(
            best_score=jnp.full((), -jnp.inf, jnp.float32),
            best_params=state.params,
            best_state=model_state(state.variables),
        )

    def epoch(self, setup: Setup, state: State, train: Train) -> tuple[State, Totals, jax.Array]:
        setup = setup.during(state)
        if setup.restarts > 1:
            return best_epochs.train_starts(setup, state, train)
        state, totals = train(state)
        merit = best_epochs.merit_of(setup, state)
        return best_epochs.keep_if_best(state, merit), totals, merit.validation_score

    def other_scores(self, setup: Setup, state: State) -> dict[str, jax.Array]:
        readings = {
            "train_accuracy": evaluation.means_over_tasks(setup, state, setup.tasks.train).score
        }
        if starts := state.starts:
            readings |= {"best_start": starts.best_start, "best_epoch": starts.best_epoch}
        return readings
