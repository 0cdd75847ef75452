"""An epoch of the sparse engine's steps, and its predictions."""

import functools

import jax

from adn_jax.training.engines.derivatives import without_derivative
from adn_jax.training.engines.sparse import network
from adn_jax.training.engines.sparse.network import Layer
from adn_jax.training.engines.sparse.passes import Passes, offset_and_gate
from adn_jax.training.optimizers import Rates, adam_state
from adn_jax.training.setup import Engine, Predictor, Setup, Steps, Totals
from adn_jax.training.state import State


def _train_steps(rates: Rates, setup: Setup, state: State, steps: Steps) -> tuple[State, Totals]:
    passes = Passes.of(setup, state, state.task)
    count = adam_state(state.opt_state).count
    weights = network.with_moments(state, steps.trainable)

    def step(index: jax.Array, carry: tuple[list[Layer], Totals]) -> tuple[list[Layer], Totals]:
        layers, so_far = carry
        now = rates
        if (factor := setup.rate_factor(state, index / steps.count)) is not None:
            now = rates._replace(learning_rate=rates.learning_rate * factor)
        layers, totals = passes.step(layers, steps.batch(index), now, count + index + 1)
        return layers, so_far.plus(totals)

    layers = [network.pack(state, weights, plan) for plan in passes.plans]
    numbers = rates.learning_rate, rates.weight_decay, rates.clip_norm, setup.input_noise
    layers, *_ = without_derivative("sparse", (layers, numbers, setup.tasks.x))
    layers = [own._replace(matrix=passes.ops.for_scattered_reads(own.matrix)) for own in layers]
    layers, totals = jax.lax.fori_loop(0, steps.count, step, (layers, Totals.zero()))
    for plan, layer in zip(passes.plans, layers, strict=True):
        weights |= network.unpack(weights, plan, passes.settled(layer))
        state = network.with_duty_cycles(state, plan, layer.duty_cycles)
    return network.restore(state, weights, count + steps.count), totals


def _predictor(setup: Setup, state: State, task: jax.Array) -> Predictor:
    passes = Passes.of(setup, state, task)
    arrays = network.weight_arrays(state)
    layers = []
    for plan in passes.plans:
        responses = {path: cue.response(arrays[path]) for path, cue in plan.cues.items()}
        matrix = arrays[plan.kernel][: plan.inputs]
        layers.append((matrix, *offset_and_gate(plan, responses), network.duty_cycles(state, plan)))
    layers = without_derivative("sparse", layers)

    def predict(rows: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        x = passes.inputs(rows)
        outputs = []
        for plan, (matrix, *others) in zip(passes.plans, layers, strict=True):
            x, _ = passes.outputs(plan, x, matrix, *others)
            outputs.append(x.dense(matrix.shape[1]))
        *activations, logits = outputs
        return setup.tasks.own_head(logits, task), activations

    return predict


def sparse_engine(rates: Rates) -> Engine:
    """For an `ADN` or `MLP`, trained on one task at a time by a fresh AdamW with `rates`."""
    return Engine("sparse", functools.partial(_train_steps, rates), _predictor)
