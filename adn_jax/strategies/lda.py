"""Linear discriminant analysis: a head that is solved from running sums, and so cannot forget."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.errors import InputError
from adn_jax.losses import HIDDEN_LOGIT
from adn_jax.models.interface import by_path, with_arrays
from adn_jax.models.tracing import TracedLayer
from adn_jax.strategies.base import Lesson, Params, Strategy

_BLOCK_ROWS = 2048
_LEAST_SHRINKAGE = 1e-6  # A feature that never varies would otherwise leave nothing to solve.


class ClassSums(NamedTuple):
    """The rows of each class, their mean `[feature, class]`, and the scatter around those means.

    Products of centred rows stay accurate in float32, where those of the rows would cancel.
    """

    counts: jax.Array
    means: jax.Array
    scatter: jax.Array

    @classmethod
    def empty(cls, features: int, classes: int) -> "ClassSums":
        return cls(jnp.zeros(classes), jnp.zeros((features, classes)), jnp.zeros((features,) * 2))

    def with_rows(self, x: jax.Array, labels: jax.Array, valid: jax.Array) -> "ClassSums":
        """Adds rows, as Chan, Golub and LeVeque (1979) join two sums of squares."""
        members = jax.nn.one_hot(labels, len(self.counts)) * valid[:, None]
        added = members.sum(axis=0)
        means = x.T @ members / jnp.maximum(added, 1)
        share, gaps = added / jnp.maximum(self.counts + added, 1), means - self.means
        within = jnp.where(valid[:, None], x - means.T[labels], 0)
        offsets = jnp.concatenate([within, (gaps * jnp.sqrt(self.counts * share)).T])
        scatter = self.scatter + offsets.T @ offsets
        return ClassSums(self.counts + added, self.means + share * gaps, scatter)

    def head(self, shrinkage: chex.Numeric) -> tuple[jax.Array, jax.Array]:
        """Returns the kernel and the bias. A class without rows never wins."""
        rows, features = jnp.maximum(self.counts.sum(), 1), len(self.scatter)
        variance = jnp.trace(self.scatter) / rows / features
        ridge = jnp.where(variance > 0, jnp.maximum(shrinkage, _LEAST_SHRINKAGE) * variance, 1)
        covariance = (1 - shrinkage) / rows * self.scatter + ridge * jnp.eye(features)
        # Measured from the mean of all rows, the logits differ only by what all classes share.
        centre = self.means @ self.counts / rows
        offsets = jnp.where(self.counts > 0, self.means - centre[:, None], 0)
        kernel = jax.scipy.linalg.solve(covariance, offsets, assume_a="pos")
        bias = -centre @ kernel - jnp.sum(offsets * kernel, axis=0) / 2
        return kernel, jnp.where(self.counts > 0, bias, HIDDEN_LOGIT)


def _head(params: Params, lesson: Lesson) -> TracedLayer:
    if lesson.tasks.train.labels.ndim > 2:
        raise InputError("lda needs tasks with class labels; use another strategy")
    heads = [layer for layer in lesson.layers() if layer.is_head]
    if len(heads) != 1 or not {heads[0].kernel, heads[0].bias} <= by_path(params).keys():
        raise InputError("lda solves for one linear head with a bias; end the net in one")
    if heads[0].kernel in by_path(lesson.masks):
        raise InputError("lda solves for all weights of the head; set `weight_sparsity=0`")
    return heads[0]


def lda(shrinkage: chex.Numeric = 0.01) -> Strategy:
    """Leaves the net as it was drawn, and solves for its head after each task.

    The head is that of Gaussian classes with one covariance and equal priors, fitted to the head's
    inputs on all rows so far. It depends on neither their order nor their grouping.

    Hayes and Kanan, "Lifelong Machine Learning with Deep Streaming Linear Discriminant Analysis"
    (2020, arXiv 1909.01520).

    Args:
        shrinkage: the share of the covariance that gives way to its mean variance. At 1, the
            nearest class mean wins.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(10, ()), optax.sgd(0.0), lda(), max_epochs=1)
    """

    def init(params: Params, lesson: Lesson) -> ClassSums:
        return ClassSums.empty(*by_path(params)[_head(params, lesson).kernel or ""].shape)

    def end_task(sums: ClassSums, params: Params, lesson: Lesson) -> tuple[ClassSums, Params]:
        tasks, head = lesson.tasks, _head(params, lesson)
        assert head.kernel is not None and head.bias is not None and lesson.head_inputs
        head_inputs, blocks = lesson.head_inputs, divide_up(tasks.train.capacity, _BLOCK_ROWS)
        size = divide_up(tasks.train.capacity, blocks)
        first_output = lesson.task * tasks.outputs * tasks.head_per_task

        def add(block: jax.Array, sums: ClassSums) -> ClassSums:
            batch = tasks.batch(tasks.train, lesson.task, block * size + jnp.arange(size))
            x = head_inputs(params, batch)
            return sums.with_rows(x, first_output + batch.labels, batch.valid)

        sums = jax.lax.fori_loop(0, blocks, add, sums)
        kernel, bias = sums.head(shrinkage)
        return sums, with_arrays(params, {head.kernel: kernel, head.bias: bias})

    def trainable(sums: ClassSums, params: Params, lesson: Lesson) -> Params:
        return jax.tree.map(lambda _: False, params)

    return Strategy(
        init, trainable=trainable, end_task=end_task, freeze_statistics=lambda sums, task: True
    )
