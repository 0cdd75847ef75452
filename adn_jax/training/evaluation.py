"""Applies a model as in testing: to a split in blocks of bounded size, or to new rows."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up, position_blocks
from adn_jax.errors import InputError
from adn_jax.losses import DONT_CARE, valid_sum
from adn_jax.tasks import Batch, Split, Tasks
from adn_jax.training import inferring
from adn_jax.training.finding import as_found
from adn_jax.training.setup import Predictor, Setup, Totals
from adn_jax.training.state import State

BLOCK_ROWS = 256
Tree = TypeVar("Tree")
EVALUATIONS = ("all", "seen", "ends")
_LAST_BLOCK_ROWS = 32  # The rows that fill no whole block go in small ones, to waste little.
Span = tuple[jax.Array | int, jax.Array | int]  # The first task, and the one after the last.


def blocks(split: Split) -> jax.Array:
    """Returns the split's positions as `[block, row]`."""
    return position_blocks(split.capacity, BLOCK_ROWS)


def split_mean(tasks: Tasks, split: Split, task: jax.Array, total: Callable[[Batch], Tree]) -> Tree:
    """Adds up `total`, a sum over a batch's valid rows, and divides by the number of rows."""
    totals = jax.lax.map(lambda block: total(tasks.batch(split, task, block)), blocks(split))
    return jax.tree.map(lambda leaf: leaf.sum(axis=0) / split.count(task), totals)


def per_task(tasks: Tasks, measure: Callable[[jax.Array], Tree]) -> Tree:
    """Stacks `measure(task)` for every task."""
    return jax.lax.map(measure, jnp.arange(tasks.num_tasks))


def cue_of(setup: Setup, state: State, task: jax.Array) -> jax.Array:
    """Returns the number of the cues that a true task gets where it is not inferred row by row.

    Among found tasks, that is the one in training or else the one that most of its rows suggest.
    """
    if not setup.finds_tasks:
        return task
    own, seen = as_found(setup, state)
    if not setup.knows_task:
        return seen.task
    batch = setup.tasks.batch(setup.tasks.validation, task, jnp.arange(_LAST_BLOCK_ROWS))
    guesses = inferring.guess(own, seen, batch.x)
    suggested = jnp.bincount(guesses, 1 * batch.valid, length=own.tasks.num_tasks).argmax()
    return jnp.where(task == setup.protocol.latest_task(setup, state), seen.task, suggested)


def predictor(setup: Setup, state: State, task: jax.Array) -> Predictor:
    return setup.engine.predictor(*as_found(setup, state), cue_of(setup, state, task))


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
    return 1 + mean / jnp.average(jnp.nan_to_num(variances), weights=jnp.asarray(split.counts))


def _row_mean(
    setup: Setup,
    state: State,
    split: Split,
    task: jax.Array,
    measure: Callable[[jax.Array, jax.Array], jax.Array],
) -> jax.Array:
    predict = predictor(setup, state, task)

    def total(batch: Batch) -> jax.Array:
        logits, _ = predict(batch.x)
        return valid_sum(measure(logits, batch.labels), batch.valid)

    return split_mean(setup.tasks, split, task, total)


def score(setup: Setup, state: State, split: Split, task: jax.Array) -> jax.Array:
    """Computes the score on one task, with the model told which task it is."""
    mean = _row_mean(setup, state, split, task, setup.during(state).row_scores)
    return reported_score(setup, mean, split, task)


def constant_score(setup: Setup, task: jax.Array) -> jax.Array:
    """Computes a task's validation score for the one answer that suits its labels best."""
    split, outputs = setup.tasks.validation, setup.tasks.outputs
    labels, valid = jnp.asarray(split.labels)[task], jnp.arange(split.capacity) < split.count(task)
    if labels.ndim == 1:
        answer = jnp.log(jnp.bincount(labels, 1 * valid, length=outputs) + 0.5)
    elif labels.dtype.kind == "f":
        answer = labels.mean(axis=0, where=valid[:, None])
    else:
        answer = jnp.sum(
            jnp.where(labels == DONT_CARE, 0, 2.0 * labels - 1), 0, where=valid[:, None]
        )
    scores = setup.row_scores(jnp.broadcast_to(answer, (len(labels), outputs)), labels)
    return reported_score(setup, valid_sum(scores, valid) / split.count(task), split, task)


def _balancing(setup: Setup, split: Split) -> jax.Array | None:
    """Returns weights `[task, class]` or `[task, output, bit]` under which classes count alike.

    It is None where balanced accuracy is not reported.
    """
    tasks, labels = setup.tasks, jnp.asarray(split.labels)
    if setup.loss.score_name != "accuracy" or tasks.is_boolean or labels.dtype.kind == "f":
        return None
    valid = jnp.arange(split.capacity) < jnp.asarray(split.counts)[:, None]
    if labels.ndim == 2:
        counts = jax.vmap(functools.partial(jnp.bincount, length=tasks.outputs))(labels, 1 * valid)
    else:
        counts = jnp.stack([jnp.sum(valid[..., None] & (labels == bit), 1) for bit in (0, 1)], -1)
    present = jnp.sum(counts > 0, axis=-1, keepdims=True)
    return counts.sum(axis=-1, keepdims=True) / jnp.maximum(present * counts, 1)


def _row_scores(
    setup: Setup, weights: jax.Array | None, logits: jax.Array, batch: Batch
) -> list[jax.Array]:
    """Returns each row's score, and then with `weights` its part in the balanced accuracy."""
    plain = setup.row_scores(logits, batch.labels)
    if weights is None:
        return [plain]
    if batch.labels.ndim == 1:
        return [plain, plain * weights[batch.task, batch.labels]]
    own = weights[batch.task[..., None], jnp.arange(logits.shape[1]), batch.labels]
    return [plain, jnp.mean(own * ((logits > 0) == batch.labels), axis=1)]


def losses(setup: Setup, state: State, split: Split) -> jax.Array:
    """Computes each task's mean loss, with the model told which task it is."""
    loss = setup.during(state).loss.value
    return per_task(setup.tasks, lambda task: _row_mean(setup, state, split, task, loss))


def mean_score(setup: Setup, state: State, split: Split) -> jax.Array:
    """Computes the mean of all tasks' scores."""
    return _averaged(setup, split, lambda task: score(setup, state, split, task))


def means_over_tasks(setup: Setup, state: State, split: Split) -> Totals:
    """Computes the loss and the score in one pass, as means over all tasks."""

    def of_task(task: jax.Array) -> Totals:
        predict = predictor(setup, state, task)

        def total(batch: Batch) -> Totals:
            _, totals = setup.batch_loss(predict(batch.x)[0], batch)
            return totals.summed()

        means = split_mean(setup.tasks, split, task, total)
        return means._replace(score=reported_score(setup, means.score, split, task))

    return _averaged(setup, split, of_task)


def _averaged(setup: Setup, split: Split, measure: Callable[[jax.Array], Tree]) -> Tree:
    # Small tasks go side by side; large ones in turn, to bound memory.
    side_by_side = max(BLOCK_ROWS // split.capacity, 1)
    values = jax.lax.map(measure, jnp.array(setup.tasks.present), batch_size=side_by_side)
    return jax.tree.map(jnp.mean, values)


def is_finite(tree: chex.ArrayTree) -> jax.Array:
    """Takes one pass and no copy. The sum overflows only where the squares did long before."""
    return jnp.isfinite(sum(jnp.sum(leaf, dtype=jnp.float32) for leaf in jax.tree.leaves(tree)))


def mean_activity(
    setup: Setup, state: State, split: Split, task: jax.Array, measure: Callable[[jax.Array], Tree]
) -> list[Tree]:
    """Averages `measure(activations)` over a task's rows, for each exposed layer."""
    predict = predictor(setup, state, task)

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
    seen = jnp.cumsum(tasks.train.has_class(tasks.outputs), axis=0) > 0
    return seen if tasks.earlier_classes is None else seen | tasks.earlier_classes


def per_task_in(span: Span, tasks: Tasks, measure: Callable[[jax.Array], Tree]) -> Tree:
    """Stacks `measure(task)` for the tasks of `span`, and NaN for the others."""

    def put(task: jax.Array, found: Tree) -> Tree:
        return jax.tree.map(lambda stack, own: stack.at[task].set(own), found, measure(task))

    shapes = jax.eval_shape(measure, jnp.zeros((), jnp.int32))
    nothing = jax.tree.map(lambda own: jnp.full((tasks.num_tasks, *own.shape), jnp.nan), shapes)
    return jax.lax.fori_loop(*span, put, nothing)


class Scores(NamedTuple):
    """Each task's score, and how often its rows were taken for its own. NaN marks one not due."""

    accuracy: jax.Array
    balanced_accuracy: jax.Array | None = None
    task_inference: jax.Array | None = None


def due(setup: Setup, state: State, evaluate: str) -> Span:
    if evaluate == "all":
        return 0, setup.tasks.num_tasks
    latest, has_trained = setup.protocol.latest_task(setup, state), state.epoch > 0
    furthest = setup.protocol.furthest_task(setup, state)
    is_last = state.task_done & (furthest + 1 == setup.tasks.num_tasks)
    is_alone = (evaluate == "ends") & has_trained & ~is_last
    return jnp.where(is_alone, latest, 0), jnp.where(is_alone, latest, furthest) + has_trained


def scores(setup: Setup, state: State, split: Split, evaluate: str = "all") -> Scores:
    """Scores the tasks that `evaluate`, one of `EVALUATIONS`, asks for at this point."""
    tasks, (first, end) = setup.tasks, due(setup, state, evaluate)
    setup, weights = setup.during(state), _balancing(setup, split)
    if setup.infers_task:
        return _inferred_scores(setup, state, split, (first, end), weights)

    def told(state: State, task: jax.Array) -> list[jax.Array]:
        predict = predictor(setup, state, task)

        def total(batch: Batch) -> list[jax.Array]:
            by_row = _row_scores(setup, weights, predict(batch.x)[0], batch)
            return [valid_sum(values, batch.valid) for values in by_row]

        plain, *balanced = split_mean(tasks, split, task, total)
        return [reported_score(setup, plain, split, task), *balanced]

    if isinstance(end, int):
        return Scores(*per_task(tasks, functools.partial(told, state)))
    # A gradient cannot pass through a loop of no fixed length.
    of_task = functools.partial(told, jax.lax.stop_gradient(state))
    return Scores(*per_task_in((first, end), tasks, of_task))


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
    tasks, positions = setup.tasks, blocks(split)
    options, (cued, seen) = tasks.num_cues, as_found(setup, state)

    def add(task: jax.Array, found: _Sorted) -> _Sorted:
        def guess(block: jax.Array) -> jax.Array:
            batch = tasks.batch(split, task, block)
            return jnp.where(batch.valid, inferring.guess(cued, seen, batch.x), options)

        guesses = jax.lax.map(guess, positions).ravel()
        return _Sorted(
            found.positions.at[task].set(jnp.argsort(guesses)),
            found.counts.at[task].set(jnp.bincount(guesses, length=options)),
        )

    nothing = (jnp.zeros((tasks.num_tasks, size), jnp.int32) for size in (positions.size, options))
    return jax.lax.fori_loop(*span, add, _Sorted(*nothing))


def _inferred_scores(
    setup: Setup, state: State, split: Split, span: Span, weights: jax.Array | None
) -> Scores:
    """Pools the rows of all tasks by their guess, so that each set of cues is applied once."""
    tasks, numbers = setup.tasks, jnp.arange(setup.tasks.num_tasks)
    state = jax.lax.stop_gradient(state)  # It cannot pass through a loop of no fixed length.
    by_guess = _sorted_by_guess(setup, state, split, span)
    totals = by_guess.counts.sum(axis=0)
    (guesses,) = jnp.nonzero(totals, size=len(totals))
    cued, seen = as_found(setup, state)
    large = blocks(split).shape[1]
    sizes = (large, _LAST_BLOCK_ROWS) if large > 2 * _LAST_BLOCK_ROWS else (large,)

    def add_block(
        predict: Predictor, guess: jax.Array, rows: jax.Array, block: jax.Array, sums: jax.Array
    ) -> jax.Array:
        rows = rows + block * len(rows)
        task, positions = by_guess.rows_of(guess, jnp.minimum(rows, totals[guess] - 1))
        batch = tasks.batch(split, task, positions)
        logits, _ = predict(batch.x)
        row_scores = jax.lax.stop_gradient(jnp.stack(_row_scores(setup, weights, logits, batch)))
        is_own = (task[:, None] == numbers) & (rows < totals[guess])[:, None]
        return sums + jnp.where(is_own, row_scores[..., None], 0).sum(axis=1)

    def add_guess(index: jax.Array, sums: jax.Array) -> jax.Array:
        guess, done = guesses[index], 0
        predict = setup.engine.predictor(cued, seen, guess)
        for size in sizes:
            left = totals[guess] - done
            count = divide_up(left, size) if size == sizes[-1] else left // size
            add = functools.partial(add_block, predict, guess, done + jnp.arange(size))
            sums, done = jax.lax.fori_loop(0, count, add, sums), done + count * size
        return sums

    nothing = jnp.zeros((1 if weights is None else 2, len(numbers)))
    sums = jax.lax.fori_loop(0, jnp.count_nonzero(totals), add_guess, nothing)
    rows = by_guess.counts.sum(axis=1)  # A task that is not due has none, and so gets NaN.
    accuracy = per_task(
        tasks, lambda task: reported_score(setup, sums[0, task] / rows[task], split, task)
    )
    balanced = None if weights is None else sums[1] / rows
    return Scores(
        accuracy, balanced, None if setup.finds_tasks else jnp.diagonal(by_guess.counts) / rows
    )


def differentiable_scores(setup: Setup, state: State, split: Split) -> jax.Array:
    """Scores each task under inferred cues too, but by slower loops that have a gradient."""
    setup = setup.during(state)
    cued, seen = as_found(setup, state)

    def total(batch: Batch) -> jax.Array:
        guesses = inferring.guess(cued, jax.lax.stop_gradient(seen), batch.x)
        outputs = outputs_by_task(cued, seen, batch.x, guesses)
        return valid_sum(setup.row_scores(outputs, batch.labels), batch.valid)

    def of_task(task: jax.Array) -> jax.Array:
        return reported_score(setup, split_mean(setup.tasks, split, task, total), split, task)

    return per_task(setup.tasks, of_task)


def needs_task(setup: Setup) -> bool:
    """Whether the model must be told each row's task, since it cannot infer it."""
    return setup.knows_task and setup.tasks.num_tasks > 1 and not setup.infers_task


def inferred_tasks(setup: Setup, state: State, x: jax.Array) -> jax.Array:
    """Returns each row's task as testing infers it, and refuses a net that must be told."""
    tasks = setup.tasks
    if needs_task(setup):
        raise InputError(
            f"this net was told its task in testing, so give one from 0 to {tasks.num_tasks - 1}; "
            "it is inferred only under `scenario=domain` or `scenario=class`"
        )
    if not setup.infers_task:
        return jnp.zeros(x.shape[0], jnp.int32)
    return inferring.guess(*as_found(setup, state), x).astype(jnp.int32)


def outputs_by_task(setup: Setup, state: State, x: jax.Array, task: jax.Array) -> jax.Array:
    """Applies the model once for each task that some row has. A row of no task gets NaN."""

    def add_task(outputs: jax.Array, number: jax.Array) -> tuple[jax.Array, None]:
        rows = task == number

        def with_rows(outputs: jax.Array) -> jax.Array:
            logits = setup.forward(state, x, number).logits
            return jnp.where(rows[:, None], logits.astype(jnp.float32), outputs)

        return jax.lax.cond(rows.any(), with_rows, lambda same: same, outputs), None

    unknown = jnp.full((x.shape[0], setup.tasks.outputs), jnp.nan, jnp.float32)
    return jax.lax.scan(add_task, unknown, jnp.arange(setup.tasks.num_tasks))[0]


def predict(setup: Setup, state: State, x: jax.Array, task: jax.Array | None) -> jax.Array:
    features = setup.tasks.x.shape[1]
    if x.ndim < 2 or (x := x.reshape(x.shape[0], -1)).shape[1] != features:
        raise InputError(f"x must have shape (rows, {features}), not {x.shape}")
    x = x.astype(jnp.float32)
    if setup.finds_tasks:  # The net has never been told a true task, so a given one says nothing.
        return outputs_by_task(*as_found(setup, state), x, inferred_tasks(setup, state, x))
    if task is None:
        task = inferred_tasks(setup, state, x)
    elif jnp.shape(task) not in ((), x.shape[:1]):
        raise InputError(f"`task` is one number or one for each row, not {jnp.shape(task)}")
    if jnp.ndim(task):
        return outputs_by_task(setup, state, x, task)
    # A traced task cannot be refused.
    is_known = (task >= 0) & (task < setup.tasks.num_tasks)
    return jnp.where(is_known, setup.forward(state, x, task).logits, jnp.nan)
