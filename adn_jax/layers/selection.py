"""Straight-through selection, which picks hard and passes back the gradient of a soft pick."""

import jax
import jax.numpy as jnp


def ranked_one_hots(logits: jax.Array, count: int) -> jax.Array:
    """Returns one-hots `[..., count, candidate]` of the largest logit, the second, and so on."""
    # Ranks come from comparisons, since sorting a handful of candidates is slow under vmap.
    index = jnp.arange(logits.shape[-1])
    mine, other = logits[..., :, None], logits[..., None, :]
    beaten_by = (other > mine) | ((other == mine) & (index < index[:, None]))
    rank = beaten_by.sum(axis=-1)
    return (rank[..., None, :] == jnp.arange(count)[:, None]).astype(logits.dtype)


def select_top(logits: jax.Array, count: int, temperature: jax.typing.ArrayLike) -> jax.Array:
    """Picks the best candidates as one-hots `[..., count, candidate]`, with a sigmoid's gradient.

    Args:
        logits: the candidates' scores `[..., candidate]`.
        count: how many to pick, best first.
        temperature: divides the logits in the sigmoid, and so affects only the gradient.

    >>> jax.jit(select_top, static_argnums=1)(jnp.array([0.0, 2, 1]), 2, 1.0).tolist()
    [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    soft = jax.nn.sigmoid(logits / temperature)[..., None, :]
    # The logits are ranked, since saturated sigmoids would tie.
    return ranked_one_hots(logits, count) + (soft - jax.lax.stop_gradient(soft))


def select_one(logits: jax.Array, temperature: jax.typing.ArrayLike) -> jax.Array:
    """Picks the best candidate as a one-hot `[..., candidate]`, with a softmax's gradient.

    Args:
        logits: the candidates' scores `[..., candidate]`.
        temperature: divides the logits in the softmax, and so affects only the gradient.

    >>> jax.jit(select_one)(jnp.array([0.0, 2, 1]), 1.0).tolist()
    [0.0, 1.0, 0.0]
    """
    soft = jax.nn.softmax(logits / temperature)
    return ranked_one_hots(logits, 1)[..., 0, :] + (soft - jax.lax.stop_gradient(soft))
