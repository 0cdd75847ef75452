"""Adapts a Linen module to a `Model`."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any, cast

import chex
import flax.linen as nn
import flax.traverse_util
import jax

from adn_jax.layers.watching import EXPOSED, watching
from adn_jax.models.interface import (
    Model,
    Output,
    Variables,
    call,
    flags,
    own_collections,
    request_in,
)

# A caller takes the bound module, x, the context and the training flag, and returns logits.
Caller = Callable[[Any, jax.Array, jax.Array | None, bool], jax.Array]
_PASSES = itertools.count()


def _call_module(module: Any, x: jax.Array, context: jax.Array | None, training: bool) -> jax.Array:
    if type(module).__call__ is nn.Sequential.__call__:
        return call_layer(module, x, context, training)
    return call(module.__call__, [x], context, flags(training))


def call_layer(layer: Any, x: Any, context: jax.Array | None, training: bool) -> Any:
    """Calls a layer with the context and the training flag, if it asks for them."""
    if type(layer).__call__ is nn.Sequential.__call__:
        # Its own call would give the arguments to its first layer only.
        for member in layer.layers:
            x = call_layer(member, x, context, training)
        return x
    if isinstance(x, tuple):
        return layer(*x)
    if isinstance(x, dict):
        return layer(**x)
    return layer(x, **_asked_by(layer, context, training))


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
        own = own_collections(variables)
        # A name of its own makes `nn.jit` trace this pass again, and so lets us watch it.
        mutable = [name for name in own if name != "params"]
        mutable += ["intermediates", EXPOSED, f"pass_{next(_PASSES)}"]
        with watching(request_in(variables), is_linen=True):
            result = module.apply(
                own, x, context, training, method=caller, rngs=rngs, mutable=mutable
            )
        logits, after = cast(tuple[jax.Array, Variables], result)
        changed = {name: new for name, new in after.items() if _updates(new, own.get(name))}
        return Output(logits, _in_order(after.get(EXPOSED, {})), changed)

    return Model(init, apply, module)


def _in_order(exposed: Variables) -> list[jax.Array]:
    """Lists what modules at any depth have sown, by the numbers that end the names."""
    sown: dict[Any, Any] = flax.traverse_util.flatten_dict(exposed)
    numbered = {int(path[-1].rpartition("_")[2]): values[0] for path, values in sown.items()}
    return [numbered[number] for number in sorted(numbered)]


def _updates(new: chex.ArrayTree, old: chex.ArrayTree | None) -> bool:
    """Tells whether a call changed a collection. One that grew holds only values from `sow`."""
    if jax.tree.structure(new) != jax.tree.structure(old):
        return False
    pairs = zip(jax.tree.leaves(new), jax.tree.leaves(old), strict=True)
    return any(after is not before for after, before in pairs)
