"""One pass over all rows, as the continual protocol over the tasks that are found in them.

To the loop a stream is one turn, whose epochs last from test to test.
"""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.errors import InputError
from adn_jax.tasks import Batch, Split, Tasks, arrivals
from adn_jax.tasks.cues import default_room
from adn_jax.tasks.finder import BLOCK_ROWS, Found
from adn_jax.tasks.inference import mean_row
from adn_jax.training import batches, evaluation, loop, one_pass, timetable
from adn_jax.training.protocols.continual import Protocol
from adn_jax.training.setup import Setup, Totals, Train
from adn_jax.training.state import EpochInfo, History, State


def _rows_after(setup: Setup, epochs: jax.Array) -> jax.Array:
    return timetable.rows_after(setup, timetable.steps_after(setup, epochs))


def _room(tasks: Tasks) -> int:
    """Returns the room of tasks that were not built for a stream, which their cues may bound."""
    if tasks.head_per_task:  # The last head is the spare one.
        return tasks.num_tasks - 1
    given = {name for name in ("contexts", "task_vectors") if getattr(tasks, name) is not None}
    return tasks.num_tasks if given - dict(tasks.mean_cues).keys() else default_room(tasks)


class Stream(Protocol):
    name = "stream"
    mixes_tasks = True
    ends_at_target = False
    tells_boundaries = False
    scored_after = "epoch"

    @property
    def over_found_tasks(self) -> Protocol:
        return Protocol()

    def prepared(self, setup: Setup) -> Setup:
        if not setup.finds_tasks:
            setup = dataclasses.replace(
                setup, tasks=setup.tasks.replace(clusters=_room(setup.tasks))
            )
        return dataclasses.replace(setup, max_epochs=timetable.most_tests(setup))

    def capacity(self, tasks: Tasks) -> int:
        return arrivals.most_rows(tasks)

    def batch(self, tasks: Tasks, task: jax.Array, positions: jax.Array) -> Batch:
        return timetable.batch_at(tasks, positions)

    def with_found(self, setup: Setup, state: State, found: Found) -> State:
        return state.replace(inference=found, place=one_pass.first_place(setup, found))

    def entered(self, setup: Setup, state: State) -> State:
        found, opening = state.inference, timetable.batch_at(setup.tasks, jnp.arange(BLOCK_ROWS))
        first = jax.lax.stop_gradient(mean_row(opening.x, opening.valid))
        cue = jnp.where(found.ended[found.task], found.cues[found.task], first)
        return state.replace(inference=found._replace(cues=found.cues.at[found.task].set(cue)))

    def found_rows(self, setup: Setup, state: State, at_end: bool) -> tuple[Split, Any]:
        assert state.place is not None
        if at_end:
            rows = timetable.stretch_sample(setup, state.place, state.inference.task)
        else:
            rows = timetable.rows_by_found_task(setup, state.place)
        return rows, setup.tasks.columns

    def classes_seen(self, setup: Setup, state: State) -> jax.Array:
        assert state.place is not None and state.place.known_from is not None
        return state.place.known_from <= state.place.arrived

    def epoch_rows(self, setup: Setup, state: State) -> jax.Array:
        return _rows_after(setup, state.epoch + 1) - _rows_after(setup, state.epoch)

    def check_single_steps(self, setup: Setup) -> None:
        if one_pass.follows_tasks(setup):
            raise InputError(
                "a stream finds the tasks of its own rows only; use epoch, or `protocol=continual`"
            )

    def step_key(self, setup: Setup, state: State, index: jax.Array) -> chex.PRNGKey:
        step = timetable.steps_after(setup, state.epoch) + index
        return batches.step_key(state.replace(epoch=0), step)

    def progress(self, setup: Setup, state: State, epoch_share: jax.Array) -> jax.Array:
        own = epoch_share * divide_up(self.epoch_rows(setup, state), setup.batch_size)
        return (timetable.steps_after(setup, state.epoch) + own) / timetable.total_steps(setup)

    def place(self, setup: Setup, epochs: int) -> str:
        return f"test {epochs}"

    def latest_task(self, setup: Setup, state: State) -> jax.Array:
        return arrivals.origins(setup.tasks, jnp.maximum(_rows_after(setup, state.epoch) - 1, 0))[0]

    def furthest_task(self, setup: Setup, state: State) -> jax.Array:
        if (order := setup.tasks.arrivals) is None:
            return self.latest_task(setup, state)
        has_come = jnp.arange(len(order.tasks)) < _rows_after(setup, state.epoch)
        return jnp.max(order.tasks, where=has_come, initial=0)

    def is_tested(self, setup: Setup) -> bool:
        return not setup.tasks.is_whole

    def current_rows(self, setup: Setup, state: State, count: int) -> Batch:
        if self.is_tested(setup):
            return super().current_rows(setup, state, count)
        end = jnp.maximum(_rows_after(setup, state.epoch), BLOCK_ROWS)
        places = jnp.minimum(end, arrivals.length(setup.tasks)) - 1 - jnp.arange(count)
        return timetable.batch_at(setup.tasks, jnp.maximum(places, 0))._replace(valid=places >= 0)

    def epoch(self, setup: Setup, state: State, train: Train) -> tuple[State, Totals, jax.Array]:
        stop = timetable.steps_after(setup, state.epoch + 1)
        state, totals = one_pass.up_to(setup, state, stop)
        if not self.is_tested(setup):
            mean = totals.score / self.epoch_rows(setup, state)
            return state, totals, self.training_score(setup, state, mean)
        return state, totals, self.validation_score(setup, state)

    def training_score(self, setup: Setup, state: State, mean: jax.Array) -> jax.Array:
        if not setup.loss.explains_variance:
            return mean
        # R² is against the epoch's own targets, since later ones have not arrived.
        places = jnp.arange(timetable.longest_epoch(setup) * setup.batch_size)
        is_own = places < self.epoch_rows(setup, state)
        labels = timetable.batch_at(setup.tasks, _rows_after(setup, state.epoch) + places).labels
        return 1 + mean / jnp.var(labels, axis=0, where=is_own[:, None]).mean()

    def has_learned(
        self, setup: Setup, state: State, totals: Totals, validation: jax.Array
    ) -> jax.Array:
        return _rows_after(setup, state.epoch + 1) == arrivals.length(setup.tasks)

    def train(self, setup: Setup, state: State) -> tuple[State, History]:
        untested = (jnp.full(setup.tasks.num_tasks, jnp.nan),) * 2

        def tested(state: State) -> tuple[jax.Array, ...]:
            return evaluation.tested(setup, state) if self.is_tested(setup) else untested

        def goes_on(state: State) -> tuple[State, tuple[Any, EpochInfo]]:
            state, info = loop.epoch(setup, state)
            return state, (tested(state), info)

        def is_over(state: State) -> tuple[State, tuple[Any, EpochInfo]]:
            return state, (untested, EpochInfo(*[jnp.float32(jnp.nan)] * 3))

        untrained, _ = tested(state)
        state, ((test, validation), infos) = jax.lax.scan(
            lambda state, _: jax.lax.cond(state.task_done, is_over, goes_on, state),
            state,
            length=setup.max_epochs,
        )
        curves = (curve[None] for curve in infos)
        history = History(test, validation, untrained, state.epoch[None], *curves)
        return loop.next_task(setup, state), history
