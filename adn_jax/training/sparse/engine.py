"""The forward and backward passes over the winners, and the epoch around them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp

from adn_jax.layers import num_winners, strongest_response
from adn_jax.models import ADN
from adn_jax.tasks import Batch
from adn_jax.training.learner import Engine, Epoch, Learner, Predictor, Trainee
from adn_jax.training.sparse import native, network, portable
from adn_jax.training.sparse.adam import Rates
from adn_jax.training.sparse.network import CueSizes, Layer, Path, Plan
from adn_jax.training.sparse.portable import Sparse


def _offset_and_gate(plan: Plan, responses: Mapping[Path, jax.Array]) -> tuple[Any, jax.Array]:
    offset = sum(responses[path] for path in plan.offsets)
    for path in plan.dendrites:
        return offset, jax.nn.sigmoid(strongest_response(responses[path]))
    return offset, jnp.ones_like(offset)


@dataclasses.dataclass(frozen=True)
class _Passes:
    """One task's passes through one run's network."""

    learner: Learner
    plans: list[Plan]
    ops: Any  # `native` or `portable`

    def inputs(self, x: jax.Array) -> Sparse:
        if not (active := self.learner.tasks.active_features):
            return Sparse(x)
        index = self.ops.winners(
            jnp.abs(x), jnp.zeros_like(x[0]), jnp.ones_like(x[0]), active
        ).places
        return Sparse(jnp.take_along_axis(x, index, axis=1), index)

    def hidden(
        self, x: Sparse, matrix: jax.Array, offset: jax.Array, gate: jax.Array
    ) -> tuple[Sparse, jax.Array]:
        """A layer's winners, and their values before the gate."""
        k = num_winners(cast(ADN, self.learner.model).kappa, len(gate))
        ungated, index = self.ops.winners(self.ops.product(x, matrix), offset, gate, k)
        return Sparse(ungated * gate[index], index), ungated

    def step(
        self, layers: list[Layer], batch: Batch, rates: Rates, count: jax.Array
    ) -> tuple[list[Layer], jax.Array]:
        x, tape = self.inputs(batch.x), []
        for plan, layer in zip(self.plans, layers, strict=True):
            owed, rows = layer.owed.before_step(rates), x.used(len(layer.matrix.value))
            matrix = self.ops.catch_up(layer.matrix, owed.factors(), rows, x.values.size)
            responses = {path: tied.response for path, tied in layer.tied.items()}
            (offset, gate), pull = jax.vjp(lambda r, p=plan: _offset_and_gate(p, r), responses)
            if plan is self.plans[-1]:
                y, ungated = Sparse(self.ops.product(x, matrix.value) + offset), None
            else:
                y, ungated = self.hidden(x, matrix.value, offset, gate)
            tape.append((Layer(matrix, owed.paid(rows), layer.tied), x, y, ungated, gate, pull))
            x = y

        def loss(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self.learner.score(self.learner.tasks.own_head(logits, batch.task), batch)

        back, totals = jax.grad(loss, has_aux=True)(x.values)
        stepped = []
        for layer, x, y, ungated, gate, pull in reversed(tape):
            zeros = jnp.zeros_like(gate)
            if ungated is None:
                delta, unit_grads = Sparse(back), (back.sum(axis=0), zeros)
            else:
                delta = Sparse(back * gate[y.places], y.places)
                unit_grads = tuple(
                    zeros.at[y.places].add(g) for g in (delta.values, back * ungated)
                )
            (grads,) = pull(unit_grads)
            matrix, back = self.ops.backward(layer.matrix, x, delta, rates)
            tied = {path: own.step(grads[path], rates, count) for path, own in layer.tied.items()}
            stepped.append(Layer(matrix, layer.owed.after_step(rates, count), tied))
        return stepped[::-1], totals

    def settled(self, layer: Layer) -> Layer:
        """The layer with every row brought up to date."""
        rows = jnp.ones(len(layer.matrix.value), bool)
        matrix = self.ops.catch_up(layer.matrix, layer.owed.factors(), rows, len(rows))
        return Layer(matrix, layer.owed.paid(rows), layer.tied)


def sparse_engine(rates: Rates, sizes: CueSizes, has_kernels: Callable[[], bool]) -> Engine:
    """For an `ADN` with κWTA, trained on one task at a time by a fresh AdamW with `rates`."""

    def passes(learner: Learner, trainee: Trainee, task: jax.Array) -> _Passes:
        plans = network.plan_layers(trainee, learner.tasks, task, sizes)
        return _Passes(learner, plans, native if has_kernels() else portable)

    def train_epoch(learner: Learner, trainee: Trainee, epoch: Epoch) -> tuple[Trainee, jax.Array]:
        own, count = passes(learner, trainee, epoch.lesson.task), network.steps_taken(trainee)
        weights = network.with_moments(trainee, epoch.trainable)

        def step(index: jax.Array, carry: tuple[list[Layer], jax.Array]) -> Any:
            layers, totals = own.step(carry[0], epoch.batch(index), rates, count + index + 1)
            return layers, carry[1] + totals

        layers = [network.pack(weights, plan) for plan in own.plans]
        layers, totals = jax.lax.fori_loop(0, epoch.steps, step, (layers, jnp.zeros(2)))
        for plan, layer in zip(own.plans, layers, strict=True):
            weights |= network.unpack(weights, plan, own.settled(layer))
        return network.restore(trainee, weights, count + epoch.steps), totals

    def predictor(learner: Learner, trainee: Trainee, task: jax.Array) -> Predictor:
        own, arrays, layers = passes(learner, trainee, task), network.weight_arrays(trainee), []
        for plan in own.plans:
            responses = {path: cue.response(arrays[path]) for path, cue in plan.cues.items()}
            layers.append((arrays[plan.kernel][: plan.inputs], *_offset_and_gate(plan, responses)))

        def predict(rows: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
            x, activations = own.inputs(rows), []
            for matrix, offset, gate in layers[:-1]:
                x, _ = own.hidden(x, matrix, offset, gate)
                activations.append(x.dense(len(gate)))
            logits = own.ops.product(x, layers[-1][0]) + layers[-1][1]
            return learner.tasks.own_head(logits, task), activations

        return predict

    return Engine(train_epoch, predictor)
