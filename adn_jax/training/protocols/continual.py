"""One task after another. The other protocols say only where they depart from this one."""

import functools
from typing import Any, Literal

import chex
import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.strategies import Strategy
from adn_jax.tasks import Batch, Split, Tasks
from adn_jax.tasks.finder import Found, Moments
from adn_jax.training import batches, evaluation, loop
from adn_jax.training.setup import Setup, Steps, Totals, Train
from adn_jax.training.state import History, State

_ROUNDING = 1e-6  # Equal scores can differ by so much, if they were added up in another order.


class Protocol:
    """The order in which training meets the tasks' rows, and all that follows from it.

    Attributes:
        name: its name in a config.
        mixes_tasks: whether all tasks make up one turn, so that a batch has a task for each row.
        ends_at_target: whether a turn can end before `max_epochs`.
        tells_boundaries: whether the loop calls the hooks at a task's start and end.
        scored_after: whether a run is tested after each `"task"` or each `"epoch"`.
    """

    name = "continual"
    mixes_tasks = False
    ends_at_target = True
    tells_boundaries = True
    scored_after: Literal["task", "epoch"] = "task"

    @property
    def over_found_tasks(self) -> "Protocol":
        """The protocol that the learner sees, where tasks are found."""
        return self

    def check_options(self, strategy: Strategy, restarts: int) -> None:
        """Refuses the arguments of `learner` that this protocol cannot follow."""
        if restarts > 1:
            raise InputError(
                "`restarts` need all tasks at once; use `protocol=multi_task`, or 1 start"
            )

    def prepared(self, setup: Setup) -> Setup:
        """Fits a setup to the protocol, or refuses tasks that it cannot present."""
        if setup.tasks.is_whole:
            raise InputError(
                "`train_fraction=1` leaves no rows on which to measure forgetting; "
                "use a smaller fraction, `protocol=multi_task`, or `protocol=stream`"
            )
        return setup

    def check_single_steps(self, setup: Setup) -> None:
        """Refuses a batch that a user has drawn, if the learner could not tell its task."""

    def tasks_per_turn(self, tasks: Tasks) -> int:
        return tasks.num_tasks if self.mixes_tasks else 1

    def turns(self, tasks: Tasks) -> int:
        """Returns how many values `state.task` takes."""
        return tasks.num_tasks // self.tasks_per_turn(tasks)

    def capacity(self, tasks: Tasks) -> int:
        """Returns the number of training positions in a turn, padding included."""
        return tasks.train.capacity * self.tasks_per_turn(tasks)

    def rows(self, tasks: Tasks, task: jax.Array) -> jax.Array:
        """Marks the training positions of a turn that hold a row."""
        return jnp.arange(tasks.train.capacity) < tasks.train.count(task)

    def batch(self, tasks: Tasks, task: jax.Array, positions: jax.Array) -> Batch:
        return tasks.batch(tasks.train, task, positions)

    def with_found(self, setup: Setup, state: State, found: Found) -> State:
        """Gives a fresh state the tasks found so far."""
        return state.replace(inference=found)

    def entered(self, setup: Setup, state: State) -> State:
        """Lets the finder say whether the turn's rows are of a task that it knows."""
        tasks, found = setup.tasks, state.inference

        def add(so_far: Moments, block: jax.Array) -> tuple[Moments, None]:
            batch = tasks.batch(tasks.train, state.task, block)
            return so_far.plus(Moments.of(batch, tasks.outputs)), None

        nothing = Moments.empty(found.moments.mean.shape[1])
        found = found.given(jax.lax.scan(add, nothing, evaluation.blocks(tasks.train))[0])
        return state.replace(
            inference=found._replace(turns=found.turns.at[found.task].set(state.task))
        )

    def found_rows(self, setup: Setup, state: State, at_end: bool) -> tuple[Split, Any]:
        """Returns the training rows of each found task, and the `Tasks.columns` to go with them."""
        tasks, found = setup.tasks, state.inference
        rows, columns = jax.tree.map(
            lambda own: jnp.asarray(own)[found.turns], (tasks.train, tasks.columns)
        )
        return rows.replace(counts=rows.counts * (found.moments.rows > 0)), columns

    def classes_seen(self, setup: Setup, state: State) -> jax.Array:
        """Marks the classes that are no longer hidden."""
        assert setup.seen_classes is not None
        return setup.seen_classes[state.task]

    def epoch_rows(self, setup: Setup, state: State) -> jax.Array:
        """Returns how many rows the next epoch trains on."""
        return self.rows(setup.tasks, state.task).sum()

    def step_key(self, setup: Setup, state: State, index: jax.Array) -> chex.PRNGKey:
        return batches.step_key(state, index)

    def steps(self, setup: Setup, state: State, differentiable: bool) -> Steps:
        return batches.shuffled_steps(setup, state, differentiable)

    def progress(self, setup: Setup, state: State, epoch_share: jax.Array) -> jax.Array:
        """Returns the share of the turn's steps that has been taken, for the schedule."""
        return (state.epoch + epoch_share) / setup.max_epochs

    def place(self, setup: Setup, epochs: int) -> str:
        """Says how far a turn has come after so many epochs."""
        return f"epoch {epochs}"

    def latest_task(self, setup: Setup, state: State) -> jax.Array:
        """Returns the last task that training has reached. It is for testing alone."""
        return state.task

    def furthest_task(self, setup: Setup, state: State) -> jax.Array:
        """Returns the highest task that has begun, which differs once an earlier one comes back."""
        return self.latest_task(setup, state)

    def is_tested(self, setup: Setup) -> bool:
        """Whether a run has scores beside those of its training."""
        return True

    def current_rows(self, setup: Setup, state: State, count: int) -> Batch:
        """Returns up to `count` rows of the latest task, for a probe."""
        tasks, positions = setup.tasks, jnp.arange(min(count, setup.tasks.test.capacity))
        return tasks.batch(tasks.test, self.latest_task(setup, state), positions)

    def first_state(self, setup: Setup, state: State) -> State:
        """Adds whatever else the protocol keeps to a fresh state."""
        return state

    def epoch(self, setup: Setup, state: State, train: Train) -> tuple[State, Totals, jax.Array]:
        """Trains an epoch with `train`, and returns the validation score after it too."""
        state, totals = train(state)
        return state, totals, self.validation_score(setup, state)

    def validation_score(self, setup: Setup, state: State) -> jax.Array:
        """Scores the task of the epoch that has just trained, under the cues that it had."""
        later = state.replace(epoch=state.epoch + 1)
        return evaluation.score(
            setup, later, setup.tasks.validation, self.latest_task(setup, later)
        )

    def training_score(self, setup: Setup, state: State, mean: jax.Array) -> jax.Array:
        """Turns the mean score of the rows of that epoch into the score to report."""
        return evaluation.training_score(setup, mean, state.task)

    def has_learned(
        self, setup: Setup, state: State, totals: Totals, validation: jax.Array
    ) -> jax.Array:
        """Tells whether the turn may end with the epoch that has just trained."""
        learned = jnp.zeros((), bool)
        if setup.target_accuracy is not None:
            constant = self.constant_score(setup, state)
            learned = (validation >= setup.target_accuracy) & (validation > constant + _ROUNDING)
        return learned | (totals.loss == 0) if setup.stop_at_zero_loss else learned

    def constant_score(self, setup: Setup, state: State) -> jax.Array:
        """Returns the validation score of the best constant answer, on the tasks of this turn."""
        turn = jnp.array(setup.tasks.present) if self.mixes_tasks else state.task[None]
        return jax.lax.map(functools.partial(evaluation.constant_score, setup), turn).mean()

    def other_scores(self, setup: Setup, state: State) -> dict[str, jax.Array]:
        """Returns what a run records beside each test."""
        validation = evaluation.scores(setup, state, setup.tasks.validation, setup.evaluate)
        return {"validation_matrix": validation.accuracy}

    def train(self, setup: Setup, state: State) -> tuple[State, History]:
        """Trains a fresh state to the end."""
        untrained, untrained_validation = evaluation.tested(setup, state)

        def train_task(state: State, _: object) -> tuple[State, History]:
            was_finished = state.finished
            # A loop of fixed length can be differentiated.
            if setup.target_accuracy is None and not setup.stop_at_zero_loss:
                state, infos = jax.lax.scan(
                    lambda state, _: loop.epoch(setup, state), state, length=setup.max_epochs
                )
            else:
                state, infos = loop.advance(setup, state, setup.max_epochs, setup.max_epochs)
            state = loop.end_task(setup, state)
            seen = History(
                *evaluation.tested(setup, state),
                untrained_accuracy=untrained,
                epochs=jnp.where(was_finished, 0, state.epoch),
                **infos._asdict(),
            )
            return loop.start_next(setup, state), seen

        turns = self.turns(setup.tasks) - setup.first_task
        trained, history = jax.lax.scan(train_task, state, length=turns)
        if setup.first_task:
            no_curves = [jnp.array(jnp.nan)] * 3
            skipped = History(untrained, untrained_validation, untrained, jnp.array(0), *no_curves)
            prepend = functools.partial(_prepended, setup.first_task)
            history = jax.tree.map(prepend, skipped, history)
        return trained, history._replace(untrained_accuracy=untrained)


def _prepended(count: int, row: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.broadcast_to(row, (count, *rows.shape[1:])), rows])
