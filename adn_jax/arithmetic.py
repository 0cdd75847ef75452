"""Integer arithmetic that several packages need."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Count = TypeVar("Count", int, jax.Array, np.ndarray)


def divide_up(total: Count, size: int) -> Count:
    """Returns `total / size`, rounded up to a whole number."""
    return -(-total // size)


def position_blocks(size: int, most: int) -> jax.Array:
    """Lays positions out as `[block, row]`, in equal blocks. The last few may lie past `size`."""
    count = divide_up(size, most)
    return jnp.arange(count * divide_up(size, count)).reshape(count, -1)
