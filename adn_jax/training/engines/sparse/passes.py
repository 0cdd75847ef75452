"""The forward and backward passes over the units that fire."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from adn_jax import kernels
from adn_jax.layers import num_winners
from adn_jax.layers.dendrites import gate_of
from adn_jax.layers.k_winners import DutyCycles
from adn_jax.models import ADN, MLP
from adn_jax.tasks import Batch
from adn_jax.training.engines.sparse import native, network, portable
from adn_jax.training.engines.sparse.network import Layer, Path, Plan
from adn_jax.training.engines.sparse.portable import Sparse
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Setup, Totals
from adn_jax.training.state import State

Responses = Mapping[Path, jax.Array]


def offset_and_gate(plan: Plan, responses: Responses) -> tuple[jax.Array, jax.Array]:
    offset = jnp.asarray(sum(responses[path] for path in plan.offsets))
    if not plan.dendrites:
        return offset, jnp.ones_like(offset)
    (path,) = plan.dendrites
    return offset, gate_of(responses[path], plan.gating)


class _Passed(NamedTuple):
    """What the backward pass needs of a layer's forward pass."""

    layer: Layer
    x: Sparse
    y: Sparse
    ungated: jax.Array
    gate: jax.Array
    # The gradients of the offset and the gate -> those of the responses
    pull_back: Callable[[tuple[jax.Array, jax.Array]], tuple[Responses]]


class _Pulled(NamedTuple):
    """A layer after the backward pass, with its gradients."""

    layer: Layer
    x: Sparse
    delta: Sparse  # Of the product.
    responses: Responses
    squares: jax.Array  # The squared norm over all the layer's weights.


@dataclasses.dataclass(frozen=True)
class Passes:
    """One task's passes through one run's network."""

    setup: Setup
    plans: list[Plan]
    ops: ModuleType  # `native` or `portable`

    @classmethod
    def of(cls, setup: Setup, state: State, task: jax.Array) -> "Passes":
        plans = network.plan_layers(cast(ADN | MLP, setup.model.source), state, setup.tasks, task)
        return cls(setup, plans, native if kernels.has_kernels("sparse") else portable)

    def inputs(self, x: jax.Array) -> Sparse:
        if not (active := self.setup.tasks.active_features):
            return Sparse(x)
        offset, gate = jnp.zeros_like(x[0]), jnp.ones_like(x[0])
        places = self.ops.winners(jnp.abs(x), offset, gate, active).places
        return Sparse(jnp.take_along_axis(x, places, axis=1), places)

    def outputs(
        self,
        plan: Plan,
        x: Sparse,
        matrix: jax.Array,
        offset: jax.Array,
        gate: jax.Array,
        duty_cycles: DutyCycles | None,
    ) -> tuple[Sparse, jax.Array]:
        """A layer's outputs, and their values before the gate."""
        if plan.activation != "kwta":
            ungated = self.ops.product(x, matrix) + offset
            y = ungated * gate
            return Sparse(jax.nn.relu(y) if plan.activation == "relu" else y), ungated
        rank = gate if duty_cycles is None else gate * duty_cycles.boosts(plan.boost)
        k = num_winners(plan.kappa, len(gate))
        ungated, places = self.ops.winners_of_product(x, matrix, offset, rank, k)
        return Sparse(ungated * gate[places], places), ungated

    def _forward(self, plan: Plan, layer: Layer, x: Sparse, rates: Rates) -> _Passed:
        skipped = layer.skipped.before_step(rates)
        rows = x.used(len(layer.matrix.value))
        matrix = self.ops.catch_up(layer.matrix, skipped.factors(), rows, x.values.size)
        responses = {path: tied.response for path, tied in layer.tied.items()}
        (offset, gate), pull_back = jax.vjp(functools.partial(offset_and_gate, plan), responses)
        duty_cycles = layer.duty_cycles
        y, ungated = self.outputs(plan, x, matrix.value, offset, gate, duty_cycles)
        if duty_cycles is not None:
            fired = y._replace(values=(y.values > 0).astype(jnp.float32))
            examples = len(y.values)
            duty_cycles = duty_cycles.after(fired.unit_sums(len(gate)) / examples, examples)
        layer = Layer(matrix, skipped.cleared(rows), layer.tied, duty_cycles)
        return _Passed(layer, x, y, ungated, gate, pull_back)

    def _backward(self, tape: list[_Passed], back: jax.Array, gains: jax.Array) -> list[_Pulled]:
        """From the gradient of the logits. The matrices' moments get theirs times `gains`."""
        pulled = []
        for passed in reversed(tape):
            layer, y, units = passed.layer, passed.y, len(passed.gate)
            delta = y._replace(values=back * y.at_places(passed.gate))
            gate_grad = y._replace(values=back * passed.ungated).unit_sums(units)
            (responses,) = passed.pull_back((delta.unit_sums(units), gate_grad))
            wants_back = passed is not tape[0]
            matrix, (back, squares) = self.ops.backward(
                layer.matrix, passed.x, delta, gains, wants_back
            )
            squares += sum(tied.squares(responses[path]) for path, tied in layer.tied.items())
            layer = layer._replace(matrix=matrix)
            pulled.append(_Pulled(layer, passed.x, delta, responses, squares))
        return pulled[::-1]

    def _clipped_backward(
        self, tape: list[_Passed], back: jax.Array, rates: Rates
    ) -> list[_Pulled]:
        """The norm is known only after a whole pass, so the moments wait for a second one."""
        assert rates.clip_norm is not None
        measured = self._backward(tape, back, jnp.zeros(2))
        norm = jnp.sqrt(sum(pulled.squares for pulled in measured))
        factor = jnp.where(norm < rates.clip_norm, 1, rates.clip_norm / norm)
        gains = rates.gains * jnp.stack([factor, factor**2])
        clipped = []
        for pulled in measured:
            matrix, _ = self.ops.backward(pulled.layer.matrix, pulled.x, pulled.delta, gains, False)
            responses = {path: factor * grad for path, grad in pulled.responses.items()}
            layer = pulled.layer._replace(matrix=matrix)
            clipped.append(pulled._replace(layer=layer, responses=responses))
        return clipped

    def step(
        self, layers: list[Layer], batch: Batch, rates: Rates, count: jax.Array
    ) -> tuple[list[Layer], Totals]:
        x = self.inputs(batch.x)
        tape = []
        for plan, layer in zip(self.plans, layers, strict=True):
            tape.append(self._forward(plan, layer, x, rates))
            x = tape[-1].y

        def loss(logits: jax.Array) -> tuple[jax.Array, Totals]:
            return self.setup.batch_loss(self.setup.tasks.own_head(logits, batch.task), batch)

        back, totals = jax.grad(loss, has_aux=True)(x.values)
        if rates.clip_norm is None:
            gradients = self._backward(tape, back, rates.gains)
        else:
            gradients = self._clipped_backward(tape, back, rates)
        return [_stepped(pulled, rates, count) for pulled in gradients], totals

    def settled(self, layer: Layer) -> Layer:
        """The layer with every row brought up to date."""
        rows = jnp.ones(len(layer.matrix.value), bool)
        matrix = self.ops.catch_up(layer.matrix, layer.skipped.factors(), rows, len(rows))
        return layer._replace(matrix=matrix, skipped=layer.skipped.cleared(rows))


def _stepped(pulled: _Pulled, rates: Rates, count: jax.Array) -> Layer:
    layer, grads = pulled.layer, pulled.responses
    tied = {path: tied.step(grads[path], rates, count) for path, tied in layer.tied.items()}
    return layer._replace(skipped=layer.skipped.after_step(rates, count), tied=tied)
