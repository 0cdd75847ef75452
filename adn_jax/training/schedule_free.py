"""Lets a state hold the averaged weights of a schedule-free optimiser, which are those to test.

Such an optimiser keeps an iterate z, whose average is x, and takes its gradients at
y = b1 x + (1 - b1) z. Optax takes y for the params. Here they are x, and y exists only within a
step. For any other optimiser, these functions change nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import optax
from optax.contrib import ScheduleFreeState

from adn_jax.models.interface import Params


def _is_part(node: object) -> bool:
    return isinstance(node, ScheduleFreeState)


def _is_masked(node: object) -> bool:
    return isinstance(node, optax.MaskedNode)


def _parts(opt_state: optax.OptState) -> list[ScheduleFreeState]:
    return list(filter(_is_part, jax.tree.leaves(opt_state, is_leaf=_is_part)))


def _changed(function: Callable[..., jax.Array], tree: Any, z: Any, *others: Any) -> Any:
    """Maps over the weights that `z` has. Under `optax.partition` it has only some of them."""

    def of_leaf(own_z: Any, leaf: Any, *more: Any) -> Any:
        return leaf if _is_masked(own_z) else function(leaf, own_z, *more).astype(leaf.dtype)

    return jax.tree.map(of_leaf, z, tree, *others, is_leaf=_is_masked)


def training_params(opt_state: optax.OptState, params: Params, trainable: Params | None) -> Params:
    """Returns y. A weight that is not `trainable` keeps its value."""

    def between(b1: Any, x: jax.Array, z: jax.Array, is_free: Any = True) -> jax.Array:
        return x + is_free * (1 - b1) * (z - x)

    masks = () if trainable is None else (trainable,)
    for part in _parts(opt_state):
        params = _changed(functools.partial(between, part.b1), params, part.z, *masks)
    return params


def averaged_updates(before: optax.OptState, after: optax.OptState, updates: Any) -> Any:
    """Turns a step's updates of y into those of x."""

    def of_x(b1: Any, update: jax.Array, old_z: jax.Array, new_z: jax.Array) -> jax.Array:
        return (update - (1 - b1) * (new_z - old_z)) / b1

    for old, new in zip(_parts(before), _parts(after), strict=True):
        updates = _changed(functools.partial(of_x, old.b1), updates, old.z, new.z)
    return updates


def moved_along(opt_state: optax.OptState, before: Params, after: Params) -> optax.OptState:
    """Moves z as a hook has moved x, since the next steps would otherwise undo the change."""

    def move(part: Any) -> Any:
        if not _is_part(part):
            return part
        z = _changed(lambda z, _, old, new: z + (new - old), part.z, part.z, before, after)
        return part._replace(z=z)

    return jax.tree.map(move, opt_state, is_leaf=_is_part)
