"""The training loop of one run, in pieces that plain Python can log and save between.

A run is a series of stages, each of some epochs. `Protocol` says what a stage is.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.randomness import Purpose
from adn_jax.tasks import Batch, Tasks
from adn_jax.training import evaluation
from adn_jax.training.learner import Epoch, Learner, Run, Trainee, shuffled
from adn_jax.training.strategies.base import Lesson

CURVES: tuple[str, ...] = ("loss", "train_accuracy", "validation_accuracy")


class Protocol(NamedTuple):
    """How tasks are presented."""

    stages: Callable[[Tasks], int]
    # tasks, stage -> which of the stage's training positions hold a row
    rows: Callable[[Tasks, jax.Array], jax.Array]
    # tasks, stage, positions -> batch
    batch: Callable[[Tasks, jax.Array, jax.Array], Batch]
    # learner, trainee, stage -> validation accuracy
    validate: Callable[[Learner, Trainee, jax.Array], jax.Array]
    # Whether a stage ends with the weights of its best validation epoch.
    keeps_best: bool


class Position(NamedTuple):
    """Where a run stands."""

    stage: Any
    epoch: Any  # Epochs done in this stage.
    paused: Any  # The stage's epochs are over, or the run is.
    finished: Any
    diverged: Any


class State(NamedTuple):
    trainee: Trainee
    position: Position
    curves: Any  # [stage, epoch, curve], NaN where no epoch was run
    best: Any  # The best validation accuracy and its params, if the protocol keeps them.


@dataclasses.dataclass(frozen=True)
class Loop:
    """Pure functions of one run: `start`, then `advance` until paused and `close`, per stage."""

    learner: Callable[[Run], Learner]
    protocol: Protocol
    max_epochs: int
    reset_optimizer: bool = True

    def start(self, run: Run) -> State:
        learner = self.learner(run)
        zero, no = jnp.zeros((), jnp.int32), jnp.zeros((), bool)
        trainee = Trainee(learner.initial_variables(), None, None)
        state = learner.strategy.init(trainee.params, _lesson(learner, trainee, zero))
        trainee = Trainee(trainee.variables, learner.optimizer.init(trainee.params), state)
        trainee = _apply_hook(learner.strategy.start_task, learner, trainee, zero)
        shape = (self.protocol.stages(run.tasks), self.max_epochs, len(CURVES))
        return State(
            trainee,
            Position(zero, zero, no, no, no),
            jnp.full(shape, jnp.nan, jnp.float32),
            (-jnp.ones(()), trainee.params) if self.protocol.keeps_best else None,
        )

    def advance(self, state: State, run: Run, epochs: jax.Array) -> State:
        """Up to `epochs` more epochs of the stage. A paused run is left untouched."""
        learner, last = self.learner(run), state.position.epoch + epochs
        return jax.lax.while_loop(
            lambda state: ~state.position.paused & (state.position.epoch < last),
            lambda state: self._epoch(learner, state),
            state,
        )

    def close(self, state: State, run: Run) -> State:
        """Ends the stage. A finished run is left untouched."""
        learner = self.learner(run)

        def close(state: State) -> State:
            trainee, stage = state.trainee, state.position.stage
            if self.protocol.keeps_best:
                trainee = trainee.with_params(state.best[1])
            trainee = _apply_hook(learner.strategy.end_task, learner, trainee, stage)
            return state._replace(trainee=trainee)

        if not (self.protocol.keeps_best or learner.strategy.end_task):
            return state
        return jax.lax.cond(state.position.finished, lambda state: state, close, state)

    def open_next(self, state: State, run: Run) -> State:
        """Starts the next stage, or marks the run as finished."""
        learner, position = self.learner(run), state.position
        finished = position.finished | (position.stage + 1 == self.protocol.stages(run.tasks))
        stage = jnp.where(finished, position.stage, position.stage + 1)
        trainee = state.trainee
        if self.reset_optimizer:
            trainee = trainee._replace(opt_state=learner.optimizer.init(trainee.params))
        if hook := learner.strategy.start_task:
            trainee = jax.lax.cond(
                finished, lambda t: t, lambda t: _apply_hook(hook, learner, t, stage), trainee
            )
        epoch = jnp.where(finished, position.epoch, 0)
        position = position._replace(stage=stage, epoch=epoch, paused=finished, finished=finished)
        return state._replace(trainee=trainee, position=position)

    def _epoch(self, learner: Learner, state: State) -> State:
        tasks, (stage, epoch, *_) = learner.tasks, state.position
        rows = self.protocol.rows(tasks, stage)
        order = shuffled(learner.key(Purpose.BATCHES, stage, epoch), rows, learner.batch_size)
        key, noise = learner.key(Purpose.NOISE, stage, epoch), None
        if learner.input_noise:  # Ahead and flat, or XLA redraws it for each use, without SIMD.
            shape = len(order), learner.batch_size * tasks.x.shape[1]
            noise = learner.input_noise * jax.random.normal(key, shape)

        def batch(step: jax.Array) -> Batch:
            clean = self.protocol.batch(tasks, stage, order[step])
            if noise is None:
                return clean
            return clean._replace(x=clean.x + noise[step].reshape(clean.x.shape))

        trainee, trainable = state.trainee, learner.strategy.trainable
        lesson = _lesson(learner, trainee, stage)
        steps = Epoch(
            # A bound that differs by run makes vmap select over the whole state at every step.
            steps=-(-rows.sum() // learner.batch_size)
            if tasks.train.padded and len(order) > 1
            else len(order),
            batch=batch,
            key=jax.random.fold_in(key, 1),
            lesson=lesson,
            trainable=trainable and trainable(trainee.strategy_state, trainee.params, lesson),
        )
        trainee, totals = learner.engine.train_epoch(learner, trainee, steps)
        validation = self.protocol.validate(learner, trainee, stage)
        stop = validation >= learner.run.hyper["train.target_accuracy"]
        if end_epoch := learner.strategy.end_epoch:
            spent = (epoch + 1) / self.max_epochs
            strategy_state, params, go_on = end_epoch(
                trainee.strategy_state, trainee.params, lesson, stop, spent
            )
            trainee = trainee.with_params(params)._replace(strategy_state=strategy_state)
            stop &= ~go_on
        scalars = jnp.append(totals / rows.sum(), validation)
        # κWTA can hide a NaN from the loss, so the weights are checked too.
        leaves = jax.tree.leaves((totals, trainee.params))
        diverged = ~jnp.isfinite(sum(jnp.sum(leaf * 0) for leaf in leaves))
        paused = stop | diverged | (epoch + 1 == self.max_epochs)
        best = state.best
        if self.protocol.keeps_best:
            best = jax.tree.map(
                lambda new, old: jnp.where(validation > state.best[0], new, old),
                (validation, trainee.params),
                best,
            )
        position = Position(stage, epoch + 1, paused, diverged, diverged)
        return State(trainee, position, state.curves.at[stage, epoch].set(scalars), best)


def _lesson(learner: Learner, trainee: Trainee, task: jax.Array) -> Lesson:
    def logits(params: Any, batch: Batch) -> jax.Array:
        return learner.forward(trainee.with_params(params), batch.x, batch.task)[0]

    def win_rates(params: Any) -> list[jax.Array]:
        return evaluation.win_rates(learner, trainee.with_params(params), learner.tasks.train, task)

    key = learner.key(Purpose.STRATEGY, task)
    masks = trainee.variables.get("masks", {})
    return Lesson(
        learner.tasks, task, key, learner.batch_size, learner.loss, logits, win_rates, masks
    )


def _apply_hook(hook: Any, learner: Learner, trainee: Trainee, task: jax.Array) -> Trainee:
    if hook is None:
        return trainee
    state, params = hook(trainee.strategy_state, trainee.params, _lesson(learner, trainee, task))
    return trainee.with_params(params)._replace(strategy_state=state)
