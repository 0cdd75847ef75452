"""Makes a model's convolutions run in bfloat16.

JAX applies the chosen algorithm to matrix products only, so a GPU would convolve in TF32.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from adn_jax.models.interface import Model, Output


def _in_bfloat16(convolution: core.JaxprEqn) -> core.JaxprEqn:
    # cuDNN adds up in float32, but its result has the type of its operands.
    settings = convolution.params | {"precision": None, "preferred_element_type": None}

    @jax.jit
    def convolve(*operands: jax.Array) -> jax.Array:
        rounded = [operand.astype(jnp.bfloat16) for operand in operands]
        return convolution.primitive.bind(*rounded, **settings).astype(jnp.float32)

    [call] = jax.make_jaxpr(convolve)(*(operand.aval for operand in convolution.invars)).eqns
    return convolution.replace(primitive=call.primitive, params=call.params)


def _asks_for_bfloat16(step: core.JaxprEqn) -> bool:
    """Tells whether a step is a convolution that has no type or precision of its own."""
    if step.primitive is not jax.lax.conv_general_dilated_p:
        return False
    in_float32 = all(getattr(operand.aval, "dtype", None) == jnp.float32 for operand in step.invars)
    return in_float32 and step.params["precision"] is jax.lax.DotAlgorithmPreset.BF16_BF16_F32


def _rewritten(value: Any) -> Any:
    """Rewrites the convolutions of a jaxpr, or of the jaxprs inside a step's parameter."""
    if type(value) is tuple:
        return tuple(map(_rewritten, value))
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_rewritten_step(step) for step in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.map_jaxpr(_rewritten)
    return value


def _rewritten_step(step: core.JaxprEqn) -> core.JaxprEqn:
    if _asks_for_bfloat16(step):
        return _in_bfloat16(step)
    return step.replace(params={name: _rewritten(value) for name, value in step.params.items()})


def with_bfloat16_convolutions(model: Model) -> Model:
    """Returns the same model with the operands of its convolutions rounded to bfloat16."""

    def apply(*arguments: Any) -> Output:
        bound = functools.partial(model.apply, *arguments)
        program, shapes = jax.make_jaxpr(bound, return_shape=True)()
        leaves = core.jaxpr_as_fun(_rewritten(program))()
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return model._replace(apply=apply)
