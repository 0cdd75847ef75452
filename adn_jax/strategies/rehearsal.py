"""Strategies that train on rows of earlier tasks beside the current one."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.errors import InputError, listed
from adn_jax.strategies.base import Lesson, Params, Strategy
from adn_jax.strategies.declared import Rehearsal, Rehearsed
from adn_jax.strategies.mixed_batches import mean_loss
from adn_jax.strategies.samples import sample_positions


def equal_quotas(counts: jax.Array, capacity: int) -> jax.Array:
    """Divides `capacity` rows equally among tasks, and passes on what a small task cannot use."""
    ordered = jnp.sort(counts)
    smaller_ones = jnp.cumsum(ordered) - ordered
    level = jnp.max((capacity - smaller_ones) // jnp.arange(len(counts), 0, -1))
    quotas = jnp.minimum(counts, level)
    has_more = counts > quotas
    return quotas + (has_more & (jnp.cumsum(has_more) <= capacity - quotas.sum()))


def needing_old_rows(params: Params, lesson: Lesson) -> tuple[()]:
    """The `init` of a strategy that keeps no rows, since it reads them from the tasks."""
    if absent := lesson.tasks.absent:
        raise InputError(
            f"replay, joint and agem read the rows of task {listed(absent)}, which are not listed; "
            "list the old data too, or train from the start under reservoir or derpp"
        )
    return ()


def rehearse(kept_rows: Callable[[jax.Array], jax.Array]) -> Strategy:
    """Adds the earlier tasks' losses. `kept_rows` maps their numbers of rows to those kept."""

    def old_rows(state: tuple[()], lesson: Lesson) -> Rehearsed:
        tasks = lesson.tasks
        earlier = tasks.num_tasks - 1
        if not earlier:
            return []
        old_tasks = lesson.other_tasks
        kept = kept_rows(jnp.where(lesson.earlier, tasks.train.counts, 0)[old_tasks])
        shape = (earlier, divide_up(lesson.batch_size, earlier))
        ranks = jax.random.randint(lesson.key, shape, 0, jnp.maximum(kept, 1)[:, None])
        positions = sample_positions(tasks.train, old_tasks[:, None], ranks, kept[:, None])

        # Each task gets a small batch, since a context per row would cost a gate per row.
        batches = jax.vmap(lambda *where: tasks.batch(tasks.train, *where))(old_tasks, positions)

        def loss(logits: jax.Array) -> jax.Array:
            losses = jax.vmap(functools.partial(mean_loss, lesson))(batches, logits)
            return jnp.where(kept > 0, losses, 0).sum()

        return [(batches._replace(task=old_tasks[:, None]), loss)]

    return Strategy(needing_old_rows, penalty=Rehearsal(old_rows))


def replay(capacity: int | None) -> Strategy:
    """Adds the earlier tasks' losses, on a buffer in which each of them has an equal part.

    It is a form of the experience replay in Chaudhry et al., "On Tiny Episodic Memories in
    Continual Learning" (2019, arXiv 1902.10486).

    Args:
        capacity: the rows in the buffer. With None every old row is kept, as in `joint`.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.adam(1e-3), replay(capacity=1000))
    """
    if capacity is None:
        return joint()
    return rehearse(lambda counts: equal_quotas(counts, capacity))


def joint() -> Strategy:
    """Trains each task together with all rows of the earlier ones, as an upper bound.

    Li and Hoiem, "Learning without Forgetting" (ECCV 2016), compare with such joint training.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.adam(1e-3), joint())
    """
    return rehearse(lambda counts: counts)
