"""Random masks, and the initialiser of the weights that they cover."""

import traceback

import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.layers.shares import count_of

MASKS = ("fixed", "initial")
# NNX has one namespace for all collections, so there a mask cannot have its weights' name.
NNX_SUFFIX = "_mask"


def _is_inside_nnx() -> bool:
    """Tells whether `nnx.bridge.ToNNX` is calling, of which it gives a Linen module no sign."""
    callers = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(None))
    return "ToNNX.__call__" in callers


def num_live(sparsity: float, fan_in: int) -> int:
    """Returns how many of a unit's `fan_in` weights are not masked, and refuses zero."""
    live = count_of(1 - sparsity, fan_in, "a sparsity")
    if not 1 <= live <= fan_in:
        raise InputError(
            f"a sparsity of {sparsity} leaves {live} live weights of {fan_in}; "
            f"use a sparsity from 0 to {1 - 1 / max(fan_in, 1):.3g}"
        )
    return live


def random_mask(key: jax.Array, shape: tuple[int, ...], live: int) -> jax.Array:
    """Draws a uniform Boolean mask with exactly `live` ones along the first axis."""

    # Selection sampling takes one pass; sorting random numbers takes seconds at 2048 × 2048.
    def take_row(needed: jax.Array, left: jax.Array) -> tuple[jax.Array, jax.Array]:
        draw = jax.random.uniform(jax.random.fold_in(key, left), shape[1:], jnp.float32)
        taken = (draw * left < needed) | (needed == left)
        return needed - taken, taken

    return jax.lax.scan(take_row, jnp.full(shape[1:], live), jnp.arange(shape[0], 0, -1))[1]


def uniform(key: jax.Array, shape: tuple[int, ...], bound: float) -> jax.Array:
    """Draws float32 values uniformly between `-bound` and `bound`."""
    return jax.random.uniform(key, shape, jnp.float32, -bound, bound)


def masked_weights(
    module: nn.Module,
    name: str,
    shape: tuple[int, ...],
    sparsity: float,
    input_density: float,
    collection: str = "params",
    masks: str = "fixed",
) -> jax.Array:
    """Declares weights `[fan_in, ...]` and their mask on `module`, and returns the product.

    An `"initial"` mask zeroes the same initial weights, but is not kept, so they all train.
    """
    if masks not in MASKS:
        raise InputError(f"`masks` must be {' or '.join(MASKS)}, not '{masks}'")
    live = num_live(sparsity, shape[0])
    bound = (input_density * (1 - sparsity) * shape[0]) ** -0.5

    def draw_mask() -> jax.Array:
        return random_mask(module.make_rng("params"), shape, live)

    def draw_weights() -> jax.Array:
        initial = draw_mask() if is_sparse and mask is None else mask
        weights = uniform(module.make_rng("params"), shape, bound)
        return weights if initial is None else jnp.where(initial, weights, 0)

    is_sparse = live < shape[0]
    mask_name = name + NNX_SUFFIX if _is_inside_nnx() else name
    has_mask = masks == "fixed" and (is_sparse or module.has_variable("masks", mask_name))
    mask = module.variable("masks", mask_name, draw_mask).value if has_mask else None
    weights = module.variable(collection, name, draw_weights).value
    if weights.shape != shape:
        raise InputError(
            f"{'/'.join((*module.path, name))} has shape {weights.shape}, "
            f"but this input needs {shape}; check the input's and the context's width"
        )
    # The mask is applied at each use, so that masked weights get no gradient.
    return weights if mask is None else jnp.where(mask, weights, 0)
