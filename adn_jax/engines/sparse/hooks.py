"""Runs a strategy's hooks on the sparse engine's logits, and traces what else they read."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp

from adn_jax.models.interface import Params, by_path, with_arrays
from adn_jax.models.tracing import PlainLayer
from adn_jax.strategies import Lesson, Projection, Silencing
from adn_jax.strategies.base import Memory
from adn_jax.tasks import Batch
from adn_jax.training.lessons import step_lesson
from adn_jax.training.setup import Setup, Totals
from adn_jax.training.state import State

Arrays = dict[str, jax.Array]
Loss = Callable[[Memory, Params, Lesson], Any]


def _masks(setup: Setup, state: State, task: jax.Array) -> Arrays:
    gate = setup.strategy.gate
    if not isinstance(gate, Silencing):
        return {}
    return dict(gate.function(state.strategy_state, state.params, task))


def kept_units(setup: Setup, state: State, plain: PlainLayer, task: jax.Array) -> jax.Array | None:
    """Returns the mask of a layer's units that the strategy does not silence, if it has one."""
    return _masks(setup, state, task).get(plain.layer.kernel or "")


def _answered(
    loss: Loss, state: State, lesson: Lesson, answer: Callable[[Batch], jax.Array]
) -> jax.Array:
    """Calls a hook, and lets `answer` give the logits that it asks for.

    With other params, or inside a `vmap` or a loop of its own, it gets those of the dense engine.
    """
    trace, leaves = jax.extend.core.get_opaque_trace_state(), jax.tree.leaves(state.params)

    def is_ours(params: Params) -> bool:
        are_same = all(a is b for a, b in zip(jax.tree.leaves(params), leaves, strict=True))
        return are_same and jax.extend.core.get_opaque_trace_state() == trace

    def logits(params: Params, batch: Batch) -> jax.Array:
        return answer(batch) if is_ours(params) else lesson.logits(params, batch)

    own = lesson._replace(logits=logits, mixes_tasks=is_ours)
    return jnp.asarray(loss(state.strategy_state, state.params, own), jnp.float32)


@dataclasses.dataclass(frozen=True)
class StepHooks:
    """One step's hooks, with the batches whose logits they will ask for.

    Attributes:
        state: its params need be current only where the hooks read them.
        drawn: the batch before `replace_batch`.
        asked: the batches of the penalty, and those of a `Projection`'s loss.
    """

    setup: Setup
    state: State
    lesson: Lesson
    drawn: Batch
    asked: tuple[list[Batch], list[Batch]] = ([], [])

    @classmethod
    def of(
        cls, setup: Setup, state: State, drawn: Batch, key: jax.Array, blank: Any = 0.0
    ) -> "StepHooks":
        """Calls the hooks once on `blank` outputs, only to learn which rows they ask for."""
        lesson = step_lesson(setup, state, drawn, key)
        assert lesson.batch is not None
        outputs = jax.eval_shape(setup.forward, state, lesson.batch.x, state.task)
        blanks = jax.tree.map(lambda own: jnp.full(own.shape, blank), outputs[:2])
        hooks = cls(setup, state, lesson, drawn).with_outputs(*blanks)

        def asked_by(loss: Loss | None) -> list[Batch]:
            batches = []

            def note(batch: Batch) -> jax.Array:
                batches.append(batch)
                return jnp.full((len(batch.x), setup.tasks.outputs), blank)

            if loss:
                _answered(loss, state, hooks.lesson, note)
            return batches

        return dataclasses.replace(
            hooks, asked=(asked_by(hooks.penalty), asked_by(hooks.reference))
        )

    @property
    def batch(self) -> Batch:
        assert self.lesson.batch is not None
        return self.lesson.batch

    @property
    def penalty(self) -> Loss | None:
        return self.setup.strategy.penalty

    @property
    def reference(self) -> Loss | None:
        hook = self.setup.strategy.gradient
        return hook.function if isinstance(hook, Projection) else None

    def _bounds(self) -> tuple[int, int]:
        """Returns where the penalty's rows begin among all rows, and where the reference's do."""
        return len(self.batch.x), len(self.batch.x) + sum(len(own.x) for own in self.asked[0])

    def all_rows(self) -> tuple[jax.Array, jax.Array]:
        """Returns the batch's rows and then those asked for, with the task of all or of each."""
        batches = [self.batch, *self.asked[0], *self.asked[1]]
        if len(batches) == 1:
            return self.batch.x, jnp.asarray(self.batch.task)
        tasks = [jnp.broadcast_to(own.task, len(own.x)) for own in batches]
        return jnp.concatenate([own.x for own in batches]), jnp.concatenate(tasks)

    def row_kinds(self, rows: int) -> tuple[jax.Array, jax.Array]:
        """Gives the weight 1 to the batch's rows among all, and then to the reference's."""
        numbers, (penalty, reference) = jnp.arange(rows), self._bounds()
        return (numbers < penalty).astype(jnp.float32), (numbers >= reference).astype(jnp.float32)

    def with_outputs(self, logits: jax.Array, hidden: list[jax.Array]) -> "StepHooks":
        rows = len(self.batch.x)
        shown = {"batch_logits": logits[:rows], "batch_activations": [own[:rows] for own in hidden]}
        return dataclasses.replace(self, lesson=self.lesson._replace(**shown))

    def _value(self, loss: Loss | None, start: int, logits: jax.Array, params: Params) -> jax.Array:
        def next_rows(batch: Batch) -> jax.Array:
            nonlocal start
            start += len(batch.x)
            return logits[start - len(batch.x) : start]

        state = self.state.with_params(params)
        return _answered(loss, state, self.lesson, next_rows) if loss else jnp.zeros(())

    def losses(self, logits: jax.Array, params: Params) -> tuple[jax.Array, jax.Array, Totals]:
        """Returns the step's loss with its penalty, the reference loss, and the batch's totals."""
        penalty_start, reference_start = self._bounds()
        loss, totals = self.setup.batch_loss(logits[:penalty_start], self.batch)
        if self.setup.strategy.replace_batch:
            totals = totals.of_rows(self.drawn, self.batch)
        loss += self._value(self.penalty, penalty_start, logits, params)
        return loss, self._value(self.reference, reference_start, logits, params), totals

    def after(self, data_grads: Params, updates: Params, params: Params) -> tuple[Memory, Params]:
        """Calls the hooks that follow the update, which has given `params`."""
        strategy, memory = self.setup.strategy, self.state.strategy_state
        if strategy.after_step:
            memory = strategy.after_step(memory, data_grads, updates)
        return (
            strategy.end_step(memory, params, self.lesson)
            if strategy.end_step
            else (memory, params)
        )


def _inputs_behind(function: Callable[..., tuple[Any, ...]], *arguments: Arrays) -> list[set[str]]:
    """Returns, for each result of a function, the names of the arrays that it depends on."""
    closed, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    names = [name for arrays in arguments for name in sorted(arrays)]
    sources: dict[int, set[str]] = {
        id(variable): {name} for variable, name in zip(closed.jaxpr.invars, names, strict=True)
    }

    def behind(variables: Any) -> set[str]:
        return set().union(*(sources.get(id(variable), ()) for variable in variables))

    for equation in closed.jaxpr.eqns:
        sources |= dict.fromkeys(map(id, equation.outvars), behind(equation.invars))
    outputs = jax.tree.unflatten(jax.tree.structure(results), closed.jaxpr.outvars)
    return [behind(jax.tree.leaves(result)) for result in outputs]


class Reads(NamedTuple):
    """The params that a step's hooks read themselves, and what the sparse engine needs of them."""

    paths: frozenset[str]
    needs: dict[str, bool]


def reads(setup: Setup, state: State) -> Reads:
    """Traces the hooks of a step."""
    changes_params = False

    def step(arrays: Arrays, others: Arrays) -> tuple[Any, ...]:
        nonlocal changes_params
        params, blank = with_arrays(state.params, arrays), others["the outputs"]
        drawn = setup.protocol.batch(setup.tasks, state.task, jnp.arange(setup.batch_size))
        hooks = StepHooks.of(setup, state.with_params(params), drawn, jax.random.key(0), blank)
        logits = jnp.full((len(hooks.all_rows()[0]), setup.tasks.outputs), blank)
        loss, reference, _ = hooks.losses(logits, params)
        memory, after = hooks.after(params, params, params)
        changes_params = any(leaf is not arrays[path] for path, leaf in by_path(after).items())
        return hooks.asked, reference, (hooks.batch, loss, memory)

    arrays = by_path(state.params)
    asked, reference, others = _inputs_behind(step, arrays, {"the outputs": jnp.zeros(())})
    paths = frozenset(others & arrays.keys())
    needs = {
        "an end_step that leaves the params as they are": not changes_params,
        "hooks that choose their rows without the net": not asked,
        "a Projection whose loss reads only lesson.logits": not reference & arrays.keys(),
        "hooks that leave some params unread, or read them through lesson.logits outside any "
        "vmap or loop": paths != arrays.keys(),
    }
    return Reads(paths, needs)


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
