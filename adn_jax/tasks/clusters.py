"""Finds contexts without task labels, by clustering the batches as they arrive."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.tasks.inference import mean_row, nearness

LEAST_ROWS = 8  # A batch with fewer rows says too little to start a cluster.
_SPREAD_ROWS = 256  # At most so many rows of a batch estimate its covariance.
# Gaussian rows of a cluster start a new one with a chance below exp(-_EVIDENCE), by the tail
# bound of Laurent and Massart (2000).
_EVIDENCE = 10.0


class Clusters(NamedTuple):
    """The mean `[cluster, feature]` of each cluster's rows, and their number, which may be 0."""

    means: jax.Array
    rows: jax.Array

    @classmethod
    def empty(cls, most: int, features: int) -> "Clusters":
        return cls(jnp.zeros((most, features)), jnp.zeros(most))

    @property
    def found(self) -> jax.Array:
        return jnp.sum(self.rows > 0)

    def nearest(self, x: jax.Array) -> jax.Array:
        """Returns the number of each row's nearest cluster."""
        scores = jax.vmap(nearness, (0, None), 1)(self.means, x)
        return jnp.where(self.rows > 0, scores, -jnp.inf).argmax(axis=1)

    def with_batch(self, x: jax.Array, valid: jax.Array) -> tuple["Clusters", jax.Array]:
        """Adds a batch to its nearest cluster or to a new one, and returns that one's number.

        It starts a cluster if its mean is further from the nearest than sampling can explain, and
        there is room.
        """
        count = valid.sum()
        mean = mean_row(x, valid)
        nearest = self.nearest(mean[None])[0]
        distance = jnp.sum((mean - self.means[nearest]) ** 2)
        is_far = distance > (1 / count + 1 / self.rows[nearest]) * _limit(x - mean, valid)
        is_new = is_far & (count >= LEAST_ROWS) & (self.found < len(self.rows))
        chosen = jnp.where(is_new, self.found, nearest)
        rows = self.rows.at[chosen].add(count)
        move = (mean - self.means[chosen]) * count / jnp.maximum(rows[chosen], 1)
        return Clusters(self.means.at[chosen].add(move), rows), chosen


def _limit(offsets: jax.Array, valid: jax.Array) -> jax.Array:
    """Bounds the squared distance of one row from its mean, from the covariance of the rows."""
    offsets = jnp.where(valid[:, None], offsets, 0)[:_SPREAD_ROWS]
    # This has the covariance's eigenvalues, at the size of the batch.
    gram = offsets @ offsets.T / jnp.maximum(valid[:_SPREAD_ROWS].sum() - 1, 1)
    return jnp.trace(gram) + 2 * (_EVIDENCE**0.5 + _EVIDENCE) * jnp.linalg.norm(gram)
