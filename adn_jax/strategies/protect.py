"""Gives each task a few neurons for good, and silences the others in its context.

An earlier task is safe because every neuron that trains later is silent in its context, and
because all else that the net has is frozen after the first task.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.layers import segment_responses, strongest_response
from adn_jax.layers.shares import count_of
from adn_jax.models.adn import per_layer
from adn_jax.models.interface import by_path, with_arrays
from adn_jax.models.tracing import TracedLayer
from adn_jax.strategies.base import Lesson, Params, Strategy
from adn_jax.strategies.steering import SATURATED, SILENT, Steering, used_entries

# A task that has not generalised by this share of its epochs is shrunk all the same.
LAST_CALL = 0.5


class Protection(NamedTuple):
    """The state of `protect`. Each list has one mask `[unit]` for each dendrite layer.

    Attributes:
        taken: the neurons of earlier tasks, whose weights in and out are frozen.
        steered: the neurons whose dendrites have been set in this task, and are held there.
        shortfall: by how many neurons the tightest layer missed this task's quota.
        shrunk: whether this task has been cut down to its quota.
        bounds: the largest magnitude in each array of initial weights.
    """

    taken: list[jax.Array]
    steered: list[jax.Array]
    shortfall: jax.Array
    shrunk: jax.Array
    bounds: Params


def _dendrite_layers(lesson: Lesson) -> list[TracedLayer]:
    return [layer for layer in lesson.layers() if layer.segments]


def _check_layers(layers: list[TracedLayer]) -> None:
    if not layers:
        raise InputError(
            "protect keeps tasks apart through dendrites, and this model has none; "
            "use an ADN with `segments` above 0, or a model with a DendriteLayer"
        )
    for layer in layers:
        reason = layer.doubt or layer.obstacle
        if layer.gating != "absolute_max":
            reason = f"has `gating={layer.gating}`, and only absolute_max lets one segment silence"
        if reason is None and layer.activations is None:
            reason = "must feed at most one κWTA, whose result passes through expose"
        if reason:
            raise InputError(f"protect cannot keep tasks apart in this net: {layer.name} {reason}")


def _steering(params: Params, lesson: Lesson, layer: TracedLayer) -> tuple[Steering, jax.Array]:
    assert layer.segments is not None
    contexts = jnp.asarray(lesson.tasks.contexts)
    segments = by_path(params)[layer.segments]
    live = by_path(lesson.masks).get(layer.segments)
    return Steering.of(contexts, lesson.task, segments.shape, live), segments


def _with_segments(params: Params, layer: TracedLayer, segments: jax.Array) -> Params:
    assert layer.segments is not None
    return with_arrays(params, {layer.segments: segments})


def _own_neurons(params: Params, lesson: Lesson, layer: TracedLayer) -> jax.Array:
    """Marks the neurons that are awake in this task's context, and in no other task's."""
    assert layer.segments is not None
    responses = segment_responses(
        by_path(params)[layer.segments], jnp.asarray(lesson.tasks.contexts)
    )
    is_awake = jax.vmap(strongest_response)(responses) >= -SILENT / 2
    return is_awake[lesson.task] & ~jnp.any(is_awake & lesson.earlier[:, None], axis=0)


def _free_weights(frozen: list[jax.Array], params: Params, lesson: Lesson) -> dict[str, jax.Array]:
    """Marks the weights into and out of the neurons that are not `frozen`."""
    layers = list(zip(_dendrite_layers(lesson), frozen, strict=True))
    free = {path: ~taken for layer, taken in layers for path in (layer.kernel, layer.bias) if path}
    arrays = by_path(params)
    for layer, taken in layers:
        for path in layer.readers:
            if path in arrays and path not in free and path not in layer.ungated:
                # A reader of flattened tokens has one row for each unit of each token.
                free[path] = jnp.tile(~taken, arrays[path].shape[-2] // layer.units)[:, None]
    return free


def _redrawn(state: Protection, params: Params, lesson: Lesson) -> Params:
    """Draws the free neurons' weights again, since decay may have worn them down to nothing."""
    arrays, bounds, masks = by_path(params), by_path(state.bounds), by_path(lesson.masks)
    key = lesson.key
    for path, free in _free_weights(state.taken, params, lesson).items():
        old = arrays[path]
        key, draw = jax.random.split(key)
        new = bounds[path] * jax.random.uniform(draw, old.shape, old.dtype, -1, 1)
        arrays[path] = jnp.where(free & masks.get(path, True) & (lesson.task > 0), new, old)
    return with_arrays(params, arrays)


def protect(
    kappa: float | Sequence[float] | None = None,
    neurons: int | None = None,
    *,
    candidates: int | None = None,
) -> Strategy:
    """Lets each task keep its most frequent winners, and freezes them, so that none is forgotten.

    It works on any net whose dendrite layers have absolute-max gating, and refuses one unless a
    silenced neuron is known not to matter. Whatever else the net has trains on the first task only,
    after which a model with batch statistics or boosting runs as in testing. No class is hidden,
    since a task's neurons must turn down the later classes before they are frozen.

    The method is this project's own. Its closest relative is CLNP (Golkar et al., arXiv
    1903.04476), which prunes neurons in the same way but does not use dendrites.

    Args:
        kappa: the share of winners, for all dendrite layers or for each. The default is the net's.
        neurons: how many neurons a task keeps in each layer. The default is twice the winners of
            one example, or an equal part of the layer for every task if that is less.
        candidates: how many of a layer's free neurons a task starts with, and picks its own from.
            The default is all. With few, a task costs what a small net does.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.ADN(1), optax.adam(1e-3), protect(neurons=40))
    """

    def quotas(lesson: Lesson) -> list[int]:
        layers = _dendrite_layers(lesson)
        winners = [layer.winners or layer.units for layer in layers]
        if kappa is not None:
            kappas = zip(per_layer(kappa, len(layers)), layers, strict=True)
            winners = [max(count_of(share, layer.units, "`kappa`"), 1) for share, layer in kappas]
        found = []
        for layer, count in zip(layers, winners, strict=True):
            equal_part = max(layer.units // lesson.tasks.num_tasks, 1)
            found.append(min(neurons or min(2 * count, equal_part), layer.units))
        return found

    def init(params: Params, lesson: Lesson) -> Protection:
        layers = _dendrite_layers(lesson)
        _check_layers(layers)
        if candidates and candidates < (quota := max(quotas(lesson))):
            raise InputError(
                f"protect keeps {quota} neurons a task, but has only {candidates} candidates; "
                "raise `protect_candidates`, or lower `protect_neurons`"
            )
        none = [jnp.zeros(layer.units, bool) for layer in layers]
        bounds = jax.tree.map(lambda weights: jnp.abs(weights).max(), params)
        return Protection(none, none, jnp.zeros((), jnp.int32), jnp.zeros((), bool), bounds)

    def start_new(state: Protection, params: Params, lesson: Lesson) -> tuple[Protection, Params]:
        params = _redrawn(state, params, lesson)
        steered = []
        shortfall = jnp.zeros((), jnp.int32)
        layers = zip(_dendrite_layers(lesson), state.taken, quotas(lesson), strict=True)
        for layer, taken, quota in layers:
            steering, segments = _steering(params, lesson, layer)
            segments = steering.silence(segments, taken)
            segments = steering.wake(segments, ~taken & (lesson.task > 0))
            waiting = jnp.zeros_like(taken)
            if candidates:
                waiting = jnp.cumsum(~taken & ~steering.silent(segments)) > candidates
                segments = steering.silence(segments, waiting)
            params = _with_segments(params, layer, segments)
            is_set = jnp.abs(steering.strongest(segments)) >= SATURATED
            steered.append(is_set & ((lesson.task > 0) | waiting))
            available = jnp.sum(~taken & ~steering.silent(segments))
            shortfall = jnp.maximum(shortfall, quota - available)
        return Protection(state.taken, steered, shortfall, jnp.array(False), state.bounds), params

    def start_task(state: Protection, params: Params, lesson: Lesson) -> tuple[Protection, Params]:
        if lesson.ended is None:
            return start_new(state, params, lesson)
        # A task that comes back has its neurons already.
        steered = [jnp.ones_like(taken) for taken in state.taken]
        back = Protection(state.taken, steered, 0 * state.shortfall, jnp.array(True), state.bounds)
        is_back = lesson.ended[lesson.task]
        return jax.lax.cond(
            is_back, lambda: (back, params), lambda: start_new(state, params, lesson)
        )

    def trainable(state: Protection, params: Params, lesson: Lesson) -> Params:
        layers, frozen, is_first = _dendrite_layers(lesson), state.taken, lesson.task == 0
        if lesson.ended is not None:
            is_back = lesson.ended[lesson.task]
            frozen = [
                jnp.where(is_back, ~(taken & _own_neurons(params, lesson, layer)), taken)
                for layer, taken in zip(layers, frozen, strict=True)
            ]
            is_first &= ~is_back
        used = used_entries(jnp.asarray(lesson.tasks.contexts), lesson.task)
        free = _free_weights(frozen, params, lesson)
        for layer, steered in zip(layers, state.steered, strict=True):
            assert layer.segments is not None
            free[layer.segments] = ~used[:, None, None] & ~steered
        return with_arrays(jax.tree.map(lambda _: is_first, params), free)

    def shrink(state: Protection, params: Params, lesson: Lesson) -> tuple[Protection, Params]:
        win_rates, steered = lesson.win_rates(params), []
        layers = zip(_dendrite_layers(lesson), quotas(lesson), strict=True)
        for index, (layer, quota) in enumerate(layers):
            assert layer.activations is not None
            rates = jnp.where(state.taken[index], 0, win_rates[layer.activations])
            best = jax.lax.top_k(rates, quota)[1]
            kept = jnp.zeros(len(rates), bool).at[best].set(True) & (rates > 0)
            steering, segments = _steering(params, lesson, layer)
            params = _with_segments(params, layer, steering.silence(segments, ~kept))
            steered.append(state.steered[index] | ~kept)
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
        # Every neuron that is awake is taken, since one that could not be silenced might yet win.
        taken = []
        for layer, before in zip(_dendrite_layers(lesson), state.taken, strict=True):
            steering, segments = _steering(params, lesson, layer)
            taken.append(before | ~steering.silent(segments))
        return state._replace(taken=taken), params

    def report(state: Protection) -> dict[str, jax.Array]:
        return {
            "free_neurons": jnp.array([jnp.sum(~taken) for taken in state.taken]).min(),
            "short_of_neurons": state.shortfall,
        }

    return Strategy(
        init,
        start_task,
        trainable=trainable,
        end_epoch=end_epoch,
        end_task=end_task,
        report=report,
        freeze_statistics=lambda state, task: (task > 0) | state.taken[0].any(),
        most_awake=lambda lesson: candidates or max(quotas(lesson)),
    )
