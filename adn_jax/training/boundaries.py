"""What happens as a task starts and ends, whether it was told or found."""

import jax
import jax.numpy as jnp

from adn_jax.training.finding import as_found, put_back
from adn_jax.training.lessons import apply_hook, lesson_of
from adn_jax.training.setup import Setup
from adn_jax.training.state import State


def start(setup: Setup, state: State) -> State:
    own, seen = as_found(setup, state)
    return put_back(setup, state, apply_hook(setup.strategy.start_task, seen, lesson_of(own, seen)))


def end_epoch(
    setup: Setup, state: State, learned: jax.Array, spent: jax.Array
) -> tuple[State, jax.Array]:
    """Calls the strategy's hook, and also returns whether it wants the task to go on."""
    if (hook := setup.strategy.end_epoch) is None:
        return state, jnp.zeros((), bool)
    own, seen = as_found(setup, state, at_end=True)
    lesson = lesson_of(own, seen)
    memory, params, goes_on = hook(state.strategy_state, state.params, lesson, learned, spent)
    return state.with_params(params).replace(strategy_state=memory), goes_on


def end(setup: Setup, state: State) -> State:
    own, seen = as_found(setup, state, at_end=True)
    state = put_back(setup, state, apply_hook(setup.strategy.end_task, seen, lesson_of(own, seen)))
    if not setup.finds_tasks:
        return state
    found = state.inference
    return state.replace(inference=found._replace(ended=found.ended.at[found.task].set(True)))
