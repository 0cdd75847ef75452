"""Calls a user's module from inside one of our models."""

from typing import Any

import flax.linen as nn
import flax.traverse_util
import jax

from adn_jax.errors import InputError
from adn_jax.models.from_linen import call_layer
from adn_jax.models.interface import Variables


def require_linen(argument: str, part: object) -> None:
    if not isinstance(part, nn.Module):
        raise InputError(
            f"`{argument}` must be an instance of a Linen module, such as nn.Dense(8), "
            f"not {part!r:.60}"
        )


def call_part(
    part: nn.Module, x: jax.Array, context: jax.Array | None, training: bool, frozen: bool
) -> jax.Array:
    """Calls a submodule. A frozen one runs as in testing, with its weights in `frozen`."""
    if not frozen:
        return call_layer(part, x, context, training)

    def call(part: nn.Module, x: jax.Array) -> jax.Array:
        return call_layer(part, x, context, training=False)

    def thaw(variables: Variables) -> Variables:
        return dict.fromkeys(("params", "frozen"), variables.get("frozen", {}))

    def freeze(variables: Variables) -> Variables:
        flat: dict[Any, Any] = {}
        for weights in variables.values():
            flat |= flax.traverse_util.flatten_dict(weights)
        return {"frozen": flax.traverse_util.unflatten_dict(flat)}

    collections = ["params", "frozen"]
    return nn.map_variables(call, collections, thaw, freeze, init=part.is_initializing())(part, x)
