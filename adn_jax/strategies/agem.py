"""A-GEM: no step may point against the gradient of the earlier tasks' loss."""

import functools

import jax.numpy as jnp

from adn_jax.strategies.base import Lesson, Strategy
from adn_jax.strategies.declared import Projection, Rehearsal, Rehearsed
from adn_jax.strategies.mixed_batches import distinct_draws, mean_loss
from adn_jax.strategies.rehearsal import equal_quotas, needing_old_rows
from adn_jax.strategies.samples import sample_positions


def agem(capacity: int, rows: int | None = None) -> Strategy:
    """Averaged gradient episodic memory, which removes the part of a step that harms old rows.

    Chaudhry et al., "Efficient Lifelong Learning with A-GEM" (ICLR 2019, arXiv 1812.00420).

    Args:
        capacity: the rows in the buffer, of which every task of the sequence has an equal part.
        rows: how many old rows each step draws. The default is the batch size.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.sgd(0.1), agem(capacity=500))
    """

    def old_rows(state: tuple[()], lesson: Lesson) -> Rehearsed:
        tasks = lesson.tasks
        quotas = equal_quotas(jnp.asarray(tasks.train.counts), capacity) * lesson.earlier
        ends = jnp.cumsum(quotas)
        starts = ends - quotas
        count = rows or lesson.batch_size
        slots, valid = distinct_draws(lesson.key, count, ends[-1], capacity)
        slots = jnp.where(valid, slots, 0)
        task = jnp.where(valid, jnp.sum(slots[:, None] >= ends, axis=1), 0)
        positions = sample_positions(tasks.train, task, slots - starts[task], quotas[task])
        batch = tasks.batch(tasks.train, task, positions)._replace(valid=valid)
        return [(batch, functools.partial(mean_loss, lesson, batch))]

    return Strategy(needing_old_rows, gradient=Projection(Rehearsal(old_rows)))
