"""Linear discriminant analysis: a head that is solved from running sums, and so cannot forget."""

import chex
import jax

from adn_jax.errors import InputError
from adn_jax.models.interface import by_path, with_arrays
from adn_jax.models.tracing import TracedLayer
from adn_jax.strategies.base import Lesson, Params, Strategy
from adn_jax.tasks.discriminant import SHRINKAGE, ClassSums, blocks_of


def _head(params: Params, lesson: Lesson) -> TracedLayer:
    if lesson.tasks.train.labels.ndim > 2:
        raise InputError("lda needs tasks with class labels; use another strategy")
    heads = [layer for layer in lesson.layers() if layer.is_head]
    if len(heads) != 1 or not {heads[0].kernel, heads[0].bias} <= by_path(params).keys():
        raise InputError("lda solves for one linear head with a bias; end the net in one")
    if heads[0].kernel in by_path(lesson.masks):
        raise InputError("lda solves for all weights of the head; set `weight_sparsity=0`")
    return heads[0]


def lda(shrinkage: chex.Numeric = SHRINKAGE) -> Strategy:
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
        head_inputs = lesson.head_inputs
        first_output = lesson.task * tasks.outputs * tasks.head_per_task

        def add(sums: ClassSums, positions: jax.Array) -> tuple[ClassSums, None]:
            batch = tasks.batch(tasks.train, lesson.task, positions)
            x = head_inputs(params, batch)
            return sums.with_rows(x, first_output + batch.labels, batch.valid), None

        sums, _ = jax.lax.scan(add, sums, blocks_of(tasks.train))
        kernel, bias = sums.head(shrinkage)
        return sums, with_arrays(params, {head.kernel: kernel, head.bias: bias})

    def trainable(sums: ClassSums, params: Params, lesson: Lesson) -> Params:
        return jax.tree.map(lambda _: False, params)

    return Strategy(
        init, trainable=trainable, end_task=end_task, freeze_statistics=lambda sums, task: True
    )
