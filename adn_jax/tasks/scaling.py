"""Standardised inputs. The statistics never come from test rows."""

import dataclasses

import numpy as np

from adn_jax.tasks.labelled import CombinedData
from adn_jax.tasks.sequence import Tasks


def standardised(tasks: Tasks, per_feature: bool) -> Tasks:
    """Standardises the inputs by the training rows of all tasks, so that all get one scale."""
    rows, counts = np.asarray(tasks.train.rows), np.asarray(tasks.train.counts)
    training = np.unique(rows[np.arange(rows.shape[1]) < counts[:, None]])
    return tasks.replace(x=_scaled(np.asarray(tasks.x), training, per_feature))


def standardised_data(combined: CombinedData, per_feature: bool) -> CombinedData:
    """Standardises the inputs by the tasks' training parts, before any rows are held out."""
    training = np.concatenate([task.train.rows for task in combined.tasks])
    return dataclasses.replace(combined, x=_scaled(combined.x, training, per_feature))


def _scaled(x: np.ndarray, rows: np.ndarray, per_feature: bool) -> np.ndarray:
    sample = x[rows]
    if per_feature:
        # NumPy adds up a column row by row, which float32 is too coarse for.
        mean = sample.mean(axis=0, dtype=float).astype(np.float32)
        deviation = sample.std(axis=0, dtype=float).astype(np.float32)
    else:
        mean, deviation = sample.mean(), sample.std()
    scaled = x - mean
    scaled /= np.where(deviation > 0, deviation, 1)
    return scaled
