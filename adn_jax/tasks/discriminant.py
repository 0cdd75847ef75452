"""Linear discriminant analysis from running sums, for a net's head or for inferring a task."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from adn_jax.arithmetic import position_blocks
from adn_jax.losses import HIDDEN_LOGIT
from adn_jax.tasks.sequence import Batch, Split, Tasks

SHRINKAGE = 0.01
_BLOCK_ROWS = 2048
_BAND_ROWS = 1024
_LEAST_SHRINKAGE = 1e-6  # A feature that never varies would otherwise leave nothing to solve.


def blocks_of(split: Split) -> jax.Array:
    """Returns positions `[block, row]`, in blocks large enough for fast products."""
    return position_blocks(split.capacity, _BLOCK_ROWS)


class ClassSums(NamedTuple):
    """The rows of each class, their mean `[feature, class]`, and the scatter around those means.

    Products of centred rows stay accurate in float32, where those of the rows would cancel. The
    scatter is symmetric, so it is kept as bands of rows, each from the diagonal to the right.
    """

    counts: jax.Array
    means: jax.Array
    scatter: tuple[jax.Array, ...]

    @classmethod
    def empty(cls, features: int, classes: int) -> "ClassSums":
        widths = range(features, 0, -_BAND_ROWS)
        bands = tuple(jnp.zeros((min(width, _BAND_ROWS), width)) for width in widths)
        return cls(jnp.zeros(classes), jnp.zeros((features, classes)), bands)

    def with_rows(self, x: jax.Array, labels: jax.Array, valid: jax.Array) -> "ClassSums":
        """Adds rows, as Chan, Golub and LeVeque (1979) join two sums of squares."""
        members = jax.nn.one_hot(labels, len(self.counts)) * valid[:, None]
        added = members.sum(axis=0)
        means = jnp.matmul(x.T, members, precision="highest") / jnp.maximum(added, 1)
        share, gaps = added / jnp.maximum(self.counts + added, 1), means - self.means
        within = jnp.where(valid[:, None], x - means.T[labels], 0)
        offsets = jnp.concatenate([within, (gaps * jnp.sqrt(self.counts * share)).T])

        def widened(band: jax.Array) -> jax.Array:
            right = offsets[:, -band.shape[1] :]
            return band + jnp.matmul(right[:, : len(band)].T, right, precision="highest")

        scatter = tuple(map(widened, self.scatter))
        return ClassSums(self.counts + added, self.means + share * gaps, scatter)

    def head(self, shrinkage: chex.Numeric) -> tuple[jax.Array, jax.Array]:
        """Returns the kernel and the bias. A class without rows never wins."""
        rows, features = jnp.maximum(self.counts.sum(), 1), len(self.means)
        variance = sum(map(jnp.trace, self.scatter)) / rows / features
        ridge = jnp.where(variance > 0, jnp.maximum(shrinkage, _LEAST_SHRINKAGE) * variance, 1)

        def of_covariance(band: jax.Array) -> jax.Array:
            shrunk = (1 - shrinkage) / rows * band + ridge * jnp.eye(len(band), band.shape[1])
            return jnp.pad(shrunk, ((0, 0), (features - band.shape[1], 0)))

        # Transposed, the upper triangle lies in memory as LAPACK wants the lower one.
        lower = jnp.concatenate(list(map(of_covariance, self.scatter))).T
        factor = jax.lax.linalg.cholesky(lower, symmetrize_input=False)
        # Measured from the mean of all rows, the logits differ only by what all classes share.
        centre = jnp.sum(self.means * self.counts, axis=1) / rows
        offsets = jnp.where(self.counts > 0, self.means - centre[:, None], 0)
        kernel = jax.scipy.linalg.cho_solve((factor, True), offsets)
        bias = -jnp.sum((centre[:, None] + offsets / 2) * kernel, axis=0)
        return kernel, jnp.where(self.counts > 0, bias, HIDDEN_LOGIT)


class Discriminating(NamedTuple):
    """What a `Discriminant` knows. Its classes are `[group, label]`, with a group for each task.

    If the tasks share their classes, there is one group. `members` marks `[task, label]`.
    """

    counts: jax.Array
    means: jax.Array
    scatter: tuple[jax.Array, ...]
    members: jax.Array
    kernel: jax.Array
    bias: jax.Array

    @property
    def sums(self) -> ClassSums:
        return ClassSums(self.counts.ravel(), self.means.reshape(len(self.means), -1), self.scatter)

    def with_rows(self, batch: Batch) -> "Discriminating":
        groups, labels = self.counts.shape
        own = batch.labels if batch.labels.ndim == 1 else jnp.zeros(len(batch.x), int)
        sums = self.sums.with_rows(batch.x, batch.task % groups * labels + own, batch.valid)
        return self._replace(
            counts=sums.counts.reshape(self.counts.shape),
            means=sums.means.reshape(self.means.shape),
            scatter=sums.scatter,
            members=self.members.at[batch.task, own].max(batch.valid),
        )

    def solved(self, shrinkage: chex.Numeric) -> "Discriminating":
        kernel, bias = self.sums.head(shrinkage)
        return self._replace(
            kernel=kernel.reshape(self.kernel.shape), bias=bias.reshape(self.bias.shape)
        )

    def scores(self, x: jax.Array) -> jax.Array:
        """Scores each row against every task, as the best of that task's classes."""
        logits = jnp.einsum("rf,fgl->rgl", x, self.kernel) + self.bias
        return jnp.where(self.members, logits, -jnp.inf).max(axis=2)


class Discriminant(NamedTuple):
    """A rule that gives a row the task of the class that linear discriminant analysis picks.

    It keeps a mean for each class, and one covariance for all. Where the labels are no classes,
    each task counts as one.

    Args:
        shrinkage: as for `strategies.lda`.
        shares_classes: whether a label means the same class in every task.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.ADN(10), optax.adam(1e-3), inference=Discriminant())
    """

    shrinkage: chex.Numeric = SHRINKAGE
    shares_classes: bool = False

    def knowing_nothing(self, tasks: Tasks, features: int) -> Discriminating:
        labels = tasks.outputs if tasks.train.labels.ndim == 2 else 1
        classes = jnp.zeros((1 if self.shares_classes else tasks.num_tasks, labels))
        by_feature = jnp.zeros((features, *classes.shape))
        scatter, members = ClassSums.empty(features, 0).scatter, (tasks.num_tasks, labels)
        return Discriminating(
            classes, by_feature, scatter, jnp.zeros(members, bool), by_feature, classes
        )
