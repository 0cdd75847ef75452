"""An epoch of the sparse engine's steps, and its predictions."""

import functools

import jax

from adn_jax.training.engines.dense import steps_key
from adn_jax.training.engines.derivatives import without_derivative
from adn_jax.training.engines.sparse import network, trunk
from adn_jax.training.engines.sparse.network import Layer
from adn_jax.training.engines.sparse.passes import Passes, offset_and_gate
from adn_jax.training.engines.sparse.trunk import Trunk
from adn_jax.training.optimizers import Rates, adam_state
from adn_jax.training.setup import Engine, Predictor, Setup, Steps, Totals
from adn_jax.training.state import State, model_state

Carry = tuple[list[Layer], Trunk, Totals]


def _train_steps(rates: Rates, setup: Setup, state: State, steps: Steps) -> tuple[State, Totals]:
    passes = Passes.of(setup, state, state.task)
    plans = passes.plans
    count = adam_state(state.opt_state).count
    weights = network.with_moments(state, plans, steps.trainable)
    trunk_weights = {path: weights[path] for path in network.trunk_paths(state, plans)}
    first_trunk = Trunk(trunk_weights, model_state(state.variables) if passes.has_trunk else {})

    def step(index: jax.Array, carry: Carry) -> Carry:
        layers, own_trunk, so_far = carry
        now = rates
        if (factor := setup.rate_factor(state, index / steps.count)) is not None:
            now = rates._replace(learning_rate=rates.learning_rate * factor)
        batch = steps.batch(index)
        key = jax.random.fold_in(steps_key(state), index) if passes.has_trunk else None
        features, pull_back, own_trunk = own_trunk.forward(setup, state, plans, batch, key)
        layers, grads, totals = passes.step(
            layers, features, batch, now, count + index + 1, pull_back if trunk_weights else None
        )
        if trunk_weights:
            own_trunk = own_trunk.stepped(grads, now, count + index + 1)
        return layers, own_trunk, so_far.plus(totals)

    layers = [network.pack(state, weights, plan) for plan in plans]
    numbers = rates.learning_rate, rates.weight_decay, rates.clip_norm, setup.input_noise
    layers, *_ = without_derivative("sparse", (layers, numbers, setup.tasks.x, trunk_weights))
    layers = [own._replace(matrix=passes.ops.for_scattered_reads(own.matrix)) for own in layers]
    start = layers, first_trunk, Totals.zero()
    layers, last_trunk, totals = jax.lax.fori_loop(0, steps.count, step, start)
    variables = {**state.variables, **last_trunk.statistics}
    weights |= last_trunk.weights
    for plan, layer in zip(plans, layers, strict=True):
        weights |= network.unpack(weights, plan, passes.settled(layer))
        variables = network.with_duty_cycles(variables, plan, layer.duty_cycles)
    return network.restore(state.replace(variables=variables), weights, count + steps.count), totals


def _predictor(setup: Setup, state: State, task: jax.Array) -> Predictor:
    passes = Passes.of(setup, state, task)
    arrays = network.weight_arrays(state, passes.plans)
    layers = []
    for plan in passes.plans:
        responses = {path: cue.response(arrays[path]) for path, cue in plan.cues.items()}
        matrix = arrays[plan.kernel][: plan.inputs]
        duty_cycles = network.duty_cycles(state.variables, plan)
        layers.append((matrix, *offset_and_gate(plan, responses), duty_cycles))
    layers = without_derivative("sparse", layers)

    def predict(rows: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        features, hidden, _ = trunk.run(setup, state, passes.plans, rows, task)
        x = passes.inputs(features)
        for plan, (matrix, *others) in zip(passes.plans, layers, strict=True):
            x, _ = passes.outputs(plan, x, matrix, *others)
            if plan.plain.layer.activations is not None:
                hidden.append(x.dense(matrix.shape[1]))
        return setup.tasks.own_head(x.values, task), hidden

    return predict


def sparse_engine(rates: Rates) -> Engine:
    """Makes the engine for a net that a fresh AdamW with `rates` trains on each task in turn."""
    return Engine("sparse", functools.partial(_train_steps, rates), _predictor)
