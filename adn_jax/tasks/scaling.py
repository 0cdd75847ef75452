"""Standardised inputs. The statistics never come from test rows."""

import dataclasses

import numpy as np

from adn_jax.tasks.labelled import CombinedData
from adn_jax.tasks.sequence import Scaling, Tasks


def standardised(tasks: Tasks, per_feature: bool) -> Tasks:
    """Standardises the inputs by the training rows of all tasks, so that all get one scale."""
    rows, counts = np.asarray(tasks.train.rows), np.asarray(tasks.train.counts)
    training = np.unique(rows[np.arange(rows.shape[1]) < counts[:, None]])
    x = np.asarray(tasks.x)
    scaling = _fitted(x[training], per_feature)
    return tasks.replace(x=scaling.apply(x), scaling=scaling)


def standardised_data(combined: CombinedData, per_feature: bool) -> CombinedData:
    """Standardises the inputs by the tasks' training parts, before any rows are held out."""
    training = np.concatenate([task.train.rows for task in combined.tasks])
    scaling = _fitted(combined.x[training], per_feature)
    return dataclasses.replace(combined, x=scaling.apply(combined.x), scaling=scaling)


def _fitted(sample: np.ndarray, per_feature: bool) -> Scaling:
    if per_feature:
        # NumPy adds up a column row by row, which float32 is too coarse for.
        mean = sample.mean(axis=0, dtype=float).astype(np.float32)
        deviation = sample.std(axis=0, dtype=float).astype(np.float32)
    else:
        mean, deviation = sample.mean(), sample.std()
    return Scaling(np.asarray(mean), np.where(deviation > 0, deviation, 1))
