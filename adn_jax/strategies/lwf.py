"""Learning without forgetting: on the new rows, the old tasks' outputs stay as they were."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from adn_jax.losses import HIDDEN_LOGIT, valid_mean
from adn_jax.strategies.base import Lesson, Params, Strategy
from adn_jax.strategies.declared import Rehearsal, Rehearsed
from adn_jax.strategies.mixed_batches import mixed_logits


class Teacher(NamedTuple):
    """The params at the end of the last task, and which classes the tasks so far had."""

    params: Params
    known: jax.Array


def _divergence(old: jax.Array, new: jax.Array, known: jax.Array | bool = True) -> jax.Array:
    """Computes the Kullback-Leibler divergence between softmaxes over the `known` classes."""
    old, new = (jax.nn.log_softmax(jnp.where(known, logits, HIDDEN_LOGIT)) for logits in (old, new))
    return jnp.sum(jnp.exp(old) * (old - new), axis=-1)


def _two_sided(logits: jax.Array) -> jax.Array:
    """Turns the logit of a bit into the logits of two classes."""
    return jnp.stack([logits, jnp.zeros_like(logits)], axis=-1)


def lwf(strength: chex.Numeric = 1.0, temperature: chex.Numeric = 2.0) -> Strategy:
    """Learning without forgetting, which distils the last task's model on the new task's rows.

    It adds the mean divergence from that model under each earlier task's cues and head. Classes
    that no earlier task had are left out. In regression it adds the squared change.

    Li and Hoiem, "Learning without Forgetting" (ECCV 2016, arXiv 1606.09282).

    Args:
        strength: the factor on the divergence.
        temperature: divides both models' logits.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.sgd(0.1), lwf(strength=1.0))
    """

    def init(params: Params, lesson: Lesson) -> Teacher:
        return Teacher(params, jnp.zeros(lesson.tasks.outputs, bool))

    def under_old_cues(teacher: Teacher, lesson: Lesson) -> Rehearsed:
        batch = lesson.batch
        assert batch is not None

        def change(old: jax.Array, new: jax.Array) -> jax.Array:
            if jnp.issubdtype(batch.labels.dtype, jnp.floating):
                return jnp.mean((new - old) ** 2, axis=-1)
            old, new = old / temperature, new / temperature
            if batch.labels.ndim == 1:
                return _divergence(old, new, teacher.known)
            return _divergence(_two_sided(old), _two_sided(new)).mean(axis=-1)

        old_tasks = lesson.other_tasks
        batches = batch._replace(task=old_tasks[:, None])
        taught = mixed_logits(teacher.params, batches, lesson)

        def loss(logits: jax.Array) -> jax.Array:
            changes = jax.vmap(lambda *both: valid_mean(change(*both), batch.valid))(taught, logits)
            return jnp.asarray(strength * valid_mean(changes, lesson.earlier[old_tasks]))

        return [(batches, loss)]

    def end_task(teacher: Teacher, params: Params, lesson: Lesson) -> tuple[Teacher, Params]:
        train, known = lesson.tasks.train, teacher.known
        labels = jnp.asarray(train.labels)[lesson.task]
        if labels.ndim == 1:
            known = known.at[labels].max(jnp.arange(train.capacity) < train.count(lesson.task))
        return Teacher(params, known), params

    return Strategy(init=init, penalty=Rehearsal(under_old_cues), end_task=end_task)
