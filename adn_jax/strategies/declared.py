"""Hooks that declare what they do, so that the sparse engine can do the same in its own way.

Each is also an ordinary hook, and what it computes when it is called is its definition.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from adn_jax.models.interface import Params, by_path, with_arrays
from adn_jax.strategies.base import Lesson, Memory
from adn_jax.strategies.mixed_batches import mixed_logits
from adn_jax.tasks import Batch

Rehearsed = Sequence[tuple[Batch, Callable[[jax.Array], chex.Numeric]]]


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    """A `penalty` that is a loss on further rows, whose logits are computed as in testing.

    Args:
        function: `(state, lesson)` returns a list of pairs: a `Batch`, and a function from its
            logits to a loss. A batch has one task, or one for each row. With tasks `[group, 1]`
            its logits are `[group, row, output]`, and its rows may be the same for all groups.

    >>> from adn_jax import Strategy
    >>> def quiet_under_the_first_cues(state, lesson):
    ...     return [(lesson.batch._replace(task=0), lambda logits: jnp.mean(logits**2))]
    >>> strategy = Strategy(penalty=Rehearsal(quiet_under_the_first_cues))
    """

    function: Callable[[Memory, Lesson], Rehearsed]

    def __call__(self, state: Memory, params: Params, lesson: Lesson) -> jax.Array:
        # The sparse engine must know these rows before it has any outputs.
        pairs = self.function(state, lesson._replace(batch_logits=None, batch_activations=None))
        losses = [loss(mixed_logits(params, batch, lesson)) for batch, loss in pairs]
        return jnp.asarray(sum(losses), jnp.float32)


class Anchored(NamedTuple):
    """The state of a strategy with a `Quadratic`. Each tree has None for the params that are free.

    Attributes:
        anchor: the weights that the penalty pulls towards.
        importance: how strongly it pulls each one.
        path: the sums of `path_integral`, if the strategy has that hook.

    >>> weights = {"kernel": jnp.ones(3)}
    >>> state = Anchored(anchor=weights, importance=optax.tree.zeros_like(weights))
    """

    anchor: Params
    importance: Params
    path: Params | None = None

    def anchored(self, tree: Params) -> Params:
        """Leaves out of a tree like the params what the anchor lacks."""
        return jax.tree.map(lambda own, anchor: None if anchor is None else own, tree, self.anchor)


@dataclasses.dataclass(frozen=True)
class Quadratic:
    """A `penalty` on each weight's importance times its squared distance from the anchor.

    The strategy's state must be an `Anchored`.

    Args:
        strength: the factor on their sum.

    >>> float(Quadratic(0.5)(Anchored(jnp.zeros(2), jnp.ones(2)), jnp.array([1.0, 3]), None))
    5.0
    """

    strength: chex.Numeric

    def __call__(self, state: Anchored, params: Params, lesson: Lesson) -> jax.Array:
        drift = jax.tree.map(jnp.square, optax.tree.sub(state.anchored(params), state.anchor))
        return jnp.asarray(self.strength * optax.tree.sum(optax.tree.mul(state.importance, drift)))


def path_integral(state: Anchored, data_grads: Params, updates: Params) -> Anchored:
    """An `after_step` hook that adds up how far each weight's movement has lowered the data loss.

    Args:
        state: its `path` has the sums so far.
        data_grads: the gradient of the step's loss, without the penalty.
        updates: the step's change of the params.

    >>> zero = jnp.zeros(())
    >>> float(path_integral(Anchored(zero, zero, zero), zero + 2, zero - 0.5).path)
    1.0
    """
    rise = state.anchored(optax.tree.mul(data_grads, updates))
    return state._replace(path=optax.tree.sub(state.path, rise))


@dataclasses.dataclass(frozen=True)
class Recording:
    """An `end_step` hook that neither reads nor changes the params.

    Args:
        function: `(state, lesson)` returns the state. If the step has diverged, no row of
            `lesson.batch` is valid.

    >>> from adn_jax import Strategy
    >>> count = Recording(lambda rows, lesson: rows + lesson.batch.valid.sum())
    >>> strategy = Strategy(init=lambda params, lesson: 0, end_step=count)
    """

    function: Callable[[Memory, Lesson], Memory]

    def __call__(self, state: Memory, params: Params, lesson: Lesson) -> tuple[Memory, Params]:
        assert lesson.batch is not None
        # This also shows XLA that the step's reads of the state come first, without which it
        # would copy a whole buffer twice.
        is_sound = ~jnp.isnan(jnp.sum(min(jax.tree.leaves(params), key=jnp.size, default=0.0)))
        batch = lesson.batch._replace(valid=lesson.batch.valid & is_sound)
        return self.function(state, lesson._replace(batch=batch)), params


@dataclasses.dataclass(frozen=True)
class Replacement:
    """A `replace_batch` hook that does not read the params.

    Args:
        function: `(state, lesson)` returns the batch to train on.

    >>> from adn_jax import Strategy
    >>> negated = Replacement(lambda state, lesson: lesson.batch._replace(x=-lesson.batch.x))
    >>> strategy = Strategy(replace_batch=negated)
    """

    function: Callable[[Memory, Lesson], Batch]

    def __call__(self, state: Memory, params: Params, lesson: Lesson) -> Batch:
        return self.function(state, lesson)


@dataclasses.dataclass(frozen=True)
class Silencing:
    """A `gate` hook that zeroes some weights for each task.

    The sparse engine runs it where a layer's kernel and bias get the same mask `[unit]`, and the
    masks depend on no more of the params than their shapes.

    Args:
        function: `(state, params, task)` returns Boolean masks by the paths of some params, such
            as `"linear_0/kernel"`.

    >>> from adn_jax import Strategy
    >>> def every_other_unit(state, params, task):
    ...     units = jnp.arange(64) % 2 == task % 2
    ...     return {"linear_0/kernel": units, "linear_0/bias": units}
    >>> strategy = Strategy(gate=Silencing(every_other_unit))
    """

    function: Callable[[Memory, Params, jax.Array], Mapping[str, jax.Array]]

    def __call__(self, state: Memory, params: Params, task: jax.Array) -> Params:
        arrays, masks = by_path(params), self.function(state, params, task)
        return with_arrays(params, {path: arrays[path] * mask for path, mask in masks.items()})


@dataclasses.dataclass(frozen=True)
class Projection:
    """A `gradient` hook that removes the part of a gradient which would raise another loss.

    Args:
        function: `(state, params, lesson)` gives that loss. The sparse engine needs a `Rehearsal`.

    >>> from adn_jax import Strategy
    >>> def first_rows(state, lesson):
    ...     batch = lesson.tasks.batch(lesson.tasks.train, 0, jnp.arange(32))
    ...     return [(batch, lambda logits: lesson.loss.value(logits, batch.labels).mean())]
    >>> strategy = Strategy(gradient=Projection(Rehearsal(first_rows)))
    """

    function: Callable[[Memory, Params, Lesson], chex.Numeric]

    def __call__(self, state: Memory, params: Params, lesson: Lesson, grads: Params) -> Params:
        reference = jax.grad(self.function, argnums=1)(state, params, lesson)
        factor = self.factor(
            optax.tree.vdot(grads, reference), optax.tree.vdot(reference, reference)
        )
        return optax.tree.add_scale(grads, factor, reference)

    @staticmethod
    def factor(product: ArrayLike, squares: ArrayLike) -> jax.Array:
        """Says how much of the other loss's gradient to add, from its products with both."""
        return -jnp.minimum(product, 0) / jnp.where(jnp.greater(squares, 0), squares, 1)


_USAGES: dict[object, str] = {
    Rehearsal: "a Rehearsal is a penalty, whose function(state, lesson) returns a list of pairs, "
    "each a Batch and a function from its logits to one number",
    Quadratic: "a Quadratic(strength) is a penalty, and init must return "
    "Anchored(anchor, importance), both like the params",
    path_integral: "for path_integral, init must return Anchored(anchor, importance, path), "
    "all like the params",
    Recording: "a Recording is an end_step, whose function(state, lesson) returns the state",
    Replacement: "a Replacement is a replace_batch, whose function(state, lesson) returns a Batch",
    Silencing: "a Silencing is a gate, whose function(state, params, task) returns masks by the "
    "paths of params, such as linear_0/kernel",
    Projection: "a Projection is a gradient hook, which takes a Rehearsal or another penalty",
}


def usage_of(hook: object) -> str | None:
    """Says how a declared hook is used, for an error message. It is None for any other hook."""
    return next((text for kind, text in _USAGES.items() if kind in (hook, type(hook))), None)
