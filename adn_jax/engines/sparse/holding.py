"""The forms in which the engine holds a layer's weights during an epoch, and the way back."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.engines.derivatives import without_derivative
from adn_jax.engines.sparse import hooks
from adn_jax.engines.sparse.adam import Lazy, Pull, Skipped, Weights
from adn_jax.engines.sparse.network import Arrays, Plan
from adn_jax.engines.sparse.passes import Passes
from adn_jax.engines.sparse.tied import Tied
from adn_jax.models.interface import by_path
from adn_jax.training.state import State


class Part(NamedTuple):
    """The rows of an array that meet the layer's inputs, or those that meet a cue."""

    path: str
    on_cue: bool = False

    def rows(self, plan: Plan) -> slice:
        if self.path != plan.kernel:
            return slice(None)
        return slice(plan.inputs, None) if self.on_cue else slice(plan.inputs)

    def matrix(self, plan: Plan, array: jax.Array) -> jax.Array:
        """Cuts this part out of an array. The segments of dendrites lie side by side."""
        own = jnp.atleast_2d(array)[self.rows(plan)]
        return own.reshape(len(own), -1)


Held = dict[Part, Lazy | Tied]


def parts_of(plan: Plan) -> list[Part]:
    return [*(Part(path, on_cue=True) for path in plan.cues), Part(plan.kernel)]


def hold(passes: Passes, state: State, weights: Mapping[str, Weights]) -> Held:
    """Ties the weights on a cue where they move in step. All others become lazy matrices."""
    strategy = passes.setup.strategy
    pulls = without_derivative("sparse", hooks.quadratics(strategy, state))
    integrated = hooks.integrated_paths(strategy, state)

    def held(plan: Plan, part: Part) -> Lazy | Tied:
        path = part.path
        if part.on_cue and not (hooks.mixes_tasks(strategy) or path in {*pulls, *integrated}):
            return passes.ops.tie(weights[path], plan.cues[path])
        own = Weights(*(part.matrix(plan, array) for array in weights[path]))
        pull = Pull.of(*(part.matrix(plan, of) for of in pulls[path])) if path in pulls else None
        integral = jnp.zeros_like(own.value) if path in integrated else None
        own = own if part.on_cue else passes.ops.for_scattered_reads(own)
        return Lazy(own, Skipped.nothing(len(own.value)), pull, integral)

    return {part: held(plan, part) for plan in passes.plans for part in parts_of(plan)}


def released(passes: Passes, weights: Mapping[str, Weights], held: Held) -> dict[str, Weights]:
    """Returns ordinary weights and moments again, with all skipped updates applied."""
    weights = dict(weights)
    for plan in passes.plans:
        for part in parts_of(plan):
            own, whole = held[part], weights[part.path]
            if isinstance(own, Tied):
                weights[part.path] = passes.ops.untie(whole, plan.cues[part.path], own)
                continue
            shape = -1, *whole.value.shape[1:]
            new = Weights(*(array.reshape(shape) for array in passes.ops.settled(own)))
            is_all = new.value.shape == whole.value.shape
            weights[part.path] = new if is_all else whole.with_part(part.rows(plan), new)
    return weights


def integrals(state: State, held: Held) -> Arrays:
    """Returns the path integrals that have been kept, in the shapes of their params."""
    params, pieces = by_path(state.params), {}
    for part, own in sorted(held.items(), key=lambda item: item[0]):  # A cue's rows come last.
        if isinstance(own, Lazy) and own.integral is not None:
            pieces.setdefault(part.path, []).append(own.integral)
    return {path: jnp.concatenate(own).reshape(params[path].shape) for path, own in pieces.items()}
