"""One pass over all rows in order, with no boundary told. An epoch lasts from test to test."""

import dataclasses
import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.errors import InputError
from adn_jax.strategies import Strategy
from adn_jax.strategies.hooks import HOOKS
from adn_jax.tasks import Batch, Tasks
from adn_jax.training import batches, checks, evaluation, loop
from adn_jax.training.lessons import trainable_params
from adn_jax.training.protocols.continual import Protocol
from adn_jax.training.setup import Setup, Steps, Totals
from adn_jax.training.state import EpochInfo, History, State

STREAM_TESTS = 20  # By default a stream is tested about this often.


def place_in_stream(tasks: Tasks, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the task of each position of the stream, and the position within that task."""
    counts = jnp.asarray(tasks.train.counts)
    ends = jnp.cumsum(counts)
    task = jnp.sum(positions[..., None] >= ends[:-1], axis=-1)
    return task, positions - (ends - counts)[task]


def _streamed(setup: Setup, epochs: jax.Array) -> jax.Array:
    """Returns how many rows have passed after so many epochs."""
    rows = epochs * setup.test_every * setup.batch_size
    return jnp.minimum(rows, jnp.sum(setup.tasks.train.counts))


def _needs_boundaries(reason: str) -> InputError:
    return InputError(
        f"a stream does not tell where tasks end, but this strategy {reason}; "
        "use reservoir or derpp, or `protocol=continual`"
    )


class Stream(Protocol):
    name = "stream"
    mixes_tasks = True
    ends_at_target = False
    scored_after = "epoch"

    def check_options(self, strategy: Strategy, restarts: int, hides_classes: bool) -> None:
        for name, hook in HOOKS.items():
            if hook.needs_boundaries and getattr(strategy, name):
                raise _needs_boundaries(f"acts by task, in its hook {name}")
        if hides_classes:
            raise InputError("a stream does not tell when classes come; use `unseen_classes=keep`")
        super().check_options(strategy, restarts, hides_classes)

    def prepared(self, setup: Setup) -> Setup:
        setup = super().prepared(setup)
        if setup.inference is not None:
            raise InputError(
                "a rule of `inference` summarises each task's rows, but a stream does not tell "
                "where tasks end; use `inference=mean` on the inputs, or `context=clustered`"
            )
        steps = divide_up(self.capacity(setup.tasks), setup.batch_size)
        every = min(setup.test_every or divide_up(steps, STREAM_TESTS), steps)
        return dataclasses.replace(setup, test_every=every, max_epochs=divide_up(steps, every))

    def check_strategy(self, setup: Setup, state: State) -> None:
        try:
            checks.trace(functools.partial(checks.use_strategy, hides_task=True), setup, state)
        except (InputError, TypeError):
            raise _needs_boundaries("must know which task is in training") from None

    def batch(self, tasks: Tasks, task: jax.Array, positions: jax.Array) -> Batch:
        # Batch statistics see the padding too, so it repeats the stream's last rows.
        total = jnp.sum(tasks.train.counts)
        real = jnp.where(positions < total, positions, (-1 - positions) % total)
        batch = tasks.batch(tasks.train, *place_in_stream(tasks, real))
        return batch._replace(valid=positions < total)

    def epoch_rows(self, setup: Setup, state: State) -> jax.Array:
        return _streamed(setup, state.epoch + 1) - _streamed(setup, state.epoch)

    def step_key(self, setup: Setup, state: State, index: jax.Array) -> chex.PRNGKey:
        # How often a stream is tested must not change what it draws.
        return batches.step_key(state.replace(epoch=0), state.epoch * setup.test_every + index)

    def steps(self, setup: Setup, state: State, differentiable: bool) -> Steps:
        key, size = functools.partial(self.step_key, setup, state), setup.batch_size

        def batch(step: jax.Array) -> Batch:
            positions = _streamed(setup, state.epoch) + step * size + jnp.arange(size)
            drawn = self.batch(setup.tasks, state.task, positions)
            return batches.with_noise(setup, drawn, key(step))

        count = divide_up(self.epoch_rows(setup, state), size)
        most = setup.test_every if differentiable else None
        return Steps(count, batch, key, trainable_params(setup, state), most)

    def progress(self, setup: Setup, state: State, epoch_share: jax.Array) -> jax.Array:
        # The last epoch may be a short one.
        own = epoch_share * divide_up(self.epoch_rows(setup, state), setup.batch_size)
        steps = divide_up(jnp.sum(setup.tasks.train.counts), setup.batch_size)
        return (state.epoch * setup.test_every + own) / steps

    def place(self, setup: Setup, epochs: int) -> str:
        return f"step {epochs * setup.test_every:,}"

    def latest_task(self, setup: Setup, state: State) -> jax.Array:
        task, _ = place_in_stream(setup.tasks, _streamed(setup, state.epoch) - 1)
        return task

    def has_learned(
        self, setup: Setup, state: State, totals: Totals, validation: jax.Array
    ) -> jax.Array:
        return _streamed(setup, state.epoch + 1) == jnp.sum(setup.tasks.train.counts)

    def train(self, setup: Setup, state: State) -> tuple[State, History]:
        untrained, _ = evaluation.tested(setup, state)

        def goes_on(state: State) -> tuple[State, tuple[Any, EpochInfo]]:
            state, info = loop.epoch(setup, state)
            return state, (evaluation.tested(setup, state), info)

        def is_over(state: State) -> tuple[State, tuple[Any, EpochInfo]]:
            scores, nothing = jnp.full_like(untrained, jnp.nan), jnp.float32(jnp.nan)
            return state, ((scores, scores), EpochInfo(nothing, nothing, nothing))

        state, ((test, validation), infos) = jax.lax.scan(
            lambda state, _: jax.lax.cond(state.task_done, is_over, goes_on, state),
            state,
            length=setup.max_epochs,
        )
        curves = (curve[None] for curve in infos)
        history = History(test, validation, untrained, state.epoch[None], *curves)
        return loop.next_task(setup, state), history
