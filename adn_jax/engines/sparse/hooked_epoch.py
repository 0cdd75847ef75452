"""The sparse engine's steps under a strategy that has hooks at each step.

The rows whose logits the hooks ask for join the step's batch, each with its own task's cues, so the
net makes one pass. A matrix that the hooks see only through those logits keeps its lazy updates.
The arrays that they read themselves, and the weights on cues, are *eager*: each step updates them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from adn_jax.engines.derivatives import without_derivative
from adn_jax.engines.sparse.adam import Skipped, Weights, caught_up
from adn_jax.engines.sparse.hooks import StepHooks, kept_units, reads
from adn_jax.engines.sparse.network import Plan
from adn_jax.engines.sparse.passes import Passes, offset_and_gate
from adn_jax.engines.sparse.portable import Sparse, plus_gradient
from adn_jax.layers.dendrites import segment_responses
from adn_jax.models.interface import Params, by_path, with_arrays
from adn_jax.strategies import Projection
from adn_jax.strategies.base import Memory
from adn_jax.tasks import Batch
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Totals
from adn_jax.training.state import State

Arrays = dict[str, jax.Array]
Gates = list[tuple[jax.Array, jax.Array]]  # Each layer has its offsets and gates `[row, unit]`.


class Carry(NamedTuple):
    """What the steps change. Weights are held by the paths of their arrays."""

    eager: dict[str, Weights]
    lazy: dict[str, Weights]
    skipped: dict[str, Skipped]
    idle: Skipped  # These are the updates of the rows that no task's cue meets.
    memory: Memory

    def matrix(self, plan: Plan) -> Weights:
        whole = self.lazy.get(plan.kernel) or self.eager[plan.kernel]
        return Weights(*(array[: plan.inputs] for array in whole))

    def where_free(self, grads: Arrays) -> Arrays:
        return {path: jnp.where(self.eager[path].free, grad, 0) for path, grad in grads.items()}

    def with_matrix(self, plan: Plan, matrix: Weights) -> "Carry":
        if plan.kernel in self.lazy:
            return self._replace(lazy=self.lazy | {plan.kernel: matrix})
        return self._replace(eager=self.eager | {plan.kernel: matrix})


class _Cues(NamedTuple):
    """Every task's constant input `[task, row]` to those `rows` of an array that any meets."""

    rows: jax.Array
    table: jax.Array

    @classmethod
    def of(cls, table: Any, active: int | None, first_row: int = 0) -> "_Cues":
        table = jnp.asarray(table)
        tasks, size = table.shape
        rows = jnp.argsort(~table.any(axis=0))[: tasks * (active or size)]
        return cls(first_row + rows, table[:, rows])


class _Passed(NamedTuple):
    x: Sparse
    y: Sparse
    ungated: jax.Array


class _Pulled(NamedTuple):
    """A layer's inputs, and each row's gradients of the layer's product and of its gates."""

    x: Sparse
    delta: Sparse
    gate: Sparse


def _weighted(pulled: list[_Pulled], weights: jax.Array) -> list[_Pulled]:
    def scaled(rows: Sparse) -> Sparse:
        return rows._replace(values=rows.values * weights[:, None])

    return [_Pulled(x, scaled(delta), scaled(gate)) for x, delta, gate in pulled]


def _of_cues(gates: Gates, through_gates: Callable[..., Any], pulled: list[_Pulled]) -> Arrays:
    """Returns that part of the eager arrays' gradients which comes through offsets and gates."""
    cotangents = []
    for (offset, _), (_, delta, gate) in zip(gates, pulled, strict=True):
        rows, units = offset.shape
        dense = delta.dense(units), gate.dense(units)
        cotangents.append(tuple(own.reshape(rows, -1, units).sum(axis=1) for own in dense))
    return through_gates(cotangents)[0]


@dataclasses.dataclass(frozen=True)
class HookedEpoch:
    """What stays the same during an epoch.

    Attributes:
        fixed: the weights at its start.
        read: the arrays that hooks read, which are eager as a whole.
        cues: the inputs of each array that meets a cue. Of one unread, only these are eager.
    """

    passes: Passes
    state: State
    fixed: dict[str, Weights]
    read: frozenset[str]
    cues: dict[str, _Cues]

    @classmethod
    def of(cls, passes: Passes, state: State, weights: dict[str, Weights]) -> "HookedEpoch":
        tasks, cues = passes.setup.tasks, {}
        for plan in passes.plans:
            for path in plan.cues:
                if path in plan.dendrites:
                    cues[path] = _Cues.of(tasks.contexts, tasks.active_context)
                elif path == plan.kernel:
                    cues[path] = _Cues.of(tasks.task_vectors, tasks.active_vector, plan.inputs or 0)
                else:
                    cues[path] = _Cues.of(jnp.ones((tasks.num_tasks, 1)), None)
        return cls(passes, state, weights, reads(passes.setup, state).paths, cues)

    def _eager_rows(self, path: str) -> Any:
        return slice(None) if path in self.read else self.cues[path].rows

    def start(self) -> Carry:
        paths = [path for path in by_path(self.state.params) if path in {*self.read, *self.cues}]
        eager = {p: Weights(*(own[self._eager_rows(p)] for own in self.fixed[p])) for p in paths}
        lazy = {
            plan.kernel: self.passes.ops.for_scattered_reads(
                Weights(*(own[: plan.inputs] for own in self.fixed[plan.kernel]))
            )
            for plan in self.passes.plans
            if plan.kernel not in self.read
        }
        skipped = {path: Skipped.nothing(len(matrix.value)) for path, matrix in lazy.items()}
        memory = self.state.strategy_state
        return Carry(eager, lazy, skipped, Skipped.nothing(1), memory)

    def end(self, carry: Carry) -> dict[str, Weights]:
        """Returns whole arrays again, with all skipped updates applied."""
        weights = dict(self.fixed)
        for path, part in carry.eager.items():
            idle = caught_up(weights[path], carry.idle.factors())
            weights[path] = (
                part if path in self.read else idle.with_part(self.cues[path].rows, part)
            )
        for path, matrix in carry.lazy.items():
            settled = self.passes.settled(matrix, carry.skipped[path])
            weights[path] = weights[path].with_part(slice(len(matrix.value)), settled)
        return weights

    def _like_params(self, values: Arrays) -> Params:
        """Returns a tree with `values` where the hooks look, and stale weights elsewhere."""
        old = by_path(self.state.params)
        own = {path: values[path].reshape(old[path].shape) for path in self.read}
        return with_arrays(self.state.params, own)

    def _gates(self, state: State, task: jax.Array, values: Arrays) -> Gates:
        """Computes gates once for each task, or for each row if those are fewer."""
        setup, task = self.passes.setup, task.reshape(-1)
        by_row = len(task) < setup.tasks.num_tasks
        numbers = task if by_row else jnp.arange(setup.tasks.num_tasks)

        def responses(path: str) -> jax.Array:
            rows, table = self.cues[path]
            is_part = path in values and path not in self.read
            weights = values[path] if is_part else values.get(path, self.fixed[path].value)[rows]
            return segment_responses(weights, table[numbers])

        gates = []
        for plan in self.passes.plans:
            kept = jax.vmap(functools.partial(kept_units, setup, state, plan.plain))(numbers)
            own = {path: responses(path) for path in plan.cues}
            offset, gate = offset_and_gate(plan._replace(kept=kept), own)
            gates.append((offset, gate) if by_row else (offset[task], gate[task]))
        return gates

    def _forward(
        self, carry: Carry, x: jax.Array, gates: Gates, rates: Rates
    ) -> tuple[Carry, list[_Passed]]:
        inputs, tape = self.passes.inputs(x), []
        for plan, (offset, gate) in zip(self.passes.plans, gates, strict=True):
            if (skipped := carry.skipped.get(plan.kernel)) is not None:
                matrix, skipped = self.passes.up_to_date(carry.matrix(plan), skipped, inputs, rates)
                carry = carry.with_matrix(plan, matrix)
                carry = carry._replace(skipped=carry.skipped | {plan.kernel: skipped})
            y, ungated = self.passes.outputs(plan, inputs, carry.matrix(plan).value, offset, gate)
            tape.append(_Passed(inputs, y, ungated))
            inputs = y
        return carry, tape

    def _backward(
        self, carry: Carry, tape: list[_Passed], gates: Gates, back: Any
    ) -> tuple[Carry, list[_Pulled]]:
        """Takes the gradient of the logits back through the layers, and changes no moment."""
        pulled = []
        layers = zip(self.passes.plans, tape, gates, strict=True)
        for plan, (x, y, ungated), (_, gate) in reversed(list(layers)):
            delta = y._replace(values=back * y.at_places(gate))
            pulled.append(_Pulled(x, delta, y._replace(values=back * ungated)))
            if plan is not self.passes.plans[0]:
                matrix, (back, _) = self.passes.ops.backward(
                    carry.matrix(plan), x, delta, jnp.zeros(2), True
                )
                carry = carry.with_matrix(plan, matrix)
        return carry, pulled[::-1]

    def _plus_matrices(self, carry: Carry, grads: Arrays, pulled: list[_Pulled]) -> Arrays:
        """Adds the gradients of the matrices that hooks read."""
        grads = dict(grads)
        for plan, (x, delta, _) in zip(self.passes.plans, pulled, strict=True):
            if plan.kernel in self.read:
                inputs = len(carry.matrix(plan).value)
                grads[plan.kernel] = plus_gradient(grads[plan.kernel], x, delta, inputs)
        return grads

    def _into_moments(
        self, carry: Carry, pulled: list[_Pulled], gains: jax.Array | None = None
    ) -> tuple[Carry, jax.Array]:
        """Returns the squared norm of the lazy matrices' gradient, and adds it with any `gains`."""
        total, gains = jnp.zeros(()), jnp.zeros(2) if gains is None else gains
        for plan, (x, delta, _) in zip(self.passes.plans, pulled, strict=True):
            if plan.kernel in carry.lazy:
                matrix, found = self.passes.ops.backward(carry.matrix(plan), x, delta, gains, False)
                carry, total = carry.with_matrix(plan, matrix), total + found.squares
        return carry, total

    def _projection_factor(
        self,
        carry: Carry,
        pulled: list[_Pulled],
        is_reference: jax.Array,
        grads: Arrays,
        reference: Arrays,
    ) -> tuple[Carry, jax.Array]:
        """Finds the factor of a `Projection`. Three norms give a product's lazy part."""
        carry, of_own = self._into_moments(carry, _weighted(pulled, 1 - is_reference))
        carry, of_reference = self._into_moments(carry, _weighted(pulled, is_reference))
        carry, of_both = self._into_moments(carry, pulled)
        product = (of_both - of_own - of_reference) / 2 + optax.tree.vdot(grads, reference)
        squares = of_reference + optax.tree.vdot(reference, reference)
        return carry, Projection.factor(product, squares)

    def step(
        self, carry: Carry, drawn: Batch, key: jax.Array, rates: Rates, count: jax.Array
    ) -> tuple[Carry, Totals]:
        """Takes the step that `dense.train_step` defines."""
        setup, values = self.passes.setup, {path: own.value for path, own in carry.eager.items()}
        state = self.state.with_params(self._like_params(values))
        hooks = StepHooks.of(setup, state.replace(strategy_state=carry.memory), drawn, key)
        x, task = hooks.all_rows()
        gates, through_gates = jax.vjp(functools.partial(self._gates, hooks.state, task), values)
        carry, tape = self._forward(carry, x, gates, rates)
        shown = [
            passed.y.dense(plan.plain.layer.units)
            for plan, passed in zip(self.passes.plans, tape, strict=True)
            if plan.plain.layer.activations is not None
        ]
        hooks = hooks.with_outputs(setup.tasks.own_head(tape[-1].y.values, task), shown)

        def loss(logits: jax.Array, read: Arrays) -> tuple[jax.Array, Totals]:
            # The two losses have rows of their own, so one gradient holds both.
            logits = setup.tasks.own_head(logits, task)
            own, reference, totals = hooks.losses(logits, self._like_params(read))
            return own + reference, totals

        read = {path: values[path] for path in self.read}
        (back, direct), totals = jax.grad(loss, (0, 1), has_aux=True)(tape[-1].y.values, read)
        back, direct = without_derivative("sparse", (back, direct))  # A strength may be traced.
        carry, pulled = self._backward(carry, tape, gates, back)
        is_data, is_reference = hooks.row_kinds(len(x))

        def of_rows(weights: jax.Array | None, of_penalty: Arrays) -> Arrays:
            own = pulled if weights is None else _weighted(pulled, weights)
            grads = _of_cues(gates, through_gates, own)
            grads |= {path: grads[path] + grad for path, grad in of_penalty.items()}
            return self._plus_matrices(carry, grads, own)

        # Where both are of all rows, XLA computes what they have in common once.
        grads = of_rows(1 - is_reference if hooks.reference else None, direct)
        data_grads = carry.where_free(of_rows(is_data if any(hooks.asked) else None, {}))
        if hooks.reference:
            reference = carry.where_free(of_rows(is_reference, {}))
            carry, factor = self._projection_factor(carry, pulled, is_reference, grads, reference)
            grads = optax.tree.add_scale(grads, factor, reference)
            pulled = _weighted(pulled, jnp.where(is_reference, factor, 1))
        carry, updates = self._updated(carry, pulled, grads, rates, count)
        stepped = {path: own.value for path, own in carry.eager.items()}
        memory, _ = hooks.after(*map(self._like_params, (data_grads, updates, stepped)))
        return carry._replace(memory=memory), totals

    def _updated(
        self, carry: Carry, pulled: list[_Pulled], grads: Arrays, rates: Rates, count: jax.Array
    ) -> tuple[Carry, Arrays]:
        """Takes AdamW's step, and returns the changes of the eager arrays too."""
        gains = rates.gains
        if rates.clip_norm is not None:
            carry, squares = self._into_moments(carry, pulled)
            factor = rates.clipping(squares + optax.tree.vdot(grads, carry.where_free(grads)))
            gains *= jnp.stack([factor, factor**2])
        carry, _ = self._into_moments(carry, pulled, gains)
        eager, updates = {}, {}
        for path, old in carry.eager.items():
            eager[path], updates[path] = self.passes.ops.adam(old, grads[path], rates, count, gains)
        skipped = {path: own.after_step(rates, count) for path, own in carry.skipped.items()}
        idle = carry.idle.before_step(rates).after_step(rates, count)
        return carry._replace(eager=eager, skipped=skipped, idle=idle), updates
