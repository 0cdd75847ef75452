"""Keeps `state.inference`, from which a net infers the cues of a row whose task is not given.

That is each task's summary under an `Inference`, or one for all under a `Discriminant`. It is None
for the nearest mean input, which the tasks hold themselves. Where tasks are found,
`state.inference` holds the summaries beside them.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from jax.interpreters import partial_eval

from adn_jax.errors import InputError, explained
from adn_jax.models.interface import Params
from adn_jax.randomness import Purpose, key_for
from adn_jax.tasks import Batch
from adn_jax.tasks.discriminant import ClassSums, Discriminant, Discriminating, blocks_of
from adn_jax.tasks.inference import clearly_nearest, nearest_mean
from adn_jax.training.finding import as_found, put_back
from adn_jax.training.optimizers import extra_arguments
from adn_jax.training.setup import Setup
from adn_jax.training.state import State

INFERENCE_SOURCES = ("inputs", "trunk")
_BLOCK_ROWS = 256


def _features(setup: Setup, state: State, x: jax.Array) -> jax.Array:
    """Returns what the rule sees of rows. A trunk runs under task 0's cues, whatever the task."""
    if setup.inference_on == "inputs":
        return x
    if (trunk := setup.network(state.variables).trunk) is None:
        raise InputError(
            "`inference_on=trunk` needs a net that computes features before its first dendrite "
            "layer, such as ADN(trunk=...); use `inference_on=inputs`"
        )
    features = setup.layer_inputs(state, x, jnp.zeros((), jnp.int32), *trunk)
    return features.reshape(x.shape[0], -1).astype(jnp.float32)


def check_trunk_stays(setup: Setup, state: State) -> None:
    """Refuses a trunk that a later task would change, since earlier summaries would go stale."""
    if setup.inference_on != "trunk" or setup.strategy.trainable:
        return

    def after_a_step(grads: Params, state: State) -> jax.Array:
        extra = extra_arguments(state.opt_state, jnp.zeros(()), grads, optax.tree.sum)
        updates, _ = setup.optimizer.update(grads, state.opt_state, state.params, **extra)
        stepped = state.with_params(optax.tree.add(state.params, updates))
        return _features(setup, stepped, jnp.zeros((1, setup.tasks.x.shape[1])))

    jaxpr = jax.make_jaxpr(after_a_step)(state.params, state).jaxpr
    _, is_used = partial_eval.dce_jaxpr(jaxpr, [True])
    if setup.protocol.turns(setup.tasks) > 1 and any(is_used[: len(jax.tree.leaves(state.params))]):
        raise InputError(
            "under `inference_on=trunk`, a trunk that goes on training makes the earlier tasks' "
            "summaries stale; freeze it, or use the strategy protect"
        )


def _seen_rows(setup: Setup, state: State, task: jax.Array, positions: Any = None) -> Batch:
    """Returns a task's training rows as the rule sees them."""
    batch = setup.tasks.batch(setup.tasks.train, task, positions)
    x = batch.x
    if setup.inference_on == "trunk":  # It goes through the trunk in blocks, to bound memory.
        x = jax.lax.map(
            lambda row: _features(setup, state, row[None])[0], x, batch_size=_BLOCK_ROWS
        )
    return batch._replace(x=jax.lax.stop_gradient(x))


def _with_tasks(setup: Setup, state: State, first: jax.Array, count: int) -> Discriminating:
    """Adds the rows of some tasks to a discriminant's sums."""
    blocks = blocks_of(setup.tasks.train)

    def add(step: jax.Array, known: Discriminating) -> Discriminating:
        task, block = jnp.divmod(step, len(blocks))
        return known.with_rows(_seen_rows(setup, state, first + task, blocks[block]))

    return jax.lax.fori_loop(0, count * len(blocks), add, state.inference)


def _discriminating(
    rule: Discriminant, setup: Setup, state: State, earlier: int, is_final: chex.Numeric
) -> State:
    """Solves for the tasks so far. Rows that will be offered again stay out of the sums."""
    if earlier:
        state = state.replace(inference=_with_tasks(setup, state, state.task - earlier, earlier))
    count = setup.protocol.tasks_per_turn(setup.tasks)
    new = _with_tasks(setup, state, state.task, count).solved(rule.shrinkage)
    old = new._replace(**{name: getattr(state.inference, name) for name in ClassSums._fields})
    return state.replace(inference=optax.tree.where(is_final, new, old))


def summary_of(setup: Setup, state: State, task: jax.Array) -> Any:
    if isinstance(setup.inference, Discriminant):
        return _with_tasks(setup, state, task, 1).solved(setup.inference.shrinkage)
    assert setup.inference is not None
    batch = _seen_rows(setup, state, task)
    key = key_for(state.key, Purpose.INFERENCE, task)
    with explained("the inference's summarise", "it is called as summarise(x, valid, key)"):
        summary = setup.inference.summarise(batch.x, batch.valid, key)
        return jax.tree.map(jnp.asarray, summary)


def knowing_nothing(setup: Setup, state: State) -> State:
    """Returns the state with its summaries as they are before any row has been seen."""
    if setup.inference is None:
        return state
    own, seen = as_found(setup, state, at_end=True)
    if isinstance(setup.inference, Discriminant):
        rows = jax.eval_shape(lambda seen: _seen_rows(own, seen, seen.task), seen)
        blank = setup.inference.knowing_nothing(own.tasks, rows.x.shape[1])
    else:
        shapes = jax.eval_shape(lambda seen: summary_of(own, seen, seen.task), seen)
        blank = jax.tree.map(
            lambda one: jnp.zeros((own.tasks.num_tasks, *one.shape), one.dtype), shapes
        )
    return put_back(setup, state, seen.replace(inference=blank))


def _with_found_summary(setup: Setup, state: State) -> State:
    """Summarises the found task, unless it has come back with fewer rows than it once had."""
    (own, seen), found = as_found(setup, state, at_end=True), state.inference
    rows = jnp.asarray(own.tasks.train.count(found.task))
    is_better = (rows > 0) & (rows >= found.summarised[found.task])
    place = jnp.where(is_better, found.task, own.tasks.num_tasks)
    summaries, summarised = jax.tree.map(
        lambda stack, new: stack.at[place].set(new, mode="drop"),
        (found.summaries, found.summarised),
        (summary_of(own, seen, found.task), rows),
    )
    return state.replace(inference=found._replace(summaries=summaries, summarised=summarised))


def with_summaries(
    setup: Setup, state: State, earlier: int = 0, is_over: chex.Numeric = False
) -> State:
    """Summarises the tasks in training, and so many `earlier` ones.

    That happens as they begin and, on a trunk or a stream, again until their turn `is_over`.
    """
    if setup.inference is None:
        return state
    if isinstance(setup.inference, Discriminant):
        is_once = setup.inference_on == "inputs" and setup.protocol.tells_boundaries
        own, seen = as_found(setup, state, at_end=True)
        earlier = 0 if setup.finds_tasks else earlier
        seen = _discriminating(setup.inference, own, seen, earlier, is_once or is_over)
        return put_back(setup, state, seen)
    if setup.finds_tasks:
        return _with_found_summary(setup, state)

    def put(offset: jax.Array, summaries: Any) -> Any:
        task = state.task - earlier + offset
        summary = summary_of(setup, state, task)
        # A task without rows keeps the summary that it has.
        place = jnp.where(setup.tasks.train.count(task) > 0, task, setup.tasks.num_tasks)
        return jax.tree.map(
            lambda stack, own: stack.at[place].set(own, mode="drop"), summaries, summary
        )

    count = earlier + setup.protocol.tasks_per_turn(setup.tasks)
    return state.replace(inference=jax.lax.fori_loop(0, count, put, state.inference))


def _begun(setup: Setup, state: State) -> jax.Array:
    if (found := setup.found) is None:
        return jnp.arange(setup.tasks.num_tasks) <= setup.protocol.latest_task(setup, state)
    return (found.moments.rows if setup.inference is None else found.summarised) > 0


def task_scores(setup: Setup, state: State, x: jax.Array) -> jax.Array:
    """Scores each row against every task, as `[row, task]`. One that has not begun gets -inf."""
    if isinstance(setup.inference, Discriminant):
        return state.inference.scores(_features(setup, state, x))
    if setup.inference is None:
        rule, summaries = nearest_mean(), jnp.asarray(setup.tasks.means)
    else:
        rule, summaries, x = setup.inference, state.inference, _features(setup, state, x)

    def score(summary: Any) -> jax.Array:
        scores = jnp.asarray(rule.score(summary, x), jnp.float32)
        chex.assert_shape(scores, x.shape[:1])
        return scores

    def score_if_begun(task: tuple[jax.Array, Any]) -> jax.Array:
        is_begun, summary = task
        return jax.lax.cond(is_begun, score, lambda _: jnp.full(x.shape[:1], -jnp.inf), summary)

    with explained("the inference's score", "it is called as score(summary, x)"):
        return jax.lax.map(score_if_begun, (_begun(setup, state), summaries)).T


def guess(setup: Setup, state: State, x: jax.Array) -> jax.Array:
    """Returns each row's best task among those begun so far. Found ones must be `as_found`."""

    def exactly() -> jax.Array:
        return task_scores(setup, state, x).argmax(axis=1)

    if setup.inference is not None:
        return exactly()
    nearest, is_clear = clearly_nearest(jnp.asarray(setup.tasks.means), _begun(setup, state), x)
    return jax.lax.cond(is_clear, lambda: nearest, exactly)
