"""Picks the sample of a task's training rows that a strategy keeps."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from adn_jax.tasks import Split

_CHECKED_ROWS = 256
# A shuffle looks sorted with a chance below e to the minus this, which is one in a billion.
_LEAST_SURPRISE = 21.5
_GOLDEN_RATIO = 2654435769  # This is its fractional part, in units of 2**-32.


def _is_sorted(values: jax.Array, valid: jax.Array) -> jax.Array:
    """Tells whether the valid values only rise or only fall, and too often to do so by luck."""
    changes = jnp.where(valid[1:], jnp.diff(values.astype(jnp.float32)), 0)
    middle = values[valid.sum() // 2]
    groups = (jnp.stack([values < middle, values == middle, values > middle]) & valid).sum(axis=1)
    surprise = gammaln(valid.sum() + 1.0) - gammaln(groups + 1.0).sum()
    return ((changes >= 0).all() | (changes <= 0).all()) & (surprise > _LEAST_SURPRISE)


def _are_sorted(split: Split, task: jax.Array) -> jax.Array:
    """Tells whether a task's rows lie in the order of the data, or of their labels."""
    count, checked = split.count(task), min(_CHECKED_ROWS, split.capacity)
    places = (jnp.arange(checked) * jnp.maximum(count / checked, 1)).astype(jnp.int32)
    rows, labels = (jnp.asarray(own)[task, places] for own in (split.rows, split.labels))
    first_labels = labels.reshape(checked, -1)[:, 0]
    return _is_sorted(rows, places < count) | _is_sorted(first_labels, places < count)


def sample_positions(split: Split, task: jax.Array, ranks: jax.Array, size: jax.Array) -> jax.Array:
    """Returns where rows of a task's sample of `size` lie, by their `ranks`. The three broadcast.

    Shuffled rows give their first few, and sorted rows give some from all over. Either way a
    smaller sample is part of a larger one.
    """
    count = split.count(task)
    is_sorted = jax.vmap(_are_sorted, (None, 0))(split, jnp.arange(len(split.rows)))
    shares = ranks.astype(jnp.uint32) * jnp.uint32(_GOLDEN_RATIO) / 2.0**32
    spread = jnp.minimum((shares * count).astype(ranks.dtype), count - 1)
    return jnp.where(is_sorted[task] & (size < count), spread, ranks)
