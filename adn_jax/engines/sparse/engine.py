"""An epoch of the sparse engine's steps, and its predictions."""

import functools

import jax
import jax.numpy as jnp

from adn_jax.engines.derivatives import without_derivative
from adn_jax.engines.kernels.draws import native_draws
from adn_jax.engines.sparse import awake, holding, hooks, network, trunk
from adn_jax.engines.sparse.adam import Skipped, Weights
from adn_jax.engines.sparse.awake import Narrowing
from adn_jax.engines.sparse.cues import StepCues
from adn_jax.engines.sparse.hooks import StepRows
from adn_jax.engines.sparse.network import Arrays, Plan
from adn_jax.engines.sparse.passes import Passes
from adn_jax.engines.sparse.step import Carry, Step
from adn_jax.engines.sparse.trunk import Trunk
from adn_jax.layers.k_winners import spread
from adn_jax.strategies.hooks import has_step_hooks
from adn_jax.training.lessons import lesson_of
from adn_jax.training.optimizers import Rates, adam_state
from adn_jax.training.setup import Engine, Predictor, Setup, Steps, Totals
from adn_jax.training.state import State, model_state


def _responses(plan: Plan, arrays: Arrays) -> Arrays:
    return {path: cue.response(arrays[path]) for path, cue in plan.cues.items()}


def _narrowing(
    passes: Passes, state: State, weights: dict[str, Weights] | None = None
) -> Narrowing | None:
    """Finds the units that are awake. With `weights`, so are those whose dendrites train."""
    setup, plans = passes.setup, passes.plans
    hook = setup.strategy.most_awake
    # It has been timed on CPUs only.
    if hook is None or setup.strategy.gate or jax.default_backend() != "cpu":
        return None
    widths = awake.rooms(plans, hook(lesson_of(setup, state)))
    if not any(widths):
        return None
    arrays, masks = network.weight_arrays(state, plans), []
    for plan in plans:
        _, gate = passes.offset_and_gate(plan, state, state.task, _responses(plan, arrays))
        is_awake = ~(gate < awake.SHUT)
        if weights is not None:
            for path, cue in plan.dendrites.items():
                free = weights[path].free[cue.rows]
                is_awake |= jnp.any(free & (cue.column(free) != 0), axis=(0, 1))
        masks.append(is_awake)
    return Narrowing.of(plans, widths, masks)


def _rates_at(rates: Rates, setup: Setup, state: State, steps: Steps, index: jax.Array) -> Rates:
    factor = setup.rate_factor(state, index / steps.count)
    return rates if factor is None else rates._replace(learning_rate=rates.learning_rate * factor)


def _trained(
    rates: Rates, passes: Passes, state: State, steps: Steps, weights: dict[str, Weights]
) -> tuple[State, dict[str, Weights], Totals]:
    """Trains `weights` for an epoch. The state that it returns has all else that has changed."""
    setup, plans = passes.setup, passes.plans
    count, cues = adam_state(state.opt_state).count, StepCues.of_epoch(passes, state.task)
    is_random = passes.has_trunk or has_step_hooks(setup.strategy)

    def step(index: jax.Array, carried: tuple[Carry, Totals]) -> tuple[Carry, Totals]:
        (carry, so_far), now = carried, _rates_at(rates, setup, state, steps, index)
        key = steps.key(index) if is_random else None
        remembering = state.replace(strategy_state=carry.memory)
        rows = StepRows.of(setup, remembering, steps.batch(index), key)
        own = Step(passes, rows, cues.of_rows(rows.task), now, count + index + 1)
        carry, totals = own.taken(carry, key)
        return carry, steps.tally(so_far, index, totals)

    numbers = rates.learning_rate, rates.weight_decay, rates.clip_norm, setup.input_noise
    weights, _, _ = without_derivative("sparse", (weights, numbers, setup.tasks.x))
    first = Carry(
        holding.hold(passes, state, weights),
        [network.duty_cycles(state.variables, plan) for plan in plans],
        Trunk(
            {path: weights[path] for path in network.trunk_paths(state, plans)},
            model_state(state.variables) if passes.has_trunk else {},
        ),
        state.strategy_state,
    )
    last, totals = jax.lax.fori_loop(0, steps.count, step, (first, steps.no_totals))
    variables = {**state.variables, **last.trunk.statistics}
    for plan, duty_cycles in zip(plans, last.duty_cycles, strict=True):
        variables = network.with_duty_cycles(variables, plan, duty_cycles)
    sums = holding.integrals(state, last.held)
    memory = hooks.with_integrals(setup.strategy, last.memory, state.params, sums)
    weights = holding.released(passes, weights | last.trunk.weights, last.held)
    return state.replace(variables=variables, strategy_state=memory), weights, totals


def _train_steps(rates: Rates, setup: Setup, state: State, steps: Steps) -> tuple[State, Totals]:
    passes = Passes.of(setup, state, state.task)
    count = adam_state(state.opt_state).count

    def weights_of(state: State) -> dict[str, Weights]:
        return network.with_moments(state, passes.plans, steps.trainable)

    def whole(state: State) -> tuple[State, Totals]:
        state, weights, totals = _trained(rates, passes, state, steps, weights_of(state))
        return network.restore(state, weights, count + steps.count), totals

    narrowing = _narrowing(passes, state, weights_of(state))
    if narrowing is None or has_step_hooks(setup.strategy):
        return whole(state)

    def idle_step(index: jax.Array, idle: Skipped) -> Skipped:
        now = _rates_at(rates, setup, state, steps, index)
        return idle.before_step(now).after_step(now, count + index + 1)

    def narrow(state: State) -> tuple[State, Totals]:
        weights = weights_of(state)
        state, trained, totals = _trained(rates, passes, state, steps, narrowing.weights(weights))
        idle = jax.lax.fori_loop(0, steps.count, idle_step, Skipped.nothing(1))
        weights = narrowing.widened(weights, trained, idle)
        return network.restore(state, weights, count + steps.count), totals

    return jax.lax.cond(narrowing.fits, narrow, whole, state)


def _predictor(setup: Setup, state: State, task: jax.Array) -> Predictor:
    passes = Passes.of(setup, state, task)
    plans = passes.plans

    def with_arrays(arrays: Arrays, units: list[jax.Array | None]) -> Predictor:
        layers = [
            (
                arrays[plan.kernel][: plan.inputs],
                *passes.offset_and_gate(plan, state, jnp.asarray(task), _responses(plan, arrays)),
                network.duty_cycles(state.variables, plan),
            )
            for plan in plans
        ]
        layers = without_derivative("sparse", layers)

        def predict(rows: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
            features, hidden, _ = trunk.run(setup, state, plans, rows, task)
            x = passes.inputs(features)
            for plan, (matrix, offset, gate, duty), kept in zip(plans, layers, units, strict=True):
                x, _ = passes.outputs(plan, x, matrix, offset, gate, duty)
                if plan.plain.layer.activations is not None:
                    hidden.append(_at_full_width(plan, x.dense(matrix.shape[1]), kept))
            return setup.tasks.own_head(x.values, task), hidden

        return predict

    arrays = network.weight_arrays(state, plans)
    whole = with_arrays(arrays, [None] * len(plans))
    if (narrowing := _narrowing(passes, state)) is None:
        return whole
    narrow = with_arrays(narrowing.arrays(arrays), narrowing.units)
    return functools.partial(jax.lax.cond, narrowing.fits, narrow, whole)


def _at_full_width(plan: Plan, values: jax.Array, kept: jax.Array | None) -> jax.Array:
    if kept is None:
        return values
    return spread(values, jnp.broadcast_to(kept, values.shape), plan.plain.layer.units)


def sparse_engine(rates: Rates) -> Engine:
    """Makes the engine for a net that a fresh AdamW with `rates` trains on each task in turn."""
    return Engine("sparse", functools.partial(_train_steps, rates), _predictor, native_draws)
