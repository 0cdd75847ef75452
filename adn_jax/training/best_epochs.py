"""Which epoch a multi-task run keeps, of one start or several side by side. No test row is read."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from adn_jax.models import Variables
from adn_jax.randomness import Purpose, key_data, key_for
from adn_jax.training import evaluation
from adn_jax.training.setup import Setup, Totals, Train
from adn_jax.training.state import Starts, State, model_state

# Scores are compared to this many decimals, since equal scores can be rounded differently.
SCORE_DECIMALS = 5


class Merit(NamedTuple):
    """How good an epoch is. The higher score wins, then the lower loss, then the earlier epoch."""

    score: jax.Array
    loss: jax.Array
    validation_score: jax.Array


def _by_fit(setup: Setup, state: State) -> Merit:
    """Judges by the clean training and validation rows together."""
    tasks = setup.tasks
    validation = evaluation.means_over_tasks(setup, state, tasks.validation)
    loss, score = validation
    if not tasks.is_whole:
        train = evaluation.means_over_tasks(setup, state, tasks.train)
        rows = jnp.array([jnp.sum(tasks.train.counts), jnp.sum(tasks.validation.counts)])
        loss, score = jnp.average(jnp.array([train, validation]), axis=0, weights=rows)
    return Merit(jnp.round(score, SCORE_DECIMALS), loss, validation.score)


def _by_validation(setup: Setup, state: State) -> Merit:
    score = evaluation.mean_score(setup, state, setup.tasks.validation)
    return Merit(score, jnp.zeros_like(score), score)


EPOCH_RULES: dict[str, Callable[[Setup, State], Merit]] = {
    "fit": _by_fit,
    "validation": _by_validation,
}


def merit_of(setup: Setup, state: State) -> Merit:
    return EPOCH_RULES[setup.keep_epoch](setup, state)


def keep_if_best(state: State, merit: Merit, start: chex.Numeric = 0) -> State:
    """Records the variables of the epoch that has just trained, if it is the best so far."""
    assert state.best_score is not None
    improved = merit.score > state.best_score

    def chosen(now: tuple, before: tuple) -> tuple:
        return jax.tree.map(lambda new, old: jnp.where(improved, new, old), now, before)

    if (starts := state.starts) is not None:
        improved |= (merit.score == state.best_score) & (merit.loss < starts.best_loss)
        loss, start, epoch = chosen(
            (merit.loss, start, state.epoch + 1),
            (starts.best_loss, starts.best_start, starts.best_epoch),
        )
        starts = starts.replace(best_loss=loss, best_start=start, best_epoch=epoch)
    score, params, others = chosen(
        (merit.score, state.params, model_state(state.variables)),
        (state.best_score, state.best_params, state.best_state),
    )
    return state.replace(best_score=score, best_params=params, best_state=others, starts=starts)


def best_variables(state: State) -> Variables:
    """Returns the variables of the best epoch, with the masks of the start that it belongs to."""
    variables = state.variables
    if (starts := state.starts) is not None and starts.states is not None:
        variables = jax.tree.map(lambda leaf: leaf[starts.best_start], starts.states.variables)
    return {**variables, **(state.best_state or {}), "params": state.best_params}


def key_of_start(run_key: chex.Array, number: chex.Numeric) -> jax.Array:
    """Returns the key's data of one start. Start 0 has the run's own."""
    return jnp.where(number == 0, run_key, key_data(key_for(run_key, Purpose.RESTARTS, number)))


def with_starts(count: int, run_key: jax.Array, start: Callable[[jax.Array], State]) -> State:
    """Builds `count` starts. Start 0 is the run without restarts, and none depends on `count`."""
    states = jax.vmap(lambda number: start(key_of_start(run_key, number)))(jnp.arange(count))
    first = jax.tree.map(lambda leaf: leaf[0], states)
    return first.replace(opt_state=(), starts=Starts.before_training(states))


def train_starts(setup: Setup, state: State, train: Train) -> tuple[State, Totals, jax.Array]:
    """Trains every start for an epoch, and returns the state and readings of the best one.

    A start that diverges drops out, so the run diverges only if all starts have.
    """
    assert state.starts is not None and state.starts.states is not None
    states, totals = jax.vmap(train)(state.starts.states)
    merits = jax.vmap(lambda own: merit_of(setup, own))(states)
    is_sound = jax.vmap(evaluation.is_finite)((totals, states.params, merits.loss))
    merits = merits._replace(score=jnp.where(is_sound, merits.score, -jnp.inf))
    is_ahead = is_sound & (merits.score == merits.score.max())
    leader = jnp.argmin(jnp.where(is_ahead, merits.loss, jnp.inf))
    states = states.replace(epoch=states.epoch + 1)
    variables, totals, merit = jax.tree.map(
        lambda leaf: leaf[leader], (states.variables, totals, merits)
    )
    state = state.replace(variables=variables, starts=state.starts.replace(states=states))
    return keep_if_best(state, merit, leader), totals, merit.validation_score


def start_key(state: State) -> jax.Array:
    """Returns the key of the start that the state's variables come from."""
    if (starts := state.starts) is None or starts.states is None:
        return state.key
    # They are the leading start's during training, and the best epoch's once it has ended.
    equal = jax.tree.map(
        lambda each, own: (each == own).reshape(len(each), -1).all(axis=1),
        starts.states.params,
        state.params,
    )
    is_leader = jnp.array(jax.tree.leaves(equal)).all(axis=0)
    return starts.states.key[jnp.where(is_leader.any(), is_leader.argmax(), starts.best_start)]
