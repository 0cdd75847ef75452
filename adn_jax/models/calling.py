"""How the package calls a Flax module, ours or a user's."""

import inspect
from typing import Any, cast

import flax.linen as nn
import jax

Variables = dict[str, Any]


def expose(module: nn.Module, activations: jax.Array) -> jax.Array:
    """Shows a hidden layer to the probes. Go on with the result: a probe may zero neurons."""
    if module.has_variable("keep", "hidden"):
        layer = len(module.get_variable("intermediates", "hidden", ()))
        activations = activations * module.get_variable("keep", "hidden")[layer]
    module.sow("intermediates", "hidden", activations)
    return activations


def _arguments(model: nn.Module, x: jax.Array, context: jax.Array | None) -> tuple[Any, ...]:
    takes_context = len(inspect.signature(cast(Any, model).__call__).parameters) > 1
    return (x, context) if takes_context else (x,)


def initialise(
    model: nn.Module, key: jax.Array, x: jax.Array, context: jax.Array | None = None
) -> Variables:
    """Fresh variables for inputs like `x` and `context`."""
    return dict(model.init(key, *_arguments(model, x, context)))


def forward(
    model: nn.Module,
    variables: Variables,
    x: jax.Array,
    context: jax.Array | None = None,
    key: jax.Array | None = None,
) -> tuple[jax.Array, list[jax.Array]]:
    """The logits, and the activations that the model passes through `expose`.

    With a `key`, as in training, the model gets the random streams `noise` and `dropout`.
    """
    rngs = None if key is None else {"noise": key, "dropout": jax.random.fold_in(key, 1)}
    arguments = _arguments(model, x, context)
    result = model.apply(variables, *arguments, rngs=rngs, mutable=["intermediates"])
    logits, sown = cast(tuple[jax.Array, Variables], result)
    return logits, list(sown.get("intermediates", {}).get("hidden", ()))
