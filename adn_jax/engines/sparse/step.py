"""One training step of the sparse engine, with or without a strategy."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from adn_jax.engines.derivatives import without_derivative
from adn_jax.engines.sparse.adam import Lazy
from adn_jax.engines.sparse.cues import StepCues
from adn_jax.engines.sparse.holding import Held, Part
from adn_jax.engines.sparse.hooks import StepRows
from adn_jax.engines.sparse.network import Arrays, Plan
from adn_jax.engines.sparse.passes import Passes
from adn_jax.engines.sparse.portable import Sparse
from adn_jax.engines.sparse.tied import Tied
from adn_jax.engines.sparse.trunk import Trunk
from adn_jax.layers.k_winners import DutyCycles
from adn_jax.strategies import Projection
from adn_jax.strategies.base import Memory
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Totals

Squares = dict[Part, jax.Array]  # These are the squared norms of gradients.


class Carry(NamedTuple):
    """What the steps of an epoch change."""

    held: Held
    duty_cycles: list[DutyCycles | None]
    trunk: Trunk
    memory: Memory


class _Passed(NamedTuple):
    """What the backward pass needs of a layer's forward pass."""

    x: Sparse
    y: Sparse
    ungated: jax.Array
    gate: jax.Array
    # This maps the gradients of the offset and the gate to those of the responses.
    pull_back: Callable[[tuple[jax.Array, jax.Array]], tuple[Arrays]]

    def delta(self, back: jax.Array) -> Sparse:
        """Takes the gradient of the outputs back through the gate."""
        return self.y._replace(values=back * self.y.at_places(self.gate))


class _Product(NamedTuple):
    """The inputs of some weights and the gradient of their outputs, which give their own."""

    x: Sparse
    delta: Sparse


@dataclasses.dataclass(frozen=True)
class Step:
    """The step that `dense.train_step` defines. `count` is its number for Adam."""

    passes: Passes
    rows: StepRows
    cues: StepCues
    rates: Rates
    count: jax.Array  # pyright: ignore[reportIncompatibleMethodOverride]

    def taken(self, carry: Carry, key: jax.Array | None) -> tuple[Carry, Totals]:
        passes, rows, rates = self.passes, self.rows, self.rates
        features, through_trunk, trunk = carry.trunk.forward(
            passes.setup, rows.state, passes.plans, rows.x, rows.task, key
        )
        x, held, tape = passes.inputs(features, bool(trunk.weights)), carry.held, []
        for plan, duty_cycles in zip(passes.plans, carry.duty_cycles, strict=True):
            held, passed = self._forward(held, plan, x, duty_cycles)
            x, tape = passed.y, [*tape, passed]
        back, totals = jax.grad(rows.loss, has_aux=True)(x.values)
        back = without_derivative("sparse", back)  # A strength may be traced.

        held, backs, squares = self._backward(held, tape, back, bool(trunk.weights))
        trunk_grads = through_trunk(backs[0]) if trunk.weights else {}
        products = functools.partial(self._products, tape, backs[1:])
        gradients, factor = products(None), None
        if rows.references:
            gradients, squares = self._projected(held, products, squares), {}
        if rates.clip_norm is not None:
            of_trunk = sum(jnp.sum(grad**2) for grad in trunk_grads.values())
            factor = rates.clipping(self._squares(held, gradients, squares) + of_trunk)
            trunk_grads = {path: factor * grad for path, grad in trunk_grads.items()}
        held = self._learned(held, gradients, factor)
        if passes.setup.strategy.after_step:
            held = self._integrated(held, products(rows.is_data))

        memory = carry.memory
        if passes.setup.strategy.end_step:
            memory = rows.recorded(x.values, self._exposed(tape), back)
        duty_cycles = list(map(self._duty_cycles_after, carry.duty_cycles, tape))
        trunk = trunk.stepped(trunk_grads, rates, self.count)
        return Carry(held, duty_cycles, trunk, memory), totals

    @property
    def _waits(self) -> bool:
        """Whether all gradients must be measured before any enters the moments."""
        return self.rates.clip_norm is not None or bool(self.rows.references)

    def _steps_at_once(self, plan: Plan, matrix: Lazy, x: Sparse) -> bool:
        """Whether a layer's matrix takes ordinary steps, in the pass that finds its gradient."""
        is_free = matrix.pull is None and matrix.integral is None
        return self.passes.is_dense(plan, x) and is_free and not self._waits

    def _forward(
        self, held: Held, plan: Plan, x: Sparse, duty_cycles: DutyCycles | None
    ) -> tuple[Held, _Passed]:
        held, ops, responses = dict(held), self.passes.ops, {}
        for path in plan.cues:
            own = held[part := Part(path, on_cue=True)]
            if isinstance(own, Tied):
                responses[path] = own.response[None]
                continue
            cue = self.cues.table[path]
            held[part] = own = ops.begin_step(own, cue, self.rates, self.count)
            flat = ops.product(cue, own.weights.value)
            shape = (-1, plan.plain.layer.units) if path in plan.dendrites else (-1,)
            responses[path] = flat.reshape(len(flat), *shape)
        of_tasks = functools.partial(
            self.passes.offset_and_gate, plan, self.rows.state, self.cues.tasks
        )
        by_task, pull_back = jax.vjp(of_tasks, responses)
        offset, gate = map(self.cues.by_row, by_task)
        matrix = held[Part(plan.kernel)]
        assert isinstance(matrix, Lazy)
        if not self._steps_at_once(plan, matrix, x):
            held[Part(plan.kernel)] = matrix = ops.begin_step(matrix, x, self.rates, self.count)
        y, ungated = self.passes.outputs(plan, x, matrix.weights.value, offset, gate, duty_cycles)
        return held, _Passed(x, y, ungated, gate, pull_back)

    def _backward(
        self, held: Held, tape: list[_Passed], back: jax.Array, has_trunk: bool
    ) -> tuple[Held, list[jax.Array], Squares]:
        """Returns the gradients of the first layer's inputs and of each layer's outputs.

        Unless they must wait, the matrices' own gradients go straight into their moments.
        """
        held, ops, backs, squares = dict(held), self.passes.ops, [back], {}
        gains = None if self._waits else self.rates.gains
        for plan, passed in reversed(list(zip(self.passes.plans, tape, strict=True))):
            x, delta, matrix = passed.x, passed.delta(backs[0]), held[part := Part(plan.kernel)]
            assert isinstance(matrix, Lazy)
            if self._steps_at_once(plan, matrix, x):
                weights, before = ops.dense_step(
                    matrix.weights, x.values, delta.values, self.rates, self.count
                )
                held[part] = matrix._replace(weights=weights)
            else:
                wants_back = has_trunk or passed is not tape[0]
                held[part], found = ops.backward(matrix, x, delta, gains, wants_back)
                before, squares[part] = found
            backs = [before, *backs]
        return held, backs, squares

    def _products(
        self, tape: list[_Passed], backs: list[jax.Array], shares: jax.Array | None
    ) -> dict[Part, _Product]:
        """Returns the gradient of all weights, in which each row counts by its share."""
        products = {}
        for plan, passed, back in zip(self.passes.plans, tape, backs, strict=True):
            back = back if shares is None else back * shares[:, None]
            delta, units = passed.delta(back), passed.gate.shape[-1]
            products[Part(plan.kernel)] = _Product(passed.x, delta)
            of_gate = passed.y._replace(values=back * passed.ungated)
            by_task = self.cues.sums(delta, units), self.cues.sums(of_gate, units)
            for path, of_response in passed.pull_back(by_task)[0].items():
                delta = Sparse(of_response.reshape(len(of_response), -1))
                products[Part(path, on_cue=True)] = _Product(self.cues.table[path], delta)
        return products

    def _squares(self, held: Held, gradients: dict[Part, _Product], known: Squares) -> jax.Array:
        """Returns the squared norm of the whole gradient, of which some parts are `known`."""

        def measured(part: Part) -> jax.Array:
            own, (x, delta) = held[part], gradients[part]
            if isinstance(own, Tied):
                return own.squares(delta.values.reshape(own.drift.shape))
            return self.passes.ops.backward(own, x, delta, None, False)[1].squares

        return jnp.asarray(sum(known[part] if part in known else measured(part) for part in held))

    def _projected(
        self, held: Held, products: Callable[..., dict[Part, _Product]], known: Squares
    ) -> dict[Part, _Product]:
        """Applies a `Projection`. Three norms give the product of its two gradients."""
        is_reference = self.rows.is_reference
        unpulled: Held = {part: own._replace(pull=None) for part, own in held.items()}
        of_reference = self._squares(unpulled, products(is_reference), {})
        of_own = self._squares(held, products(~is_reference), {})
        of_both = self._squares(held, products(None), known)
        factor = Projection.factor((of_both - of_own - of_reference) / 2, of_reference)
        return products(jnp.where(is_reference, factor, 1))

    def _learned(
        self, held: Held, gradients: dict[Part, _Product], factor: jax.Array | None
    ) -> Held:
        """Gives Adam the gradients that it has not yet had, times a `factor` from clipping."""
        held, rates = dict(held), self.rates
        gains = rates.gains if factor is None else rates.gains * jnp.stack([factor, factor**2])
        for part, (x, delta) in gradients.items():
            if isinstance(own := held[part], Tied):
                gradient = delta.values.reshape(own.drift.shape) * (1 if factor is None else factor)
                held[part] = self.passes.ops.tied_step(own, gradient, rates, self.count)
            elif part.on_cue or self._waits:
                held[part], _ = self.passes.ops.backward(own, x, delta, gains, False)
        return held

    def _integrated(self, held: Held, of_data: dict[Part, _Product]) -> Held:
        return held | {
            part: self.passes.ops.integrated(own, *of_data[part], self.rates, self.count)
            for part, own in held.items()
            if isinstance(own, Lazy) and own.integral is not None
        }

    def _exposed(self, tape: list[_Passed]) -> list[jax.Array]:
        return [
            passed.y.dense(plan.plain.layer.units)
            for plan, passed in zip(self.passes.plans, tape, strict=True)
            if plan.plain.layer.activations is not None
        ]

    def _duty_cycles_after(self, before: DutyCycles | None, passed: _Passed) -> DutyCycles | None:
        if before is None:
            return None
        y, examples = passed.y, len(passed.y.values)
        fired = y._replace(values=(y.values > 0).astype(jnp.float32))
        after = before.after(fired.unit_sums(len(passed.gate)) / examples, examples)
        is_frozen = self.passes.setup.freezes_statistics(self.rows.state)
        return after if is_frozen is None else optax.tree.where(is_frozen, before, after)
