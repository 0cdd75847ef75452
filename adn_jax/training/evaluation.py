"""Averages scores, losses and activations over a split, in blocks of bounded size."""

from collections.abc import Callable
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.losses import valid_sum
from adn_jax.tasks import Batch, Split, Tasks
from adn_jax.training.setup import Setup, Totals
from adn_jax.training.state import State

BLOCK_ROWS = 256
Tree = TypeVar("Tree")


def blocks(split: Split) -> jax.Array:
    """Returns the split's positions as `[block, row]`."""
    count = divide_up(split.capacity, BLOCK_ROWS)
    block_rows = divide_up(split.capacity, count)
    return jnp.arange(count * block_rows).reshape(count, block_rows)


def split_mean(tasks: Tasks, split: Split, task: jax.Array, total: Callable[[Batch], Tree]) -> Tree:
    """Adds up `total`, a sum over a batch's valid rows, and divides by the number of rows."""
    totals = jax.lax.map(lambda block: total(tasks.batch(split, task, block)), blocks(split))
    return jax.tree.map(lambda leaf: leaf.sum(axis=0) / split.count(task), totals)


def per_task(tasks: Tasks, measure: Callable[[jax.Array], Tree]) -> Tree:
    """Stacks `measure(task)` for every task."""
    return jax.lax.map(measure, jnp.arange(tasks.num_tasks))


def _label_variance(split: Split, task: jax.Array) -> jax.Array:
    labels = jnp.asarray(split.labels, jnp.float32)[task]
    valid = jnp.arange(split.capacity) < split.count(task)
    return jnp.var(labels.reshape(len(labels), -1), axis=0, where=valid[:, None]).mean()


def reported_score(setup: Setup, mean: jax.Array, split: Split, task: jax.Array) -> jax.Array:
    """Turns the mean of the rows' scores into a task's score, which differs from it for R²."""
    if not setup.loss.explains_variance:
        return mean
    return 1 + mean / _label_variance(split, task)


def training_score(setup: Setup, mean: jax.Array, task: jax.Array) -> jax.Array:
    """Turns the mean score of the rows that an epoch trains on into the score to report."""
    split = setup.tasks.train
    if not (setup.protocol.mixes_tasks and setup.loss.explains_variance):
        return reported_score(setup, mean, split, task)
    variances = per_task(setup.tasks, lambda each: _label_variance(split, each))
    return 1 + mean / jnp.average(variances, weights=jnp.asarray(split.counts))


def _row_mean(
    setup: Setup,
    state: State,
    split: Split,
    task: jax.Array,
    measure: Callable[[jax.Array, jax.Array], jax.Array],
) -> jax.Array:
    predict = setup.engine.predictor(setup, state, task)

    def total(batch: Batch) -> jax.Array:
        logits, _ = predict(batch.x)
        return valid_sum(measure(logits, batch.labels), batch.valid)

    return split_mean(setup.tasks, split, task, total)


def score(setup: Setup, state: State, split: Split, task: jax.Array) -> jax.Array:
    """Computes the score on one task, with the model told which task it is."""
    mean = _row_mean(setup, state, split, task, setup.during(state.task).row_scores)
    return reported_score(setup, mean, split, task)


def losses(setup: Setup, state: State, split: Split) -> jax.Array:
    """Computes each task's mean loss, with the model told which task it is."""
    loss = setup.during(state.task).loss.value
    return per_task(setup.tasks, lambda task: _row_mean(setup, state, split, task, loss))


def mean_score(setup: Setup, state: State, split: Split) -> jax.Array:
    """Computes the mean of all tasks' scores."""
    return _averaged(setup, split, lambda task: score(setup, state, split, task))


def means_over_tasks(setup: Setup, state: State, split: Split) -> Totals:
    """Computes the loss and the score in one pass, as means over all tasks."""

    def of_task(task: jax.Array) -> Totals:
        predict = setup.engine.predictor(setup, state, task)

        def total(batch: Batch) -> Totals:
            _, totals = setup.batch_loss(predict(batch.x)[0], batch)
            return totals

        means = split_mean(setup.tasks, split, task, total)
        return means._replace(score=reported_score(setup, means.score, split, task))

    return _averaged(setup, split, of_task)


def _averaged(setup: Setup, split: Split, measure: Callable[[jax.Array], Tree]) -> Tree:
    # Small tasks go side by side; large ones in turn, to bound memory.
    side_by_side = max(BLOCK_ROWS // split.capacity, 1)
    values = jax.lax.map(measure, jnp.arange(setup.tasks.num_tasks), batch_size=side_by_side)
    return jax.tree.map(jnp.mean, values)


def is_finite(tree: chex.ArrayTree) -> jax.Array:
    return jnp.isfinite(sum(jnp.sum(leaf * 0) for leaf in jax.tree.leaves(tree)))


def mean_activity(
    setup: Setup, state: State, split: Split, task: jax.Array, measure: Callable[[jax.Array], Tree]
) -> list[Tree]:
    """Averages `measure(activations)` over a task's rows, for each exposed layer."""
    predict = setup.engine.predictor(setup, state, task)

    def of_examples(layer: jax.Array, examples: int) -> Tree:
        if layer.shape[:-1] in ((), (examples,)):
            return measure(layer.reshape(len(layer), -1))
        # Tokens and positions count as further rows, over which each example is averaged.
        by_row = measure(layer.reshape(-1, layer.shape[-1]))
        return jax.tree.map(
            lambda rows: rows.reshape(examples, -1, *rows.shape[1:]).mean(1), by_row
        )

    def total(batch: Batch) -> list[Tree]:
        _, hidden = predict(batch.x)
        measured = [of_examples(layer, len(batch.x)) for layer in hidden]
        return jax.tree.map(lambda rows: batch.valid.astype(jnp.float32) @ rows, measured)

    return split_mean(setup.tasks, split, task, total)


def classes_seen(tasks: Tasks) -> jax.Array:
    """Marks `[task, class]` where the class has training rows in that task or an earlier one."""
    return jnp.cumsum(tasks.train.has_class(tasks.outputs), axis=0) > 0
