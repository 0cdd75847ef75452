"""Adapts a Linen module to a `Model`."""

import inspect
from collections.abc import Callable
from typing import Any, cast

import chex
import flax.linen as nn
import jax

from adn_jax.models.interface import Model, Output, Variables, call, flags

# A caller takes the bound module, x, the context and the training flag, and returns logits.
Caller = Callable[[Any, jax.Array, jax.Array | None, bool], jax.Array]


def _call_module(module: Any, x: jax.Array, context: jax.Array | None, training: bool) -> jax.Array:
    if type(module).__call__ is nn.Sequential.__call__:
        return _call_layers(module, x, context, training)
    return call(module.__call__, [x], context, flags(training))


def _call_layers(sequential: Any, x: Any, context: jax.Array | None, training: bool) -> Any:
    """Calls the layers in turn, since `nn.Sequential` gives arguments to its first layer only."""
    for layer in sequential.layers:
        if type(layer).__call__ is nn.Sequential.__call__:
            x = _call_layers(layer, x, context, training)
        elif isinstance(x, tuple):
            x = layer(*x)
        elif isinstance(x, dict):
            x = layer(**x)
        else:
            x = layer(x, **_asked_by(layer, context, training))
    return x


def _asked_by(layer: Any, context: jax.Array | None, training: bool) -> dict[str, object]:
    """Returns the flags and the context that a layer names or requires. Other options stay."""
    function = cast(Any, layer).__call__ if isinstance(layer, nn.Module) else layer
    offered = flags(training)
    asked: dict[str, object] = {}
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name not in offered:
            if name == "context" or parameter.default is parameter.empty:
                asked[name] = context
        elif getattr(layer, name, None) is None:  # Flax refuses a flag that is a field too.
            asked[name] = offered[name]
    return asked


def from_linen(module: nn.Module, caller: Caller = _call_module) -> Model:
    def init(key: chex.PRNGKey, x: jax.Array, context: jax.Array | None) -> Variables:
        return dict(module.init(key, x, context, False, method=caller))

    def apply(
        variables: Variables, x: jax.Array, context: jax.Array | None, key: chex.PRNGKey | None
    ) -> Output:
        training = key is not None
        rngs = {"noise": key, "dropout": jax.random.fold_in(key, 1)} if training else None
        mutable = [name for name in variables if name != "params"] + ["intermediates"]
        result = module.apply(
            variables, x, context, training, method=caller, rngs=rngs, mutable=mutable
        )
        logits, collections = cast(tuple[jax.Array, Variables], result)
        collections = dict(collections)
        hidden = collections.pop("intermediates", {}).get("hidden", ())
        changed = {name: new for name, new in collections.items() if _updates(new, variables[name])}
        return Output(logits, list(hidden), changed)

    return Model(init, apply, module)


def _updates(new: chex.ArrayTree, old: chex.ArrayTree) -> bool:
    """Tells whether a call changed a collection. One that grew holds only values from `sow`."""
    if jax.tree.structure(new) != jax.tree.structure(old):
        return False
    pairs = zip(jax.tree.leaves(new), jax.tree.leaves(old), strict=True)
    return any(after is not before for after, before in pairs)
