"""The one way from a row's values to a net's features, and from its outputs to a user's unit.

Numbers come first, then a feature for each category, and then a flag for each column with holes.
The statistics come from training rows alone, and are applied before anything is cast to float32.
"""

import math
from types import ModuleType
from typing import Any, Literal

import numpy as np

from adn_jax.errors import InputError
from adn_jax.tasks.sequence import SPLITS, Names, Scaling, Split, Tasks

MAX_CELLS = 2**30
_BLOCK_CELLS = 2**16
_MARGIN = 2  # deviations
Scale = Literal["none", "each", "all"]  # A mean and a deviation for each feature, or one for all.


def count_columns(tasks: Tasks) -> int:
    """Returns the number of values in a row, before they become features."""
    return len(tasks.names.categories) or math.prod(row_shape(tasks)) - len(tasks.names.flagged)


def row_shape(tasks: Tasks) -> tuple[int, ...]:
    """Returns the shape of an encoded row, before any function makes other features of it."""
    if tasks.features:
        return tasks.features.row_shape
    return tasks.input_shape or tasks.x.shape[1:]


def number_columns(names: Names, columns: int) -> np.ndarray:
    """Returns the columns of numbers, in the order of their features."""
    return np.flatnonzero([not own for own in names.categories] or np.ones(columns))


def _indicators(values: Any, names: Names, xp: ModuleType) -> Any:
    columns = np.array([at for at, own in enumerate(names.categories) for _ in own], int)
    codes = np.array([code for own in names.categories for code in range(len(own))], int)
    flags = xp.isnan(values[:, np.array(names.flagged, int)])
    return xp.concatenate([values[:, columns] == codes, flags], axis=1)


def features_of(values: Any, names: Names, scaling: Scaling | None, xp: ModuleType = np) -> Any:
    """Encodes rows `[row, column]`, in NumPy's precision or, for an export, in JAX's."""
    x = values
    if any(names.categories) or names.flagged:
        numbers = values[:, number_columns(names, values.shape[1])]
        x = xp.concatenate([numbers, _indicators(values, names, xp)], axis=1)
    if scaling is not None:
        x = (x - scaling.mean) / scaling.deviation
        low, high = (-np.inf, np.inf) if scaling.low is None else (scaling.low, scaling.high)
        if xp is not np or not np.all((low <= x) & (x <= high)):  # Most blocks need no more.
            x = xp.where(xp.isnan(x), 0, x)  # A hole gets the mean.
            within = xp.clip(x, low, high)
            x = within + xp.sign(x - within) * xp.log1p(xp.abs(x - within))
    with np.errstate(over="ignore"):
        return x.astype(xp.float32)


def in_users_unit(outputs: Any, scaling: Scaling | None) -> Any:
    if scaling is None or scaling.target_mean is None:
        return outputs
    return outputs * scaling.target_deviation + scaling.target_mean


def training_rows(tasks: Tasks) -> np.ndarray:
    return np.flatnonzero(np.bincount(_of_real_rows(tasks.train, tasks.train.rows)))


def _of_real_rows(split: Split, array: Any) -> np.ndarray:
    return np.asarray(array)[np.arange(split.capacity) < np.asarray(split.counts)[:, None]]


def _mean_and_deviation(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Describes each column in float64, without its holes. A constant one keeps its scale."""
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    mean, deviation = sample.mean(axis=0, dtype=float), sample.std(axis=0, dtype=float)
    for column in np.flatnonzero(np.isnan(mean)):
        known = sample[~np.isnan(sample[:, column]), column].astype(float)
        mean[column], deviation[column] = (known.mean(), known.std()) if known.size else (0, 1)
    return mean, np.where(high > low, deviation, 1)


def fitted(
    tasks: Tasks, scale: Scale, scales_targets: bool, has_more: bool = False
) -> Scaling | None:
    """Fits the scaling of tasks whose `x` are still values, on their training rows.

    With `has_more`, further rows will train, so a category that these lack stays in use.
    """
    names, sample = tasks.names, np.asarray(tasks.x)[training_rows(tasks)]
    scales_targets = scales_targets and tasks.train.labels.dtype.kind == "f"
    if scale == "none" and not (any(names.categories) or names.flagged or scales_targets):
        return None
    if scale == "all" and not (any(names.categories) or names.flagged):
        sample = sample.astype(np.result_type(sample, np.float32), copy=False)
        mean, deviation = np.asarray(sample.mean()), sample.std()
        scaling = Scaling(mean, np.where(deviation > 0, deviation, 1))
    else:
        numbers = number_columns(names, sample.shape[1])
        mean, deviation = _mean_and_deviation(
            sample[:, numbers] if any(names.categories) else sample
        )
        if scale == "none":  # Only a column with holes is centred, so that they become its mean.
            mean, deviation = mean * np.isin(numbers, names.flagged), np.ones_like(deviation)
        is_ever_on = _indicators(sample, names, np).any(axis=0) | has_more
        scaling = Scaling(
            np.append(mean, np.zeros(len(is_ever_on))),
            np.append(deviation, np.where(is_ever_on, 1, np.inf)),
        )
        if scale == "each":
            scaling = _with_bounds(scaling, sample, numbers)
    if scales_targets:
        mean, deviation = _mean_and_deviation(_of_real_rows(tasks.train, tasks.train.labels))
        return scaling._replace(target_mean=mean, target_deviation=deviation)
    return scaling


def _with_bounds(scaling: Scaling, sample: np.ndarray, numbers: np.ndarray) -> Scaling:
    """Bounds each feature near its training range, since a net extrapolates a typo without end."""
    low, high = np.zeros((2, *np.shape(scaling.mean)))
    mean, deviation = (np.asarray(own)[: len(numbers)] for own in scaling[:2])
    for bound, extreme in ((low, np.fmin), (high, np.fmax)):
        bound[: len(numbers)] = np.nan_to_num((extreme.reduce(sample)[numbers] - mean) / deviation)
    return scaling._replace(low=low - _MARGIN, high=high + _MARGIN)


def encoded(tasks: Tasks, scaling: Scaling | None) -> Tasks:
    """Turns the values of tasks into float32 features, and scales any targets."""
    values, names = np.asarray(tasks.x), tasks.names
    width = features_of(values[:1], names, scaling).shape[1]
    if len(values) * width > MAX_CELLS:
        raise InputError(
            f"{len(values):,} rows of {width:,} features are over the limit of {MAX_CELLS:,} "
            "values; use fewer rows, or name a column with many categories in `columns.ignored`"
        )
    x, rows = np.empty((len(values), width), np.float32), max(_BLOCK_CELLS // width, 1)
    for start in range(0, len(values), rows):
        x[start : start + rows] = checked_features(values[start : start + rows], names, scaling)

    def with_targets(split: Split) -> Split:
        labels = split.labels
        if labels.dtype.kind != "f":
            return split
        if scaling is not None and scaling.target_deviation is not None:
            labels = (labels - np.asarray(scaling.target_mean)) / scaling.target_deviation
        if np.abs(labels).max() > np.finfo(np.float32).max:
            raise InputError("a target is too large for float32; scale it down")
        return split.replace(labels=labels.astype(np.float32))

    splits = {name: with_targets(getattr(tasks, name)) for name in SPLITS}
    return tasks.replace(x=x, scaling=scaling, **splits)


def checked_features(values: np.ndarray, names: Names, scaling: Scaling | None) -> np.ndarray:
    x = features_of(values, names, scaling)
    if not np.isfinite(x).all():
        column = np.argwhere(~np.isfinite(x))[0, 1]
        name = (
            names.features[number_columns(names, values.shape[1])[column]]
            if names.features
            else column
        )
        raise InputError(
            f"the feature {name} has a hole, or a number that is too large for float32, and its "
            "rows were not scaled; fix it, or train with `standardise=true`"
        )
    return x


def offsets(scaling: Scaling | None) -> np.ndarray:
    """Returns what to take from each feature's values before float32 can tell them apart."""
    if scaling is None:
        return np.zeros(())
    mean, deviation = np.asarray(scaling.mean), np.asarray(scaling.deviation)
    is_too_fine = (np.abs(mean) * np.finfo(np.float32).eps > deviation / 100) & (deviation != 1)
    return np.where(is_too_fine, np.round(mean), 0)
