"""Calls a kernel that `has_kernels` has loaded."""

from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp

Result = tuple[tuple[int, ...], jax.typing.DTypeLike]


def like(*arrays: jax.Array) -> list[Result]:
    return [(array.shape, array.dtype) for array in arrays]


def call(
    name: str,
    results: Sequence[Result],
    *arguments: chex.Array,
    in_place: dict[int, int] | None = None,
    takes_many: bool = False,
) -> Sequence[jax.Array]:
    """Calls a kernel by name. One that `takes_many` loops over the axes that `vmap` adds."""
    shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in results]
    # The kernels read raw memory, so another width would be read as nonsense.
    for array in arguments:
        assert array.dtype in (jnp.float32, jnp.int32, jnp.uint32, jnp.bool_), array.dtype
    method = "broadcast_all" if takes_many else "sequential"
    kernel = jax.ffi.ffi_call(
        f"adn_{name}", shapes, vmap_method=method, input_output_aliases=in_place
    )
    return kernel(*arguments)
