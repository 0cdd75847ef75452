"""Adapts an NNX module to a `Model`, with its variables in `params`, `masks` and `state`."""

from collections.abc import Callable
from typing import Any

import chex
import flax.traverse_util
import jax
import jax.numpy as jnp
from flax import nnx

from adn_jax.errors import InputError
from adn_jax.layers.masks import NNX_SUFFIX
from adn_jax.layers.watching import watching
from adn_jax.models.interface import Model, Output, Variables, call, flags, request_in

MakeModule = Callable[..., nnx.Module]


def _place(path: tuple[Any, ...], variable: Any) -> tuple[str, ...] | None:
    """Returns a variable's path in `Variables`, or None for a random stream or an intermediate."""
    if isinstance(variable, nnx.RngState | nnx.Intermediate):
        return None
    *modules, name = map(str, path)
    # The bridge from Linen names a variable's type after its collection.
    if type(variable).__name__ == "masks" and name.endswith(NNX_SUFFIX):
        return "masks", *modules, name.removesuffix(NNX_SUFFIX)
    return "params" if isinstance(variable, nnx.Param) else "state", *modules, name


def _variables_of(module: nnx.Module) -> Variables:
    flat = {}
    for path, variable in nnx.to_flat_state(nnx.state(module)):
        if place := _place(path, variable):
            is_variable = isinstance(variable, nnx.Variable)
            flat[place] = variable.get_value() if is_variable else variable
    return flax.traverse_util.unflatten_dict(flat)


def _made(make: MakeModule, key: chex.PRNGKey) -> nnx.Module:
    module = make(rngs=nnx.Rngs(key))
    if not isinstance(module, nnx.Module):
        raise InputError(f"a function of rngs must return an NNX module, not {module!r:.40}")
    return module


def _call_module(
    module: Any, x: jax.Array, context: jax.Array | None, training: bool, rngs: nnx.Rngs
) -> jax.Array:
    """Flax's own layers get no context, which they would take for one of their options."""
    if isinstance(module, nnx.Sequential):
        # Streams that are passed in would override a layer's own, so only a lack asks for them.
        parts = [part for _, part in nnx.iter_modules(module)]
        lacks_streams = any(getattr(part, "rngs", rngs) is None for part in parts)
        return module(x, rngs=rngs) if lacks_streams else module(x)
    if type(module).__call__.__module__.startswith("flax.nnx.nn."):
        return module(x)
    return call(module.__call__, [x], context, flags(training) | {"rngs": rngs})


def from_nnx(source: nnx.Module | MakeModule) -> Model:
    """Wraps a module, whose weights every run starts from, or a function that makes one."""
    if isinstance(source, nnx.Module):
        graph, template = nnx.split(source)
    else:
        graph, template = nnx.split(nnx.eval_shape(lambda: _made(source, jax.random.key(0))))

    def init(key: chex.PRNGKey, x: jax.Array, context: jax.Array | None) -> Variables:
        module = source if isinstance(source, nnx.Module) else _made(source, key)
        return jax.tree.map(jnp.asarray, _variables_of(module))

    def rebuilt(variables: Variables, key: chex.PRNGKey) -> nnx.Module:
        arrays = flax.traverse_util.flatten_dict(variables)
        filled = []
        for index, (path, variable) in enumerate(nnx.to_flat_state(template)):
            if place := _place(path, variable):
                value = arrays[place]
            elif isinstance(variable, nnx.RngKey):
                value = jax.random.split(jax.random.fold_in(key, index), variable.shape)
            else:
                value = jax.tree.map(jnp.zeros_like, variable.get_value())
            is_variable = isinstance(variable, nnx.Variable)
            filled.append((path, variable.replace(value) if is_variable else value))
        return nnx.merge(graph, nnx.from_flat_state(filled), copy=True)

    def apply(
        variables: Variables, x: jax.Array, context: jax.Array | None, key: chex.PRNGKey | None
    ) -> Output:
        training = key is not None
        key = jax.random.key(0) if key is None else key
        module: Any = rebuilt(variables, key)
        if training:
            module.train()
        else:
            module.eval()
        with watching(request_in(variables)) as hidden:
            logits = _call_module(module, x, context, training, nnx.Rngs(key))
        after = _variables_of(module)
        return Output(logits, hidden, {"state": after["state"]} if "state" in after else {})

    return Model(init, apply, source)
