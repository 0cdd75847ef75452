"""Measures which neurons a task uses."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.layers import num_winners
from adn_jax.layers.watching import Request
from adn_jax.models import Variables, forward
from adn_jax.models.interface import requesting


def active_subnet(mean_activation: jax.Array, fraction: float = 0.01) -> jax.Array:
    """Marks the neurons with the highest mean activation, as a Boolean mask `[..., unit]`.

    Args:
        mean_activation: each neuron's mean `[..., unit]` over a task's rows.
        fraction: the share of the neurons to mark.

    >>> jax.jit(active_subnet, static_argnums=1)(jnp.array([5.0, 0, 4, 1]), 0.5).tolist()
    [True, False, True, False]
    """
    units = mean_activation.shape[-1]
    _, top = jax.lax.top_k(mean_activation, num_winners(fraction, units))
    return (top[..., None] == jnp.arange(units)).any(axis=-2)


def overlap(subnets: jax.Array) -> jax.Array:
    """Computes the share `[i, j]` of task i's neurons that task j has too.

    Args:
        subnets: a Boolean mask `[task, unit]`.

    >>> jax.jit(overlap)(jnp.array([[True, True, False], [False, True, True]])).tolist()
    [[1.0, 0.5], [0.5, 1.0]]
    """
    return (subnets[:, None] & subnets[None]).sum(axis=-1) / subnets.sum(axis=-1, keepdims=True)


def fires(activations: jax.Array) -> jax.Array:
    """Tells where neurons are active. A winner whose gate is all but shut does not count.

    Args:
        activations: an array of any shape.

    >>> jax.jit(fires)(jnp.array([-0.5, 0.0, 1e-18])).tolist()
    [True, False, False]
    """
    return jnp.abs(activations) > 1e-12


def functional_subnet(
    model: object,
    variables: Variables,
    subnets: Sequence[jax.Array],
    x: jax.Array,
    context: jax.Array | None = None,
) -> jax.Array:
    """Computes a model's logits with every neuron outside `subnets` zeroed.

    Args:
        model: a model whose hidden layers pass through `models.expose`.
        variables: its variables.
        subnets: a Boolean mask `[unit]` for each exposed layer.
        x: the rows.
        context: the context, if the model takes one.

    >>> from adn_jax.models import expose
    >>> model = (lambda key: 1.0, lambda weight, x: expose(None, weight * x).sum())
    >>> float(functional_subnet(model, {"params": 1.0}, [[True, False]], jnp.array([[3.0, 4]])))
    3.0
    """
    request = Request(keep=dict(enumerate(map(jnp.asarray, subnets))))
    logits, hidden = forward(model, requesting(variables, request), x, context)
    if len(hidden) != len(subnets):
        raise InputError(
            f"`subnets` has {len(subnets)} masks, but the model exposes {len(hidden)} layers; "
            "give one mask for each"
        )
    return logits
