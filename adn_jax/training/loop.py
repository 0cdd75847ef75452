"""The training of one run: steps make epochs, and epochs make tasks."""

import dataclasses
import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from adn_jax.arithmetic import divide_up
from adn_jax.errors import InputError, explained
from adn_jax.models.calling import is_stock
from adn_jax.models.interface import Variables
from adn_jax.randomness import Purpose, key_data, key_for
from adn_jax.strategies.base import Memory
from adn_jax.tasks import Batch
from adn_jax.training import best_epochs, boundaries, checks, evaluation, inferring
from adn_jax.training.batches import with_noise
from adn_jax.training.dense import train_step
from adn_jax.training.finding import as_found, nothing_found, put_back
from adn_jax.training.lessons import lesson_of, trainable_params
from adn_jax.training.setup import Setup, Totals
from adn_jax.training.state import EpochInfo, History, State, StepInfo


def initial_variables(setup: Setup, run_key: jax.Array) -> Variables:
    inputs = setup.model_inputs(jnp.asarray(setup.tasks.x)[:1], jnp.zeros((), jnp.int32))
    with explained("the model", checks.how_models_are_called(*inputs)):
        make_key = setup.engine.draws().key_for if is_stock(setup.model.source) else key_for
        variables = setup.model.init(make_key(run_key, Purpose.WEIGHTS), *inputs)
    return checks.with_params(variables)


def variables_at_start(setup: Setup, state: State) -> Variables:
    """Draws the initial variables again. Under restarts, they are those of the state's start."""
    return initial_variables(setup, best_epochs.start_key(state))


def init(
    setup: Setup,
    key: chex.PRNGKey,
    variables: Variables | None = None,
    is_checked: bool = False,
    strategy_state: Memory = None,
    inference: Any = None,
) -> State:
    """Builds the first state. `is_checked` skips the checks of a setup that has passed them.

    `strategy_state` and `inference` are what the tasks before `setup.first_task` have left.
    """
    start = functools.partial(
        _start,
        setup,
        variables=variables,
        is_checked=is_checked,
        strategy_state=strategy_state,
        inference=inference,
    )
    if setup.restarts > 1:
        state = best_epochs.with_starts(setup.restarts, key_data(key), start)
    else:
        state = start(key_data(key))
    if setup.protocol.tells_boundaries:
        state = inferring.with_summaries(setup, state, setup.first_task if inference is None else 0)
    return setup.protocol.first_state(setup, state)


def _start(
    setup: Setup,
    run_key: jax.Array,
    variables: Variables | None,
    is_checked: bool,
    strategy_state: Memory,
    inference: Any,
) -> State:
    zero, no = jnp.zeros((), jnp.int32), jnp.zeros((), bool)
    state = State(
        variables=initial_variables(setup, run_key)
        if variables is None
        else checks.with_params(variables),
        opt_state=(),
        strategy_state=(),
        key=run_key,
        task=zero,
        epoch=zero,
        step=zero,
        task_done=no,
        finished=no,
        diverged=no,
    )
    inference = jax.tree.map(jnp.asarray, inference)
    if setup.finds_tasks:
        found = nothing_found(setup.tasks) if inference is None else inference
        state = setup.protocol.with_found(setup, state, found)
    if not is_checked:
        checks.trace(checks.use_model, setup, state)
    if inference is None:
        state = inferring.knowing_nothing(setup, state)
    else:
        state = state.replace(inference=inference)
    with explained("the optimiser's init", "pass an Optax optimiser"):
        state = state.replace(opt_state=setup.optimizer.init(state.params))
    if not is_checked:
        checks.check_optimizer_state(state.opt_state)
    with explained("the strategy's init", "it is called as init(params, lesson)"):
        memory = setup.strategy.init(state.params, lesson_of(*as_found(setup, state)))
        state = state.replace(strategy_state=jax.tree.map(jnp.asarray, memory))
    if not is_checked:
        for use in checks.USES_BESIDE_THE_MODEL:
            checks.trace(use, setup, state)
    if strategy_state is None or (setup.finds_tasks and inference is None):
        state = _after_earlier_tasks(setup, state)
    if strategy_state is not None:
        state = state.replace(strategy_state=strategy_state, task=zero + setup.first_task)
    return boundaries.start(setup, _entered(setup, state))


def _entered(setup: Setup, state: State) -> State:
    """Finds the task of the turn that begins, unless it is told."""
    return setup.protocol.entered(setup, state) if setup.finds_tasks else state


def _after_earlier_tasks(setup: Setup, state: State) -> State:
    """Calls the strategy's `end_task` for each task before the first, which counts as learned."""

    def pass_task(_: jax.Array, state: State) -> State:
        if setup.finds_tasks:
            state = inferring.with_summaries(setup, _entered(setup, state), is_over=True)
        return boundaries.end(setup, state).replace(task=state.task + 1)

    return jax.lax.fori_loop(0, setup.first_task, pass_task, state) if setup.first_task else state


def step(setup: Setup, state: State, batch: Batch) -> tuple[State, StepInfo]:
    if setup.restarts > 1:
        raise InputError("each restart draws its own batches, so use epoch, or `restarts=1`")
    checks.check_batch(setup.tasks, batch)
    setup.protocol.check_single_steps(setup)
    key = setup.protocol.step_key(setup, state, state.step)
    share = state.step / divide_up(setup.protocol.epoch_rows(setup, state), len(batch.x))
    batch, (own, seen) = with_noise(setup, batch, key), as_found(setup.during(state), state)
    if setup.finds_tasks:
        batch, factor = batch._replace(task=seen.task), setup.rate_factor(state, share)
        own = dataclasses.replace(own, schedule=setup.schedule and (lambda _: factor))
    seen, totals = train_step(own, seen, batch, trainable_params(own, seen), key, share)
    state, totals = put_back(setup, state, seen), totals.summed()
    rows = jnp.maximum(batch.valid.sum(), 1)
    score = evaluation.training_score(setup, totals.score / rows, state.task)
    state = _stopped_if_diverged(state, totals)
    return state.replace(step=state.step + 1), StepInfo(totals.loss / rows, score)


def _stopped_if_diverged(state: State, totals: Totals) -> State:
    # κWTA can hide a NaN from the loss, so the weights are checked too.
    diverged = state.diverged | ~evaluation.is_finite((totals, state.params))
    return state.replace(
        task_done=state.task_done | diverged, finished=state.finished | diverged, diverged=diverged
    )


def epoch(setup: Setup, state: State, differentiable: bool = True) -> tuple[State, EpochInfo]:
    protocol = setup.protocol
    rows, epochs = protocol.epoch_rows(setup, state), state.epoch + 1

    def train(state: State) -> tuple[State, Totals]:
        own, seen = as_found(setup.during(state), state)
        seen, totals = own.engine.train_steps(own, seen, protocol.steps(own, seen, differentiable))
        return put_back(setup, state, seen), totals

    state, totals, validation = protocol.epoch(setup, state, train)
    learned = protocol.has_learned(setup.during(state), state, totals, validation)
    train_score = protocol.training_score(setup, state, totals.score / rows)
    if protocol.tells_boundaries:
        state, goes_on = boundaries.end_epoch(setup, state, learned, epochs / setup.max_epochs)
        learned &= jnp.logical_not(goes_on)
    state = state.replace(
        epoch=epochs,
        step=jnp.zeros_like(state.step),
        task_done=learned | (epochs >= setup.max_epochs),
    )
    state = _stopped_if_diverged(state, totals)
    return state, EpochInfo(totals.loss / rows, train_score, validation)


def advance(setup: Setup, state: State, epochs: chex.Numeric, most: int) -> tuple[State, EpochInfo]:
    """Trains up to `epochs` more epochs, until the task is done. The infos are padded to `most`."""
    first = state.epoch

    def goes_on(carry: tuple[State, EpochInfo]) -> jax.Array:
        state, _ = carry
        return ~state.task_done & (state.epoch - first < jnp.minimum(epochs, most))

    def one_more(carry: tuple[State, EpochInfo]) -> tuple[State, EpochInfo]:
        before, infos = carry
        after, info = epoch(setup, before, differentiable=False)
        index = before.epoch - first
        return after, jax.tree.map(lambda curve, value: curve.at[index].set(value), infos, info)

    nothing = jnp.full(most, jnp.nan, jnp.float32)
    return jax.lax.while_loop(goes_on, one_more, (state, EpochInfo(nothing, nothing, nothing)))


def end_task(setup: Setup, state: State) -> State:
    """Restores the best variables if any are kept, and calls `end_task`, unless the run is over."""

    def end(state: State) -> State:
        if state.best_state is not None:
            # No validation has judged the single steps since the last epoch, so they stay.
            best = best_epochs.best_variables(state)
            state = state.replace(variables=optax.tree.where(state.step > 0, state.variables, best))
        state = boundaries.end(setup, state)
        return inferring.with_summaries(setup, state, is_over=True) if has_new_features else state

    has_new_features = setup.inference_on == "trunk"
    has_work = setup.strategy.end_task or has_new_features or setup.finds_tasks
    if state.best_state is None and not (has_work and setup.protocol.tells_boundaries):
        return state
    return jax.lax.cond(state.finished, lambda same: same, end, state)


def start_next(setup: Setup, state: State) -> State:
    """Starts the next task, or marks the run as finished."""
    finished = state.finished | (state.task + 1 == setup.protocol.turns(setup.tasks))
    state = state.replace(
        task=jnp.where(finished, state.task, state.task + 1),
        epoch=jnp.where(finished, state.epoch, 0),
        step=jnp.zeros_like(state.step),
        task_done=finished,
        finished=finished,
    )
    if setup.reset_optimizer and setup.restarts == 1:
        state = state.replace(opt_state=setup.optimizer.init(state.params))
    checks.trace(inferring.check_trunk_stays, setup, state)
    has_work = setup.strategy.start_task or setup.inference is not None or setup.finds_tasks
    if not (has_work and setup.protocol.tells_boundaries):
        return state

    def start(state: State) -> State:
        return boundaries.start(setup, inferring.with_summaries(setup, _entered(setup, state)))

    return jax.lax.cond(finished, lambda same: same, start, state)


def next_task(setup: Setup, state: State) -> State:
    return start_next(setup, end_task(setup, state))


def train(
    setup: Setup, key: chex.PRNGKey, variables: Variables | None = None
) -> tuple[State, History]:
    return setup.protocol.train(setup, init(setup, key, variables))
