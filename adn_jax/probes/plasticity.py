"""Signs that a net is losing its ability to learn, as Dohare et al. (Nature 2024) measure them."""

import jax
import jax.numpy as jnp

from adn_jax.array_types import Array


def dead_share(activations: Array) -> jax.Array:
    """Computes the share of a layer's units that are zero on every row.

    Args:
        activations: The layer's outputs `[row, unit]`.

    >>> float(dead_share(jnp.array([[0.0, 1.0], [0.0, 0.0]])))
    0.5
    """
    return jnp.mean(jnp.all(jnp.asarray(activations) == 0, axis=0))


def effective_rank(activations: Array) -> jax.Array:
    """Computes e to the entropy of the singular values' shares (Roy and Vetterli, 2007).

    Args:
        activations: The layer's outputs `[row, unit]`. If all are zero, so is the rank.

    >>> round(float(effective_rank(jnp.eye(3))), 3)
    3.0
    """
    values = jnp.linalg.svd(jnp.asarray(activations, jnp.float32), compute_uv=False)
    entropy = jax.scipy.special.entr(values / values.sum()).sum()
    return jnp.where(values.sum() == 0, 0, jnp.exp(entropy))
