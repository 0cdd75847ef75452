"""Builds the `Lesson` that a strategy's hooks see, and puts their answers back into the state."""

import functools
from collections.abc import Callable

import jax

from adn_jax.errors import InputError
from adn_jax.probes import fires
from adn_jax.randomness import Purpose, key_for
from adn_jax.strategies.base import Lesson, Memory, Params
from adn_jax.tasks import Batch
from adn_jax.training import evaluation
from adn_jax.training.setup import Setup
from adn_jax.training.state import State

Hook = Callable[[Memory, Params, Lesson], tuple[Memory, Params]]
# Keys are folded with this index, so changing it would change what a seed draws.
_STRATEGY_STREAM = 3


def _head_inputs(setup: Setup, state: State, params: Params, batch: Batch) -> jax.Array:
    state, tail = state.with_params(params), setup.network(state.variables).tail
    if len(tail) == 1 and tail[0].inputs is None:
        return setup.model_inputs(batch.x, batch.task)[0].reshape(len(batch.x), -1)
    # A layer of ours shows its inputs, and any other reads the exposed layer before it.
    call, place = None, None
    if tail and tail[-1].inputs:
        call, place = tail[-1].inputs, tail[-1].exposed_before
    elif before_head := tail[:-1]:
        place = before_head[-1].layer.activations
    if place is None:
        raise InputError("the head's inputs cannot be read; make it adn.layers.SparseLinear(n, 0)")
    return setup.layer_inputs(state, batch.x, batch.task, call, place)


def lesson_of(setup: Setup, state: State) -> Lesson:
    def logits(params: Params, batch: Batch) -> jax.Array:
        return setup.forward(state.with_params(params), batch.x, batch.task).logits

    def win_rates(params: Params) -> list[jax.Array]:
        changed = state.with_params(params)
        return evaluation.mean_activity(setup, changed, setup.tasks.train, state.task, fires)

    return Lesson(
        tasks=setup.tasks,
        task=state.task,
        key=key_for(state.key, Purpose.STRATEGY, state.task),
        batch_size=setup.batch_size,
        loss=setup.during(state).loss,
        logits=logits,
        win_rates=win_rates,
        masks=state.variables.get("masks", {}),
        layers=lambda: setup.network(state.variables).layers,
        ended=None if setup.found is None else setup.found.ended,
        head_inputs=functools.partial(_head_inputs, setup, state),
    )


def step_lesson(setup: Setup, state: State, drawn: Batch, key: jax.Array) -> Lesson:
    """Returns the lesson of one step. Its batch is the one to train on, after `replace_batch`."""
    key = jax.random.fold_in(key, _STRATEGY_STREAM)
    lesson = lesson_of(setup, state)._replace(key=key, batch=drawn)
    if hook := setup.strategy.replace_batch:
        return lesson._replace(batch=hook(state.strategy_state, state.params, lesson))
    return lesson


def apply_hook(hook: Hook | None, state: State, lesson: Lesson) -> State:
    if hook is None:
        return state
    memory, params = hook(state.strategy_state, state.params, lesson)
    return state.with_params(params).replace(strategy_state=memory)


def trainable_params(setup: Setup, state: State) -> Params | None:
    """Returns Booleans that broadcast to the params, or None if all of them train."""
    if setup.strategy.trainable is None:
        return None
    return setup.strategy.trainable(state.strategy_state, state.params, lesson_of(setup, state))
