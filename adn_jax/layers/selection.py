"""Straight-through selection: hard going forward, soft going backward."""

import jax
import jax.numpy as jnp


def ranked_one_hots(logits: jax.Array, count: int) -> jax.Array:
    """One-hots `[..., count, candidates]` of the best, second best, ... of `logits`."""
    # Ranks by comparison, since sorting a handful of candidates is slow under vmap.
    index = jnp.arange(logits.shape[-1])
    mine, other = logits[..., :, None], logits[..., None, :]
    beaten_by = (other > mine) | ((other == mine) & (index < index[:, None]))
    rank = beaten_by.sum(axis=-1)
    return (rank[..., None, :] == jnp.arange(count)[:, None]).astype(logits.dtype)


def select_top(logits: jax.Array, count: int, temperature: jax.typing.ArrayLike) -> jax.Array:
    """Weights `[..., count, candidates]` that pick the `count` best, with a sigmoid's gradient."""
    soft = jax.nn.sigmoid(logits / temperature)[..., None, :]
    # Ranked by logit, since a saturated sigmoid ties.
    return ranked_one_hots(logits, count) + (soft - jax.lax.stop_gradient(soft))


def select_one(logits: jax.Array, temperature: jax.typing.ArrayLike) -> jax.Array:
    """Weights `[..., candidates]` that pick the best, with a softmax's gradient."""
    soft = jax.nn.softmax(logits / temperature)
    return ranked_one_hots(logits, 1)[..., 0, :] + (soft - jax.lax.stop_gradient(soft))
