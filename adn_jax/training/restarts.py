"""Several starts of one run, side by side. The run keeps the start and the epoch that fit best.

The fit is the score on the clean training and validation rows together, and among equal scores
the lower loss. No test row is read.
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from adn_jax.models import Variables
from adn_jax.randomness import Purpose, key_data, key_for
from adn_jax.training import evaluation
from adn_jax.training.setup import Setup, Totals
from adn_jax.training.state import Starts, State, model_state

# Scores are compared to this many decimals, since equal scores can be rounded differently.
SCORE_DECIMALS = 5


def key_of_start(run_key: chex.Array, number: chex.Numeric) -> jax.Array:
    """Returns the key's data of one start. Start 0 has the run's own."""
    return jnp.where(number == 0, run_key, key_data(key_for(run_key, Purpose.RESTARTS, number)))


def with_starts(count: int, run_key: jax.Array, start: Callable[[jax.Array], State]) -> State:
    """Builds `count` starts. Start 0 is the run without restarts, and none depends on `count`."""
    states = jax.vmap(lambda number: start(key_of_start(run_key, number)))(jnp.arange(count))
    first = jax.tree.map(lambda leaf: leaf[0], states)
    zero = jnp.zeros((), jnp.int32)
    starts = Starts(states, jnp.full((), jnp.inf, jnp.float32), best_start=zero, best_epoch=zero)
    return first.replace(opt_state=(), starts=starts)


def _fit(setup: Setup, state: State) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the score and loss on the training and validation rows, and the validation score."""
    tasks = setup.tasks
    validation = evaluation.means_over_tasks(setup, state, tasks.validation)
    if tasks.is_whole:
        return validation.score, validation.loss, validation.score
    train = evaluation.means_over_tasks(setup, state, tasks.train)
    rows = jnp.array([jnp.sum(tasks.train.counts), jnp.sum(tasks.validation.counts)])
    loss, score = jnp.average(jnp.array([train, validation]), axis=0, weights=rows)
    return score, loss, validation.score


def train_starts(
    setup: Setup, state: State, train: Callable[[State], tuple[State, Totals]]
) -> tuple[State, Totals, jax.Array]:
    """Trains every start for an epoch, and returns the state and readings of the best one.

    A start that diverges drops out, so the run diverges only if all starts have.
    """
    assert state.starts is not None and state.best_score is not None
    states, totals = jax.vmap(train)(state.starts.states)
    scores, losses, validation = jax.vmap(lambda own: _fit(setup, own))(states)
    is_sound = jax.vmap(evaluation.is_finite)((totals, states.params, losses))
    scores = jnp.where(is_sound, jnp.round(scores, SCORE_DECIMALS), -jnp.inf)
    leader = jnp.argmin(jnp.where(is_sound & (scores == scores.max()), losses, jnp.inf))
    states = states.replace(epoch=states.epoch + 1)
    variables, totals, score, loss, validation = jax.tree.map(
        lambda leaf: leaf[leader], (states.variables, totals, scores, losses, validation)
    )
    state = state.replace(variables=variables, starts=state.starts.replace(states=states))
    return _keep_if_best(state, score, loss, leader), totals, validation


def _keep_if_best(state: State, score: jax.Array, loss: jax.Array, leader: jax.Array) -> State:
    starts, best_score = state.starts, state.best_score
    assert starts is not None and best_score is not None
    improved = (score > best_score) | ((score == best_score) & (loss < starts.best_loss))
    now = (loss, leader, state.epoch + 1)
    before = (starts.best_loss, starts.best_start, starts.best_epoch)
    loss, start, epoch = (jnp.where(improved, *pair) for pair in zip(now, before, strict=True))
    starts = starts.replace(best_loss=loss, best_start=start, best_epoch=epoch)
    return keep_best(state.replace(starts=starts), score, improved)


def best_variables(state: State) -> Variables:
    """Returns the variables of the best epoch, with the masks of the start that it belongs to."""
    variables = state.variables
    if (starts := state.starts) is not None:
        variables = jax.tree.map(lambda leaf: leaf[starts.best_start], starts.states.variables)
    return {**variables, **(state.best_state or {}), "params": state.best_params}


def start_key(state: State) -> jax.Array:
    """Returns the key of the start that the state's variables come from."""
    if (starts := state.starts) is None:
        return state.key
    # They are the leading start's during training, and the best epoch's once it has ended.
    equal = jax.tree.map(
        lambda each, own: (each == own).reshape(len(each), -1).all(axis=1),
        starts.states.params,
        state.params,
    )
    is_leader = jnp.array(jax.tree.leaves(equal)).all(axis=0)
    return starts.states.key[jnp.where(is_leader.any(), is_leader.argmax(), starts.best_start)]


def keep_best(state: State, score: jax.Array, improved: jax.Array) -> State:
    """Records the variables as the best so far, if they have `improved`."""
    now = (score, state.params, model_state(state.variables))
    best = (state.best_score, state.best_params, state.best_state)
    score, params, others = jax.tree.map(lambda new, old: jnp.where(improved, new, old), now, best)
    return state.replace(best_score=score, best_params=params, best_state=others)
