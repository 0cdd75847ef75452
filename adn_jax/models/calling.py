"""Calls any kind of model: Linen, NNX, or a pair of functions."""

import functools
import inspect
import sys
from collections.abc import Callable

import chex
import flax.linen as nn
import jax

from adn_jax.errors import InputError, explained
from adn_jax.layers.precision import full_precision
from adn_jax.models.adn import ADN
from adn_jax.models.from_functions import from_functions
from adn_jax.models.from_linen import from_linen
from adn_jax.models.interface import Model, Variables
from adn_jax.models.mlp import MLP
from adn_jax.models.modular import Modular
from adn_jax.models.tracing import exposing_dendrites


def is_stock(model: object) -> bool:
    """Tells whether a model is one of ours, with none of the user's code inside it."""
    parts = getattr(model, "trunk", None), getattr(model, "module", None)
    return type(model) in (ADN, MLP, Modular) and all(part is None for part in parts)


def is_nnx_module(value: object) -> bool:
    nnx = sys.modules.get("flax.nnx")  # NNX is slow to import, and its users have imported it.
    return nnx is not None and isinstance(value, nnx.Module)


def parameters_of(function: Callable[..., object]) -> list[str]:
    """Lists the parameters of a function or class, also where NNX's metaclass hides them."""
    if isinstance(function, functools.partial):
        names = parameters_of(function.func)[len(function.args) :]
        return [name for name in names if name not in function.keywords]
    if inspect.isclass(function):
        return list(inspect.signature(function.__init__).parameters)[1:]
    return list(inspect.signature(function).parameters)


def takes_rngs(value: object) -> bool:
    return callable(value) and "rngs" in parameters_of(value)


def as_model(model: object) -> Model:
    """Wraps a Linen module, an NNX module, a function that makes one, or a pair of functions."""
    if isinstance(model, Model):
        return model
    if isinstance(model, nn.Module):
        return from_linen(model)
    if isinstance(model, tuple | list) and len(model) == 2 and all(map(callable, model)):
        return from_functions(*model)
    if is_nnx_module(model) or takes_rngs(model):
        from adn_jax.models.from_nnx import from_nnx

        with explained("making the NNX module", "it is made from the argument rngs alone"):
            return from_nnx(model)  # pyright: ignore[reportArgumentType]
    raise InputError(
        f"a model is a Linen module, an NNX module, a function from rngs to one, or a pair "
        f"(init, apply); got {model!r:.60}"
    )


def initialise(
    model: object, key: chex.PRNGKey, x: jax.Array, context: jax.Array | None = None
) -> Variables:
    """Draws fresh variables for any kind of model.

    Args:
        model: a model in any form that `learner` takes.
        key: the random key.
        x: example rows, of which only the shape and type matter.
        context: an example context, if the model takes one.

    >>> variables = initialise(nn.Dense(2), jax.random.key(0), jax.numpy.ones((1, 3)))
    >>> variables["params"]["kernel"].shape
    (3, 2)
    """
    return as_model(model).init(key, x, context)


def forward(
    model: object,
    variables: Variables,
    x: jax.Array,
    context: jax.Array | None = None,
    key: chex.PRNGKey | None = None,
) -> tuple[jax.Array, list[jax.Array]]:
    """Applies any kind of model, and returns its logits and its exposed layers' activations.

    Args:
        model: a model in any form that `learner` takes.
        variables: its variables.
        x: the rows.
        context: the context, if the model takes one.
        key: if given, the model runs as in training, with the streams `noise` and `dropout`.

    >>> doubling = (lambda key: 2.0, lambda weight, x: weight * x)
    >>> forward(doubling, {"params": 2.0}, 3.0)
    (6.0, [])
    """
    adapted = as_model(model)
    with full_precision():
        variables = exposing_dendrites(adapted, variables, x, context)
        output = adapted.apply(variables, x, context, key)
    return output.logits, output.hidden
