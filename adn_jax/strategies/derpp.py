"""Replays labels, and in DER++ also logits, from a buffer that fills during training."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from adn_jax.losses import valid_mean
from adn_jax.strategies.base import Lesson, Strategy
from adn_jax.strategies.declared import Recording, Rehearsal, Rehearsed
from adn_jax.strategies.mixed_batches import distinct_draws, mean_loss
from adn_jax.tasks import Batch

# The hooks of a step get the same key, so each use folds in its own index.
_STORING, _LABELS, _LOGITS = range(3)


class Reservoir(NamedTuple):
    """A uniform sample of all the rows that steps have trained on."""

    rows: Batch
    logits: jax.Array  # These are from the step that stored the row.
    seen: jax.Array


def _empty(capacity: int, lesson: Lesson) -> Reservoir:
    tasks, zeros = lesson.tasks, jnp.zeros(capacity, jnp.int32)
    rows = tasks.batch(tasks.train, zeros, zeros)._replace(valid=jnp.zeros(capacity, bool))
    return Reservoir(rows, jnp.zeros((capacity, tasks.outputs)), jnp.zeros((), jnp.int32))


def _store(state: Reservoir, lesson: Lesson) -> Reservoir:
    """Stores a batch, so that the n-th row seen replaces a random one with chance capacity / n."""
    batch, capacity = lesson.batch, len(state.logits)
    assert batch is not None
    number = state.seen + jnp.cumsum(batch.valid)
    drawn = jax.random.randint(jax.random.fold_in(lesson.key, _STORING), number.shape, 0, number)
    slots = jnp.where(number <= capacity, number - 1, drawn)
    slots = jnp.where(batch.valid, slots, capacity)
    # Of rows that draw one slot the last wins; a scatter would leave that open for each array.
    last = jnp.zeros(capacity, jnp.int32).at[slots].max(number, mode="drop")
    slots = jnp.where(last[slots] == number, slots, capacity)

    def put(stored: jax.Array, new: jax.Array) -> jax.Array:
        return stored.at[slots].set(new.astype(stored.dtype), mode="drop")

    rows, logits = jax.tree.map(put, (state.rows, state.logits), (batch, lesson.batch_logits))
    return Reservoir(rows, logits, number[-1])


def _draw(state: Reservoir, lesson: Lesson, use: int) -> tuple[Batch, jax.Array]:
    """Draws a batch of stored rows, with their stored logits."""
    key = jax.random.fold_in(lesson.key, use)
    slots, _ = distinct_draws(key, lesson.batch_size, state.seen, len(state.logits))
    return jax.tree.map(lambda stored: stored[slots], (state.rows, state.logits))


def reservoir(capacity: int) -> Strategy:
    """Experience replay, which adds the loss of a batch from a uniform sample of all rows so far.

    Chaudhry et al., "On Tiny Episodic Memories in Continual Learning" (2019, arXiv 1902.10486).

    Args:
        capacity: the rows in the buffer.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.sgd(0.1), reservoir(capacity=500))
    """

    def stored_rows(state: Reservoir, lesson: Lesson) -> Rehearsed:
        batch, _ = _draw(state, lesson, _LABELS)
        return [(batch, functools.partial(mean_loss, lesson, batch))]

    return Strategy(
        init=lambda params, lesson: _empty(capacity, lesson),
        penalty=Rehearsal(stored_rows),
        end_step=Recording(_store),
    )


def derpp(capacity: int, alpha: chex.Numeric = 1.0, beta: chex.Numeric = 0.5) -> Strategy:
    """Dark experience replay (DER++), which replays stored logits as well as stored labels.

    Buzzega et al., "Dark Experience for General Continual Learning: a Strong, Simple Baseline"
    (NeurIPS 2020, arXiv 2004.07211).

    Args:
        capacity: the rows in the buffer.
        alpha: the factor on the mean squared change of one stored batch's logits.
        beta: the factor on the loss of another stored batch.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.sgd(0.1), derpp(500, alpha=0.3))
    """

    def stored_rows(state: Reservoir, lesson: Lesson) -> Rehearsed:
        (shown, stored), (labelled, _) = (_draw(state, lesson, use) for use in (_LOGITS, _LABELS))

        def logit_loss(logits: jax.Array) -> chex.Numeric:
            return alpha * valid_mean(jnp.mean((logits - stored) ** 2, axis=-1), shown.valid)

        def label_loss(logits: jax.Array) -> chex.Numeric:
            return beta * mean_loss(lesson, labelled, logits)

        return [(shown, logit_loss), (labelled, label_loss)]

    return reservoir(capacity)._replace(penalty=Rehearsal(stored_rows))
