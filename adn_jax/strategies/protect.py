"""Gives each task a few neurons of an ADN for good, and silences the others in its context."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.models.adn import per_layer
from adn_jax.strategies.base import Lesson, Params, Strategy
from adn_jax.strategies.steering import SATURATED, Steering, used_entries

# A task that has not generalised by this share of its epochs is shrunk all the same.
LAST_CALL = 0.5


class Protection(NamedTuple):
    """Lists are by hidden layer, of one flag per neuron."""

    taken: list[jax.Array]  # By an earlier task: weights in and out are frozen.
    steered: list[jax.Array]  # In this task: the dendrites are held where they were set.
    shortfall: jax.Array  # By how many neurons the tightest layer missed this task's quota.
    shrunk: jax.Array
    bounds: Params  # Of the initial weights.


def _depth(params: Params) -> int:
    return sum(module.startswith("dendrites_") for module in params)


def _steering(params: Params, lesson: Lesson, layer: int) -> tuple[Steering, jax.Array]:
    module = f"dendrites_{layer}"
    contexts = jnp.asarray(lesson.tasks.contexts)
    segments = params[module]["segments"]
    live = lesson.masks.get(module, {}).get("segments")
    return Steering.of(contexts, lesson.task, segments.shape, live), segments


def _with_segments(params: Params, layer: int, segments: jax.Array) -> Params:
    return {**params, f"dendrites_{layer}": {"segments": segments}}


def _free_weights(state: Protection, lesson: Lesson) -> Params:
    """The feed-forward weights on which no earlier task depends."""
    free = {
        f"linear_{layer}": {"kernel": ~taken, "bias": ~taken}
        for layer, taken in enumerate(state.taken)
    }
    return free | {"head": {"kernel": ~state.taken[-1][:, None], "bias": lesson.task == 0}}


def _redrawn(state: Protection, params: Params, lesson: Lesson) -> Params:
    """Neurons that were left over start afresh: decay may have worn them down to nothing."""
    params, key = dict(params), lesson.key
    for module, arrays in _free_weights(state, lesson).items():
        params[module] = dict(params[module])
        for name, free in arrays.items():
            old = params[module][name]
            key, draw = jax.random.split(key)
            new = state.bounds[module][name] * jax.random.uniform(draw, old.shape, old.dtype, -1, 1)
            redraw = free & lesson.masks.get(module, {}).get(name, True) & (lesson.task > 0)
            params[module][name] = jnp.where(redraw, new, old)
    return params


def protect(kappa: float | Sequence[float], neurons: int | None = None) -> Strategy:
    """Once a task generalises, it keeps its `neurons` most frequent winners in each layer.

    By default that is twice the winners of one example, or an equal share of the layer if less.
    It silences neurons through the absolute-max rule, so the ADN must have that gating.
    """

    def quota(params: Params, layer: int, lesson: Lesson) -> int:
        width = params[f"linear_{layer}"]["bias"].size
        winners = round(per_layer(kappa, _depth(params))[layer] * width)
        share = max(width // lesson.tasks.num_tasks, 1)
        return min(neurons or min(2 * winners, share), width)

    def init(params: Params, lesson: Lesson) -> Protection:
        if not _depth(params) or lesson.tasks.contexts is None:
            raise InputError(
                "protect needs an ADN with dendrites that train; "
                "choose such variants, as with --variant u_u"
            )
        widths = [params[f"linear_{layer}"]["bias"].size for layer in range(_depth(params))]
        none = [jnp.zeros(width, bool) for width in widths]
        bounds = jax.tree.map(lambda weights: jnp.abs(weights).max(), params)
        return Protection(none, none, jnp.zeros((), jnp.int32), jnp.zeros((), bool), bounds)

    def start_task(state: Protection, params: Params, lesson: Lesson) -> tuple[Protection, Params]:
        params = _redrawn(state, params, lesson)
        steered = []
        shortfall = jnp.zeros((), jnp.int32)
        for layer, taken in enumerate(state.taken):
            steering, segments = _steering(params, lesson, layer)
            segments = steering.silence(segments, taken)
            segments = steering.wake(segments, ~taken & (lesson.task > 0))
            params = _with_segments(params, layer, segments)
            steered.append((jnp.abs(steering.strongest(segments)) >= SATURATED) & (lesson.task > 0))
            available = jnp.sum(~taken & ~steering.silent(segments))
            shortfall = jnp.maximum(shortfall, quota(params, layer, lesson) - available)
        return Protection(state.taken, steered, shortfall, jnp.array(False), state.bounds), params

    def trainable(state: Protection, params: Params, lesson: Lesson) -> Params:
        used = used_entries(jnp.asarray(lesson.tasks.contexts), lesson.task)
        return _free_weights(state, lesson) | {
            f"dendrites_{layer}": {"segments": ~used[:, None, None] & ~steered}
            for layer, steered in enumerate(state.steered)
        }

    def shrink(state: Protection, params: Params, lesson: Lesson) -> tuple[Protection, Params]:
        steered = []
        for layer, rates in enumerate(lesson.win_rates(params)):
            rates = jnp.where(state.taken[layer], 0, rates)
            best = jax.lax.top_k(rates, quota(params, layer, lesson))[1]
            kept = jnp.zeros(len(rates), bool).at[best].set(True) & (rates > 0)
            steering, segments = _steering(params, lesson, layer)
            params = _with_segments(params, layer, steering.silence(segments, ~kept))
            steered.append(state.steered[layer] | ~kept)
        return state._replace(steered=steered, shrunk=jnp.array(True)), params

    def end_epoch(
        state: Protection, params: Params, lesson: Lesson, generalised: jax.Array, spent: jax.Array
    ) -> tuple[Protection, Params, jax.Array]:
        due = ~state.shrunk & (generalised | (spent >= LAST_CALL))
        state, params = jax.lax.cond(
            due,
            lambda state, params: shrink(state, params, lesson),
            lambda *same: same,
            state,
            params,
        )
        return state, params, due

    def end_task(state: Protection, params: Params, lesson: Lesson) -> tuple[Protection, Params]:
        # Not only the kept ones: a neuron that could not be silenced might win here one day.
        taken = []
        for layer, before in enumerate(state.taken):
            steering, segments = _steering(params, lesson, layer)
            taken.append(before | ~steering.silent(segments))
        return state._replace(taken=taken), params

    def report(state: Protection) -> dict[str, jax.Array]:
        return {
            "free_neurons": jnp.array([jnp.sum(~taken) for taken in state.taken]).min(),
            "short_of_neurons": state.shortfall,
        }

    return Strategy(
        init, start_task, trainable=trainable, end_epoch=end_epoch, end_task=end_task, report=report
    )
