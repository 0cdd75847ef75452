"""What a strategy's declared hooks ask of the sparse engine."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from adn_jax.engines.fast import Needs
from adn_jax.engines.sparse.network import Arrays
from adn_jax.models.interface import Params, by_path, with_arrays
from adn_jax.models.tracing import PlainLayer
from adn_jax.strategies import Lesson, Strategy, declared
from adn_jax.strategies.base import Memory
from adn_jax.strategies.combination import Member, members_of
from adn_jax.strategies.declared import Projection, Quadratic, Rehearsal, Silencing
from adn_jax.strategies.hooks import HOOKS, has_step_hooks
from adn_jax.tasks import Batch
from adn_jax.training.lessons import step_lesson
from adn_jax.training.setup import Setup, Totals
from adn_jax.training.state import State


def _penalties(strategy: Strategy, kind: type) -> list[Member]:
    return [own for own in members_of(strategy.penalty) if isinstance(own.hook, kind)]


def needs(strategy: Strategy) -> Needs:
    """Says what the strategy must declare."""

    def hooks(name: str) -> list[object]:
        return [member.hook for member in members_of(getattr(strategy, name))]

    def are(name: str, kind: type | tuple[type, ...]) -> bool:
        return all(isinstance(hook, kind) for hook in hooks(name))

    def is_read_once(member: Member) -> bool:
        return isinstance(member.hook, Quadratic) or member.hook is declared.path_integral

    # The engine reads an anchored state before an epoch and writes it after, so no step may use it.
    in_steps = [name for name, hook in HOOKS.items() if hook.each_step or name == "gate"]
    members = [member for name in in_steps for member in members_of(getattr(strategy, name))]
    anchored = {member.place for member in members if is_read_once(member)}
    others = {member.place for member in members if not is_read_once(member)}
    projections = hooks("gradient")
    return {
        "a penalty that is a Rehearsal or a Quadratic": are("penalty", (Rehearsal, Quadratic)),
        "a replace_batch that is a Replacement": are("replace_batch", declared.Replacement),
        "an end_step that is a Recording": are("end_step", declared.Recording),
        "an after_step that is path_integral": all(
            hook is declared.path_integral for hook in hooks("after_step")
        ),
        "a gate that is one Silencing": len(hooks("gate")) <= 1 and are("gate", Silencing),
        "a gradient hook that is one Projection of a Rehearsal": len(projections) <= 1
        and all(
            isinstance(p, Projection) and isinstance(p.function, Rehearsal) for p in projections
        ),
        "a Quadratic or path_integral in a strategy of its own, joined to others by combine": not (
            anchored & others
        ),
        "a strategy without reset_optimizer": not strategy.reset_optimizer,
        "a strategy that does not both freeze weights and project gradients": not (
            strategy.trainable and strategy.gradient
        ),
    }


def mixes_tasks(strategy: Strategy) -> bool:
    """Tells whether a step may have rows of other tasks than the one in training."""
    return bool(_penalties(strategy, Rehearsal) or strategy.gradient or strategy.replace_batch)


def _masks(setup: Setup, state: State, task: jax.Array) -> Arrays:
    # The params are out of date during an epoch, so the hook gets only their shapes.
    shapes = jax.tree.map(lambda own: jax.ShapeDtypeStruct(own.shape, own.dtype), state.params)
    for member in members_of(setup.strategy.gate):
        return dict(member.hook.function(member.state(state.strategy_state), shapes, task))
    return {}


def kept_units(setup: Setup, state: State, plain: PlainLayer, task: jax.Array) -> jax.Array | None:
    """Returns the mask of a layer's units that the strategy does not silence, if it has one."""
    return _masks(setup, state, task).get(plain.layer.kernel or "")


def silences_whole_units(setup: Setup, state: State, tail: tuple[PlainLayer, ...]) -> bool:
    """Tells whether the strategy's gates do nothing to the engine's layers but silence units."""
    masks, hook = _masks(setup, state, state.task), setup.strategy.active_units
    exposed = hook(state.strategy_state, state.task) if hook else {}

    def is_by_unit(plain: PlainLayer) -> bool:
        layer = plain.layer
        kernel, bias, segments = (
            masks.get(path or "") for path in (layer.kernel, layer.bias, layer.segments)
        )
        is_one_mask = kernel is bias and (kernel is None or kernel.shape == (layer.units,))
        return is_one_mask and segments is None and layer.activations not in exposed

    return all(map(is_by_unit, tail))


def quadratics(strategy: Strategy, state: State) -> dict[str, tuple[jax.Array, jax.Array]]:
    """Returns the anchor and the stiffness of each param that a `Quadratic` pulls."""
    found, params = {}, by_path(state.params)
    for member in _penalties(strategy, Quadratic):
        own = member.state(state.strategy_state)
        importance = by_path(own.importance)
        for path, anchor in by_path(own.anchor).items():
            stiffness = 2 * member.hook.strength * importance[path]
            if path in found:  # Two pulls are one, towards the weighted mean of their anchors.
                other_anchor, other = found[path]
                stiffness += other
                anchor += (other_anchor - anchor) * jnp.where(stiffness != 0, other / stiffness, 0)
            shape = params[path].shape
            found[path] = jnp.broadcast_to(anchor, shape), jnp.broadcast_to(stiffness, shape)
    return found


def integrated_paths(strategy: Strategy, state: State) -> set[str]:
    """Lists the params of which `path_integral` keeps sums."""
    states = [member.state(state.strategy_state) for member in members_of(strategy.after_step)]
    return {path for own in states for path in by_path(own.anchor)}


def with_integrals(strategy: Strategy, memory: Memory, params: Params, sums: Arrays) -> Memory:
    """Gives `path_integral` an epoch's sums, as if they were one step's."""
    if strategy.after_step is None:
        return memory
    minus_one = jax.tree.map(lambda _: -1.0, params)
    return strategy.after_step(memory, with_arrays(params, sums), minus_one)


class _Rehearsed(NamedTuple):
    """A `Rehearsal`'s batch as flat rows, with the loss of their logits."""

    x: jax.Array
    task: jax.Array
    loss: Callable[[jax.Array], chex.Numeric]

    @classmethod
    def of(cls, batch: Batch, loss: Callable[[jax.Array], chex.Numeric]) -> "_Rehearsed":
        shape = jnp.broadcast_shapes(batch.x.shape[:-1], jnp.shape(batch.task))
        x = jnp.broadcast_to(batch.x, (*shape, batch.x.shape[-1]))
        return cls(
            x.reshape(-1, x.shape[-1]),
            jnp.broadcast_to(batch.task, shape).ravel(),
            lambda logits: loss(logits.reshape(*shape, logits.shape[-1])),
        )


@dataclasses.dataclass(frozen=True)
class StepRows:
    """The rows of one step, which pass through the net together.

    Attributes:
        drawn: the batch before `replace_batch`.
        batch: the batch to train on, whose rows come first.
        penalties: the rows that the penalty rehearses, which come next.
        references: those of a `Projection`'s loss, which come last.
    """

    setup: Setup
    state: State
    lesson: Lesson | None
    drawn: Batch
    batch: Batch
    penalties: tuple[_Rehearsed, ...] = ()
    references: tuple[_Rehearsed, ...] = ()

    @classmethod
    def of(cls, setup: Setup, state: State, drawn: Batch, key: jax.Array | None) -> "StepRows":
        strategy = setup.strategy
        if key is None or not has_step_hooks(strategy):
            return cls(setup, state, None, drawn, drawn)
        lesson = step_lesson(setup, state, drawn, key)
        assert lesson.batch is not None

        def rehearsed(members: list[Member]) -> tuple[_Rehearsed, ...]:
            return tuple(
                _Rehearsed.of(*pair)
                for member in members
                for pair in member.hook.function(member.state(state.strategy_state), lesson)
            )

        losses = [own._replace(hook=own.hook.function) for own in members_of(strategy.gradient)]
        asked = rehearsed(_penalties(strategy, Rehearsal)), rehearsed(losses)
        return cls(setup, state, lesson, drawn, lesson.batch, *asked)

    @property
    def _further(self) -> tuple[_Rehearsed, ...]:
        return *self.penalties, *self.references

    @property
    def x(self) -> jax.Array:
        return jnp.concatenate([own.x for own in (self.batch, *self._further)])

    @property
    def task(self) -> jax.Array:
        """The task of all rows, or of each."""
        if not self._further:
            return jnp.asarray(self.batch.task)
        first = jnp.broadcast_to(self.batch.task, len(self.batch.x))
        return jnp.concatenate([first, *(own.task for own in self._further)])

    @property
    def is_data(self) -> jax.Array | None:
        """Marks the batch's rows, if there are others."""
        return jnp.arange(len(self.x)) < len(self.batch.x) if self._further else None

    @property
    def is_reference(self) -> jax.Array:
        return jnp.arange(len(self.x)) >= sum(len(own.x) for own in (self.batch, *self.penalties))

    def loss(self, outputs: jax.Array) -> tuple[jax.Array, Totals]:
        """Adds up all losses. Each has rows of its own, so one gradient holds them all."""
        logits, start = self.setup.tasks.own_head(outputs, self.task), len(self.batch.x)
        loss, totals = self.setup.batch_loss(logits[:start], self.batch)
        if self.setup.strategy.replace_batch:
            totals = totals.of_rows(self.drawn, self.batch)
        for own in self._further:
            loss, start = loss + own.loss(logits[start : start + len(own.x)]), start + len(own.x)
        return loss, totals

    def recorded(self, outputs: jax.Array, hidden: list[jax.Array], gradient: jax.Array) -> Memory:
        """Calls `end_step`. Of the params it asks only if they diverged, as `gradient` shows."""
        assert self.lesson is not None and self.setup.strategy.end_step is not None
        logits, rows = self.setup.tasks.own_head(outputs, self.task), len(self.batch.x)
        lesson = self.lesson._replace(
            batch_logits=logits[:rows], batch_activations=[own[:rows] for own in hidden]
        )
        return self.setup.strategy.end_step(self.state.strategy_state, {"": gradient}, lesson)[0]
