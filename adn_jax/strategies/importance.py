"""Strategies that tie each weight to its old value, in proportion to its importance."""

import chex
import jax
import jax.numpy as jnp
import optax

from adn_jax.models.interface import with_arrays
from adn_jax.strategies.base import Lesson, Params, Strategy
from adn_jax.strategies.declared import Anchored, Quadratic, path_integral
from adn_jax.strategies.samples import sample_positions


def _without_dendrites(params: Params, lesson: Lesson) -> Params:
    """Leaves out the dendrites, which stay free as in Iyer et al., since they tell tasks apart."""
    return with_arrays(
        params, dict.fromkeys(own.segments for own in lesson.layers() if own.segments)
    )


def ewc(strength: chex.Numeric, rows: int = 256) -> Strategy:
    """Elastic weight consolidation, with one anchor and the sum of the tasks' empirical Fishers.

    Kirkpatrick et al., "Overcoming catastrophic forgetting in neural networks" (PNAS 2017).

    Args:
        strength: the penalty is half of this times the Fisher-weighted squared drift.
        rows: how many of a task's training rows estimate its Fisher.

    >>> import adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.adam(1e-3), ewc(strength=1000.0))
    """

    def init(params: Params, lesson: Lesson) -> Anchored:
        anchor = _without_dendrites(params, lesson)
        return Anchored(anchor, optax.tree.zeros_like(anchor))

    def end_task(state: Anchored, params: Params, lesson: Lesson) -> tuple[Anchored, Params]:
        tasks = lesson.tasks
        surprise = lesson.loss.negative_log_likelihood or lesson.loss.value
        count = jnp.minimum(rows, tasks.train.count(lesson.task))
        ranks = jnp.arange(min(rows, tasks.train.capacity))
        positions = sample_positions(tasks.train, lesson.task, ranks, count)

        # A vmap would hold one whole gradient per row.
        def add(rank: jax.Array, total: Params) -> Params:
            row = tasks.batch(tasks.train, lesson.task, jnp.reshape(positions[rank], 1))
            grads = jax.grad(lambda p: surprise(lesson.logits(p, row), row.labels)[0])(params)
            weight = row.valid[0] / count
            return jax.tree.map(lambda t, g: t + weight * g**2, total, state.anchored(grads))

        importance = jax.lax.fori_loop(0, len(ranks), add, state.importance)
        return Anchored(state.anchored(params), importance), params

    return Strategy(init=init, penalty=Quadratic(strength / 2), end_task=end_task)


def si(strength: chex.Numeric, damping: chex.Numeric = 0.1) -> Strategy:
    """Synaptic intelligence, in which a weight matters as much as its movement lowered the loss.

    Zenke, Poole and Ganguli, "Continual Learning Through Synaptic Intelligence" (ICML 2017).

    Args:
        strength: the factor on the importance-weighted squared drift.
        damping: is added to a weight's squared movement, by which its importance is divided.

    >>> import adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.adam(1e-3), si(strength=1.0))
    """

    def init(params: Params, lesson: Lesson) -> Anchored:
        anchor = _without_dendrites(params, lesson)
        return Anchored(anchor, optax.tree.zeros_like(anchor), optax.tree.zeros_like(anchor))

    def end_task(state: Anchored, params: Params, lesson: Lesson) -> tuple[Anchored, Params]:
        def grown(
            importance: jax.Array, path: jax.Array, new: jax.Array, old: jax.Array
        ) -> jax.Array:
            # A negative importance would reward drifting.
            return importance + jnp.maximum(path, 0) / ((new - old) ** 2 + damping)

        anchor = state.anchored(params)
        importance = jax.tree.map(grown, state.importance, state.path, anchor, state.anchor)
        return Anchored(anchor, importance, optax.tree.zeros_like(anchor)), params

    return Strategy(init, penalty=Quadratic(strength), after_step=path_integral, end_task=end_task)
