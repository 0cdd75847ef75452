"""Scores the tasks that are due, in one pass over their rows whatever tasks are inferred."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.tasks import Split
from adn_jax.training import evaluation, inferring
from adn_jax.training.setup import Predictor, Setup
from adn_jax.training.state import State

EVALUATIONS = ("all", "seen", "ends")
_LAST_BLOCK_ROWS = 32  # The rows that fill no whole block go in small ones, to waste little.
Span = tuple[jax.Array | int, jax.Array | int]  # The first task, and the one after the last.


class Scores(NamedTuple):
    """Each task's score, and how often its rows were taken for its own. NaN marks one not due."""

    accuracy: jax.Array
    task_inference: jax.Array | None = None


def _due(setup: Setup, state: State, evaluate: str) -> Span:
    if evaluate == "all":
        return 0, setup.tasks.num_tasks
    latest, has_trained = setup.protocol.latest_task(setup, state), state.epoch > 0
    is_last = state.task_done & (latest + 1 == setup.tasks.num_tasks)
    is_alone = (evaluate == "ends") & has_trained & ~is_last
    return jnp.where(is_alone, latest, 0), latest + has_trained


def scores(setup: Setup, state: State, split: Split, evaluate: str = "all") -> Scores:
    """Scores the tasks that `evaluate`, one of `EVALUATIONS`, asks for at this point."""
    tasks, (first, end) = setup.tasks, _due(setup, state, evaluate)
    is_inferred = setup.infers_task or tasks.clusters
    if isinstance(end, int) and not is_inferred:
        told = functools.partial(evaluation.score, setup, state, split)
        return Scores(evaluation.per_task(tasks, told))
    # A gradient cannot pass through a loop of no fixed length.
    state = jax.lax.stop_gradient(state)
    if is_inferred:
        return _inferred_scores(setup.during(state.task), state, split, (first, end))

    def put(task: jax.Array, found: jax.Array) -> jax.Array:
        return found.at[task].set(evaluation.score(setup, state, split, task))

    return Scores(jax.lax.fori_loop(first, end, put, jnp.full(tasks.num_tasks, jnp.nan)))


def tested(setup: Setup, state: State) -> tuple[jax.Array, jax.Array]:
    """Scores the tasks that are due, on the test rows and on the validation rows."""

    def on(split: Split) -> jax.Array:
        found = scores(setup, state, split, setup.evaluate)
        return jnp.where(state.diverged, jnp.nan, found.accuracy)

    return on(setup.tasks.test), on(setup.tasks.validation)


class _Sorted(NamedTuple):
    """The rows of a split, by the guess that they got."""

    positions: jax.Array  # These are `[task, row]`, in the order of the guesses.
    counts: jax.Array  # These are `[task, guess]`.

    def rows_of(self, guess: jax.Array, numbers: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the task and the position of some of the rows with one guess."""
        counts = self.counts[:, guess]
        ends = jnp.cumsum(counts)
        task = jnp.sum(numbers[:, None] >= ends[:-1], axis=1)
        before = jnp.sum(self.counts, axis=1, where=jnp.arange(self.counts.shape[1]) < guess)
        return task, self.positions[task, numbers + (before - ends + counts)[task]]


def _sorted_by_guess(setup: Setup, state: State, split: Split, span: Span) -> _Sorted:
    tasks, blocks = setup.tasks, evaluation.blocks(split)
    options = tasks.clusters or tasks.num_tasks

    def add(task: jax.Array, found: _Sorted) -> _Sorted:
        def guess(block: jax.Array) -> jax.Array:
            batch = tasks.batch(split, task, block)
            return jnp.where(batch.valid, inferring.guess(setup, state, batch.x), options)

        guesses = jax.lax.map(guess, blocks).ravel()
        return _Sorted(
            found.positions.at[task].set(jnp.argsort(guesses)),
            found.counts.at[task].set(jnp.bincount(guesses, length=options)),
        )

    nothing = (jnp.zeros((tasks.num_tasks, size), jnp.int32) for size in (blocks.size, options))
    return jax.lax.fori_loop(*span, add, _Sorted(*nothing))


def _inferred_scores(setup: Setup, state: State, split: Split, span: Span) -> Scores:
    """Pools the rows of all tasks by their guess, so that each set of cues is applied once."""
    tasks, numbers = setup.tasks, jnp.arange(setup.tasks.num_tasks)
    by_guess = _sorted_by_guess(setup, state, split, span)
    totals = by_guess.counts.sum(axis=0)
    (guesses,) = jnp.nonzero(totals, size=len(totals))
    cued = setup.by_cluster(state) if tasks.clusters else setup
    large = evaluation.blocks(split).shape[1]
    sizes = (large, _LAST_BLOCK_ROWS) if large > 2 * _LAST_BLOCK_ROWS else (large,)

    def add_block(
        predict: Predictor, guess: jax.Array, rows: jax.Array, block: jax.Array, sums: jax.Array
    ) -> jax.Array:
        rows = rows + block * len(rows)
        task, positions = by_guess.rows_of(guess, jnp.minimum(rows, totals[guess] - 1))
        batch = tasks.batch(split, task, positions)
        logits, _ = predict(batch.x)
        row_scores = jax.lax.stop_gradient(setup.row_scores(logits, batch.labels))
        is_own = (task[:, None] == numbers) & (rows < totals[guess])[:, None]
        return sums + jnp.where(is_own, row_scores[:, None], 0).sum(axis=0)

    def add_guess(index: jax.Array, sums: jax.Array) -> jax.Array:
        guess, done = guesses[index], 0
        predict = setup.engine.predictor(cued, state, guess)
        for size in sizes:
            left = totals[guess] - done
            blocks = divide_up(left, size) if size == sizes[-1] else left // size
            add = functools.partial(add_block, predict, guess, done + jnp.arange(size))
            sums, done = jax.lax.fori_loop(0, blocks, add, sums), done + blocks * size
        return sums

    sums = jax.lax.fori_loop(0, jnp.count_nonzero(totals), add_guess, jnp.zeros(len(numbers)))
    rows = by_guess.counts.sum(axis=1)  # A task that is not due has none, and so gets NaN.
    accuracy = evaluation.per_task(
        tasks, lambda task: evaluation.reported_score(setup, sums[task] / rows[task], split, task)
    )
    return Scores(accuracy, None if tasks.clusters else jnp.diagonal(by_guess.counts) / rows)
