"""The forward and backward passes over the units that fire."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.engines import kernels
from adn_jax.engines.sparse import native, network, portable
from adn_jax.engines.sparse.adam import Skipped, Weights
from adn_jax.engines.sparse.hooks import kept_units
from adn_jax.engines.sparse.network import Layer, Plan
from adn_jax.engines.sparse.portable import Sparse
from adn_jax.layers.dendrites import gate_of
from adn_jax.layers.k_winners import DutyCycles
from adn_jax.tasks import Batch
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Setup, Totals
from adn_jax.training.state import State

# Up to this batch size, a ReLU layer's time goes on passes over its weights, not on products.
SMALL_BATCH = 128
Responses = Mapping[str, jax.Array]
# This maps the gradient of a trunk's outputs to the gradients of its weights.
PullBack = Callable[[jax.Array], dict[str, jax.Array]]


def offset_and_gate(plan: Plan, responses: Responses) -> tuple[jax.Array, jax.Array]:
    offset = jnp.asarray(sum(responses[path] for path in plan.offsets))
    gate = jnp.ones_like(offset)
    for path in plan.dendrites:
        gate = gate_of(responses[path], plan.plain.layer.gating)
    return offset, gate if plan.kept is None else gate * plan.kept


class _Passed(NamedTuple):
    """What the backward pass needs of a layer's forward pass."""

    layer: Layer
    x: Sparse
    y: Sparse
    ungated: jax.Array
    gate: jax.Array
    # This maps the gradients of the offset and the gate to those of the responses.
    pull_back: Callable[[tuple[jax.Array, jax.Array]], tuple[Responses]]


class _Pulled(NamedTuple):
    """A layer after the backward pass, with its gradients."""

    layer: Layer
    x: Sparse
    delta: Sparse  # This is the gradient of the product.
    responses: Responses
    squares: jax.Array  # This is the squared norm of the gradient of all the layer's weights.


@dataclasses.dataclass(frozen=True)
class Passes:
    """One task's passes through one run's network."""

    setup: Setup
    plans: list[Plan]
    ops: ModuleType  # This is `native` or `portable`.
    has_frozen_statistics: jax.Array | None

    @classmethod
    def of(cls, setup: Setup, state: State, task: jax.Array) -> "Passes":
        plans = network.plan_layers(network.plain_tail(setup, state.variables), setup.tasks, task)
        plans = [plan._replace(kept=kept_units(setup, state, plan.plain, task)) for plan in plans]
        is_frozen = setup.freezes_statistics(state)
        return cls(setup, plans, native if kernels.has_kernels("sparse") else portable, is_frozen)

    @property
    def has_trunk(self) -> bool:
        return self.plans[0].plain.inputs is not None

    def is_dense(self, plan: Plan, x: Sparse) -> bool:
        """Whether a layer has no winners on either side, and so nearly all its rows are in use."""
        has_winners = plan.plain.activation == "kwta" or x.places is not None
        return not has_winners and self.setup.batch_size <= SMALL_BATCH

    def _steps_at_once(self, plan: Plan, x: Sparse, rates: Rates) -> bool:
        """Whether a layer's matrix takes ordinary steps. Clipping must see all gradients first."""
        return self.is_dense(plan, x) and rates.clip_norm is None

    def inputs(self, x: jax.Array, needs_gradient: bool = False) -> Sparse:
        """Returns the rows, or the trunk's outputs, as the first layer's inputs."""
        if needs_gradient:
            # With places for all entries, those that happen to be zero get a gradient too.
            return Sparse(x, jnp.broadcast_to(jnp.arange(x.shape[1]), x.shape))
        if self.has_trunk or not (active := self.setup.tasks.active_features):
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
        duty_cycles: DutyCycles | None = None,
    ) -> tuple[Sparse, jax.Array]:
        """Returns a layer's outputs, and their values before the gate."""
        if plan.plain.activation != "kwta":
            if self.is_dense(plan, x):
                ungated = self.ops.dense_product(x.values, matrix) + offset
            else:
                ungated = self.ops.product(x, matrix) + offset
            y = ungated * gate
            return Sparse(jax.nn.relu(y) if plan.plain.activation == "relu" else y), ungated
        rank = gate if duty_cycles is None else gate * duty_cycles.boosts(plan.plain.boost)
        k = plan.plain.layer.winners
        ungated = self.ops.winners_of_product(x, matrix, offset, rank, k)
        return ungated._replace(values=ungated.values * ungated.at_places(gate)), ungated.values

    def up_to_date(
        self, matrix: Weights, skipped: Skipped, x: Sparse, rates: Rates
    ) -> tuple[Weights, Skipped]:
        """Begins a step, and applies their skipped updates to the rows that `x` reads."""
        skipped, rows = skipped.before_step(rates), x.used(len(matrix.value))
        matrix = self.ops.catch_up(matrix, skipped.factors(), rows, x.values.size)
        return matrix, skipped.cleared(rows)

    def _forward(self, plan: Plan, layer: Layer, x: Sparse, rates: Rates) -> _Passed:
        matrix, skipped = layer.matrix, layer.skipped
        if not self._steps_at_once(plan, x, rates):
            matrix, skipped = self.up_to_date(matrix, skipped, x, rates)
        responses = {path: tied.response for path, tied in layer.tied.items()}
        (offset, gate), pull_back = jax.vjp(functools.partial(offset_and_gate, plan), responses)
        duty_cycles = layer.duty_cycles
        y, ungated = self.outputs(plan, x, matrix.value, offset, gate, duty_cycles)
        if duty_cycles is not None:
            fired = y._replace(values=(y.values > 0).astype(jnp.float32))
            examples = len(y.values)
            duty_cycles = duty_cycles.after(fired.unit_sums(len(gate)) / examples, examples)
            if self.has_frozen_statistics is not None:
                keep_old = functools.partial(jnp.where, self.has_frozen_statistics)
                duty_cycles = jax.tree.map(keep_old, layer.duty_cycles, duty_cycles)
        layer = Layer(matrix, skipped, layer.tied, duty_cycles)
        return _Passed(layer, x, y, ungated, gate, pull_back)

    def _backward(
        self,
        tape: list[_Passed],
        back: jax.Array,
        rates: Rates,
        count: jax.Array,
        pull_back: PullBack | None,
    ) -> tuple[list[_Pulled], dict[str, jax.Array]]:
        """Returns the layers and the trunk's gradients, given the gradient of the logits.

        The matrices' gradients go straight into their moments, unless they are yet to be clipped.
        """
        pulled, gains = [], rates.gains if rates.clip_norm is None else jnp.zeros(2)
        for plan, passed in reversed(list(zip(self.plans, tape, strict=True))):
            layer, y, units = passed.layer, passed.y, len(passed.gate)
            delta = y._replace(values=back * y.at_places(passed.gate))
            gate_grad = y._replace(values=back * passed.ungated).unit_sums(units)
            (responses,) = passed.pull_back((delta.unit_sums(units), gate_grad))
            of_cues = [tied.squares(responses[path]) for path, tied in layer.tied.items()]
            squares = jnp.asarray(sum(of_cues))
            if self._steps_at_once(plan, passed.x, rates):
                rows = passed.x.values, delta.values
                matrix, back = self.ops.dense_step(layer.matrix, *rows, rates, count)
                layer = layer._replace(matrix=matrix)
            else:
                wants_back = passed is not tape[0] or pull_back is not None
                matrix, (back, of_matrix) = self.ops.backward(
                    layer.matrix, passed.x, delta, gains, wants_back
                )
                skipped, squares = layer.skipped.after_step(rates, count), of_matrix + squares
                layer = layer._replace(matrix=matrix, skipped=skipped)
            pulled.append(_Pulled(layer, passed.x, delta, responses, squares))
        return pulled[::-1], pull_back(back) if pull_back else {}

    def _clipped(
        self, measured: list[_Pulled], trunk_grads: dict[str, jax.Array], rates: Rates
    ) -> tuple[list[_Pulled], dict[str, jax.Array]]:
        """Takes a second pass to update the moments, now that the gradient's norm is known."""
        squares = [pulled.squares for pulled in measured]
        factor = rates.clipping(sum(squares + [jnp.sum(grad**2) for grad in trunk_grads.values()]))
        gains = rates.gains * jnp.stack([factor, factor**2])
        clipped = []
        for pulled in measured:
            matrix, _ = self.ops.backward(pulled.layer.matrix, pulled.x, pulled.delta, gains, False)
            responses = {path: factor * grad for path, grad in pulled.responses.items()}
            layer = pulled.layer._replace(matrix=matrix)
            clipped.append(pulled._replace(layer=layer, responses=responses))
        return clipped, {path: factor * grad for path, grad in trunk_grads.items()}

    def step(
        self,
        layers: list[Layer],
        features: jax.Array,
        batch: Batch,
        rates: Rates,
        count: jax.Array,
        pull_back: PullBack | None,
    ) -> tuple[list[Layer], dict[str, jax.Array], Totals]:
        """Trains the layers on `features`, and returns them with the trunk's gradients."""
        x = self.inputs(features, needs_gradient=pull_back is not None)
        tape = []
        for plan, layer in zip(self.plans, layers, strict=True):
            tape.append(self._forward(plan, layer, x, rates))
            x = tape[-1].y

        def loss(logits: jax.Array) -> tuple[jax.Array, Totals]:
            return self.setup.batch_loss(self.setup.tasks.own_head(logits, batch.task), batch)

        back, totals = jax.grad(loss, has_aux=True)(x.values)
        gradients, trunk_grads = self._backward(tape, back, rates, count, pull_back)
        if rates.clip_norm is not None:
            gradients, trunk_grads = self._clipped(gradients, trunk_grads, rates)
        return [_stepped(pulled, rates, count) for pulled in gradients], trunk_grads, totals

    def settled(self, matrix: Weights, skipped: Skipped) -> Weights:
        """Returns a matrix with all its skipped updates applied."""
        rows = jnp.ones(len(matrix.value), bool)
        return self.ops.catch_up(matrix, skipped.factors(), rows, len(rows))


def _stepped(pulled: _Pulled, rates: Rates, count: jax.Array) -> Layer:
    layer, grads = pulled.layer, pulled.responses
    tied = {path: tied.step(grads[path], rates, count) for path, tied in layer.tied.items()}
    return layer._replace(tied=tied)
