"""The training of one run: steps make epochs, and epochs make tasks."""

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
from adn_jax.tasks import Batch, Split
from adn_jax.training import (
    best_epochs,
    checks,
    combinations,
    evaluation,
    inferring,
    restarts,
    scoring,
)
from adn_jax.training.batches import epoch_steps, step_key, with_noise
from adn_jax.training.dense import train_step
from adn_jax.training.lessons import apply_hook, lesson_of, trainable_params
from adn_jax.training.setup import Setup, Totals
from adn_jax.training.state import EpochInfo, History, Starts, State, StepInfo, model_state


def initial_variables(setup: Setup, run_key: jax.Array) -> Variables:
    inputs = setup.model_inputs(jnp.asarray(setup.tasks.x)[:1], jnp.zeros((), jnp.int32))
    with explained("the model", checks.how_models_are_called(*inputs)):
        make_key = setup.engine.draws().key_for if is_stock(setup.model.source) else key_for
        variables = setup.model.init(make_key(run_key, Purpose.WEIGHTS), *inputs)
    return checks.with_params(variables)


def variables_at_start(setup: Setup, state: State) -> Variables:
    """Draws the initial variables again. Under restarts, they are those of the state's start."""
    return initial_variables(setup, restarts.start_key(state))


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
        state = restarts.with_starts(setup.restarts, key_data(key), start)
    else:
        state = start(key_data(key))
    state = inferring.with_summaries(setup, state, setup.first_task if inference is None else 0)
    if not setup.protocol.all_at_once:
        return state
    # Under the other rule, a single start's best epoch can be read off its validation curve.
    if setup.restarts == 1 and setup.keep_epoch == "fit":
        state = state.replace(starts=Starts.before_training(None))
    return state.replace(
        best_score=jnp.full((), -jnp.inf, jnp.float32),
        best_params=state.params,
        best_state=model_state(state.variables),
    )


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
    if not is_checked:
        checks.trace(checks.use_model, setup, state)
    if inference is None:
        inference = inferring.nothing_known(setup, state)
    state = state.replace(inference=inference)
    with explained("the optimiser's init", "pass an Optax optimiser"):
        state = state.replace(opt_state=setup.optimizer.init(state.params))
    if not is_checked:
        checks.check_optimizer_state(state.opt_state)
    with explained("the strategy's init", "it is called as init(params, lesson)"):
        memory = setup.strategy.init(state.params, lesson_of(setup, state))
        state = state.replace(strategy_state=jax.tree.map(jnp.asarray, memory))
    if not is_checked:
        for use in checks.USES_BESIDE_THE_MODEL:
            checks.trace(use, setup, state)
        combinations.check_needs_no_boundary(setup, state)
    if strategy_state is None:
        state = _after_earlier_tasks(setup, state)
    else:
        state = state.replace(strategy_state=strategy_state, task=zero + setup.first_task)
    return apply_hook(setup.strategy.start_task, state, lesson_of(setup, state))


def _after_earlier_tasks(setup: Setup, state: State) -> State:
    """Calls the strategy's `end_task` for each task before the first, which counts as learned."""

    def pass_task(_: jax.Array, state: State) -> State:
        state = apply_hook(setup.strategy.end_task, state, lesson_of(setup, state))
        return state.replace(task=state.task + 1)

    return jax.lax.fori_loop(0, setup.first_task, pass_task, state) if setup.first_task else state


def step(setup: Setup, state: State, batch: Batch) -> tuple[State, StepInfo]:
    if setup.restarts > 1:
        raise InputError("each restart draws its own batches, so use epoch, or `restarts=1`")
    checks.check_batch(setup.tasks, batch)
    key = step_key(setup, state, state.step)
    trainable = trainable_params(setup, state)
    share = state.step / divide_up(setup.epoch_rows(state), len(batch.x))
    batch = with_noise(setup, batch, key)
    state, totals = train_step(setup.during(state.task), state, batch, trainable, key, share)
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
    setup, rows, epochs = setup.during(state.task), setup.epoch_rows(state), state.epoch + 1

    def train(state: State) -> tuple[State, Totals]:
        return setup.engine.train_steps(setup, state, epoch_steps(setup, state, differentiable))

    if setup.restarts > 1:
        state, totals, validation = restarts.train_starts(setup, state, train)
    elif setup.protocol.all_at_once:
        state, totals = train(state)
        merit = best_epochs.merit_of(setup, state)
        state, validation = best_epochs.keep_if_best(state, merit), merit.validation_score
    else:
        state, totals = train(state)
        validation = evaluation.validation_score(setup, state.replace(epoch=epochs))
    target = jnp.inf if setup.target_accuracy is None else setup.target_accuracy
    learned = validation >= target
    if setup.stop_at_zero_loss:
        learned |= totals.loss == 0
    if setup.protocol.is_stream:
        learned = setup.streamed(epochs) == jnp.sum(setup.tasks.train.counts)
    if end_epoch := setup.strategy.end_epoch:
        lesson = lesson_of(setup, state)
        spent = epochs / setup.max_epochs
        memory, params, goes_on = end_epoch(
            state.strategy_state, state.params, lesson, learned, spent
        )
        state = state.with_params(params).replace(strategy_state=memory)
        learned &= jnp.logical_not(goes_on)
    state = state.replace(
        epoch=epochs,
        step=jnp.zeros_like(state.step),
        task_done=learned | (epochs >= setup.max_epochs),
    )
    state = _stopped_if_diverged(state, totals)
    train_score = evaluation.training_score(setup, totals.score / rows, state.task)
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
        state = apply_hook(setup.strategy.end_task, state, lesson_of(setup, state))
        return inferring.with_summaries(setup, state) if has_new_features else state

    has_new_features = setup.inference_on == "trunk"
    if not (setup.protocol.all_at_once or setup.strategy.end_task or has_new_features):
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
    if setup.strategy.start_task is None and setup.inference is None:
        return state

    def start(state: State) -> State:
        state = inferring.with_summaries(setup, state)
        return apply_hook(setup.strategy.start_task, state, lesson_of(setup, state))

    return jax.lax.cond(finished, lambda same: same, start, state)


def next_task(setup: Setup, state: State) -> State:
    return start_next(setup, end_task(setup, state))


def _tested(setup: Setup, state: State) -> tuple[jax.Array, jax.Array]:
    """Scores the tasks that are due, on the test rows and on the validation rows."""

    def on(split: Split) -> jax.Array:
        scores = scoring.scores(setup, state, split, setup.evaluate)
        return jnp.where(state.diverged, jnp.nan, scores.accuracy)

    return on(setup.tasks.test), on(setup.tasks.validation)


def _train_on_stream(setup: Setup, state: State, untrained: jax.Array) -> tuple[State, History]:
    def goes_on(state: State) -> tuple[State, tuple[Any, EpochInfo]]:
        state, info = epoch(setup, state)
        return state, (_tested(setup, state), info)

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
    return next_task(setup, state), history


def train(
    setup: Setup, key: chex.PRNGKey, variables: Variables | None = None
) -> tuple[State, History]:
    tasks = setup.tasks
    state = init(setup, key, variables)
    untrained, untrained_validation = _tested(setup, state)
    if setup.protocol.is_stream:
        return _train_on_stream(setup, state, untrained)

    def train_task(state: State, _: object) -> tuple[State, History]:
        was_finished = state.finished
        # A loop of fixed length can be differentiated.
        if setup.target_accuracy is None and not setup.stop_at_zero_loss:
            state, infos = jax.lax.scan(
                lambda state, _: epoch(setup, state), state, length=setup.max_epochs
            )
        else:
            state, infos = advance(setup, state, setup.max_epochs, setup.max_epochs)
        state = end_task(setup, state)
        seen = History(
            *_tested(setup, state),
            untrained_accuracy=untrained,
            epochs=jnp.where(was_finished, 0, state.epoch),
            **infos._asdict(),
        )
        return start_next(setup, state), seen

    turns = setup.protocol.turns(tasks) - setup.first_task
    trained, history = jax.lax.scan(train_task, state, length=turns)
    if setup.first_task:
        no_curves = [jnp.array(jnp.nan)] * 3
        skipped = History(untrained, untrained_validation, untrained, jnp.array(0), *no_curves)
        history = jax.tree.map(functools.partial(_prepended, setup.first_task), skipped, history)
    return trained, history._replace(untrained_accuracy=untrained)


def _prepended(count: int, row: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.broadcast_to(row, (count, *rows.shape[1:])), rows])
