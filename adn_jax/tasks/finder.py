"""Finds tasks without labels of them, from the moments of the rows that have arrived.

Two sets of rows differ if some input's or label's mean differs by more than sampling explains.
Each column is judged on its own scale, so no unit of measurement hides another.
"""

import functools
import statistics
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.tasks.sequence import Batch

BLOCK_ROWS = 32  # The finder judges at least so many rows at once.
_LEAST_ROWS = 8
# For independent Gaussian rows, these bound the chance of a false alarm and of a false change.
_ALARM, _CHANGE = 1e-2, 1e-5
# A blend whose shares are this near to a half counts as one, even if it could pass for a task.
_MIDWAY = 0.3
_TURNING_SHARE = 0.6  # It lies beyond a half, so that a slow change does not flicker.


class Moments(NamedTuple):
    """What the finder keeps of some rows. The columns are the features, and then the labels.

    Attributes:
        rows: their number.
        mean, variance: those of each column.
        roughness: half the mean squared step between neighbouring rows. It equals the variance
            if they are independent, and is less if they drift.
    """

    rows: jax.Array
    mean: jax.Array
    variance: jax.Array
    roughness: jax.Array

    @classmethod
    def empty(cls, *shape: int) -> "Moments":
        return cls(jnp.zeros(shape[:-1]), jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape))

    @classmethod
    def of(cls, batch: Batch, outputs: int) -> "Moments":
        """Describes a batch whose padding comes last. Classes count as one-hot rows."""
        labels = batch.labels if batch.labels.ndim > 1 else jax.nn.one_hot(batch.labels, outputs)
        values = jnp.concatenate([batch.x, labels], axis=1, dtype=jnp.float32)
        values, valid = jax.lax.stop_gradient(values), batch.valid[:, None]
        rows = valid.sum(dtype=jnp.float32)
        # Sums of offsets from the first row stay exact where a column is far from zero.
        offsets = jnp.where(valid, values - values[0], 0)
        shift = offsets.sum(axis=0) / jnp.maximum(rows, 1)
        squares = jnp.sum((offsets - shift) ** 2, axis=0, where=valid)
        steps = jnp.sum(jnp.diff(offsets, axis=0) ** 2, axis=0, where=valid[1:])
        mean = jnp.where(rows > 0, values[0] + shift, 0)
        return cls(rows, mean, squares / jnp.maximum(rows, 1), steps / jnp.maximum(2 * rows - 2, 1))

    def mixed(self, other: "Moments", share: jax.Array) -> "Moments":
        """Describes rows of which a `share` is like `other`, and the rest like these."""
        gap = other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        return Moments(
            self.rows + other.rows,
            self.mean + share * gap,
            within + share * (1 - share) * gap**2,
            (1 - share) * self.roughness + share * other.roughness,
        )

    def plus(self, other: "Moments") -> "Moments":
        return self.mixed(other, other.rows / jnp.maximum(self.rows + other.rows, 1))


def _ratio(above: jax.Array, below: jax.Array) -> jax.Array:
    """Divides, and gives zero where there is nothing to divide by."""
    return jnp.where(below > 0, above / jnp.where(below > 0, below, 1), 0)


def evidence(first: Moments, second: Moments) -> jax.Array:
    """Computes the largest squared z-score by which a column differs between two sets of rows."""
    many, few = (
        jax.tree.map(functools.partial(jnp.where, first.rows >= second.rows), *pair)
        for pair in ((first, second), (second, first))
    )
    rounding = jnp.finfo(jnp.float32).eps * jnp.abs(many.mean)
    gap = jnp.maximum(jnp.abs(few.mean - many.mean) - rounding, 0)
    # A rare flag or an outlier widens a small sample's own variance. The logarithmic mean of the
    # two variances allows for that, about as the tail of a Poisson count asks.
    pooled = many.plus(few).variance
    excess = jnp.maximum(_ratio(few.variance, pooled) - 1, 1e-3)
    variance = pooled * excess / jnp.log1p(excess)
    # Where neighbours are alike, as in a time series, so many rows say as much as a single one.
    run = jnp.maximum(2 * _ratio(many.variance, many.roughness) - 1, 1)
    noise = sum(jnp.minimum(run / jnp.maximum(own.rows, 1), 1) for own in (many, few))
    return jnp.where(few.rows > 0, _ratio(gap**2, variance * noise).max(), 0)


def _limit(moments: Moments, chance: float) -> float:
    return statistics.NormalDist().inv_cdf(chance / 2 / moments.mean.shape[-1]) ** 2


def is_alarming(current: Moments, block: Moments) -> jax.Array:
    """Tells whether a block may be of another task, which the next rows must then decide."""
    return evidence(current, block) > _limit(block, _ALARM)


def _as_blend(first: Moments, middle: Moments, second: Moments) -> tuple[jax.Array, jax.Array]:
    """Returns the `evidence` that `middle` is no mixture of the others, and `second`'s share."""
    gap = second.mean - first.mean
    weights = _ratio(jnp.ones(()), first.mixed(second, jnp.array(0.5)).variance)
    moves = weights * gap**2
    share = _ratio(jnp.sum(weights * gap * (middle.mean - first.mean)), moves.sum())
    mixture = first.mixed(second, jnp.clip(share, 0, 1))
    noise = _ratio((1 - share) ** 2, first.rows) + _ratio(share**2, second.rows)
    mixture = mixture._replace(rows=_ratio(jnp.ones(()), noise), roughness=mixture.variance)
    # A task of its own may lie between two others, but it lacks the spread of their mixture.
    missing = jnp.sum(moves * weights * (mixture.variance - middle.variance))
    added = share * (1 - share) * jnp.sum(moves**2)
    spread = jnp.sum(moves * weights * mixture.variance)
    by_chance = 2 * spread * jnp.sqrt(2 / jnp.maximum(middle.rows, 1))  # Two standard errors.
    has_spread = missing < jnp.maximum(added / 2, by_chance)
    is_between = (share > 0) & (share < 1) & (first.rows * second.rows > 0)
    return jnp.where(is_between & has_spread, evidence(mixture, middle), jnp.inf), share


class Found(NamedTuple):
    """The tasks found so far, in the order of their first rows. The last place is a spare one.

    Once the others are taken, every further task gets the spare place, so the old tasks stay.

    Attributes:
        moments: those of each task's rows.
        cues: the mean input `[task, feature]` by which each was found. Unlike its running mean,
            it never changes, and so can be a context.
        task, previous: the task in training, and the one before it.
        ended: marks the tasks of which some stretch of rows has ended.
        turns: the latest turn of the protocol in which each has trained.
        summaries: each task's summary under the learner's `inference`, if it has one.
        summarised: how many rows each summary was made from.
    """

    moments: Moments
    cues: jax.Array
    task: jax.Array
    previous: jax.Array
    ended: jax.Array
    turns: jax.Array
    summaries: Any
    summarised: jax.Array

    @classmethod
    def empty(cls, places: int, features: int, outputs: int) -> "Found":
        zero, zeros = jnp.zeros((), jnp.int32), jnp.zeros(places, jnp.int32)
        moments, cues = Moments.empty(places, features + outputs), jnp.zeros((places, features))
        return cls(moments, cues, zero, zero, jnp.zeros(places, bool), zeros, None, zeros)

    @property
    def means(self) -> jax.Array:
        """Each task's mean input so far."""
        return self.moments.mean[:, : self.cues.shape[1]]

    @property
    def found(self) -> jax.Array:
        """The number of tasks that have a place of their own."""
        return jnp.sum(self.moments.rows[:-1] > 0)

    @property
    def is_full(self) -> jax.Array:
        """Whether some task has had to take the spare place."""
        return self.moments.rows[-1] > 0

    def of_task(self, task: jax.Array) -> Moments:
        return jax.tree.map(lambda stack: stack[task], self.moments)

    def with_current(self, moments: Moments) -> "Found":
        stacks = jax.tree.map(
            lambda stack, own: stack.at[self.task].set(own), self.moments, moments
        )
        return self._replace(moments=stacks)

    def given(self, new: Moments) -> "Found":
        """Gives rows to the current task, to a known one, or else to a new one."""
        current, is_known = self.of_task(self.task), self.moments.rows > 0
        # A very few rows stay with the current task, since their mean would give them away.
        against = jax.vmap(evidence, (0, None))(self.moments, new) * (new.rows >= _LEAST_ROWS)
        against = jnp.where(is_known, against, jnp.inf)
        limit = _limit(new, _CHANGE)
        known = jnp.where(against[self.task] <= limit, self.task, against.argmin())
        # On the way to a known task, the rows go to the nearer end, and describe neither.
        as_blends, shares = jax.vmap(_as_blend, (None, None, 0))(current, new, self.moments)
        end = as_blends.argmin()
        is_blend, is_midway = as_blends[end] <= limit, jnp.abs(shares[end] - 0.5) < _MIDWAY
        is_old = (against[known] <= limit) & ~(is_blend & is_midway)
        # A task that was found on the way to these rows is theirs.
        was_on_the_way = _as_blend(self.of_task(self.previous), current, new)[0] <= limit

        task = jnp.select(
            [is_old, is_blend, was_on_the_way],
            [known, jnp.where(shares[end] > _TURNING_SHARE, end, self.task), self.task],
            self.found,
        ).astype(jnp.int32)
        before = self.of_task(task)
        moments = jax.tree.map(
            lambda both, old, own: jnp.select([is_old, is_blend], [both, old], own),
            *(before.plus(new), before, new),
        )
        cue = jnp.where(is_known[task], self.cues[task], new.mean[: self.cues.shape[1]])
        previous = jnp.where(task == self.task, self.previous, self.task)
        moved = self._replace(cues=self.cues.at[task].set(cue), task=task, previous=previous)
        return moved.with_current(moments)
