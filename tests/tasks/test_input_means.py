"""A task's mean input is exact, however many rows it has."""

import numpy as np

import adn_jax as adn
from adn_jax.tasks.cues import input_means


def test_the_mean_of_a_large_constant_column_does_not_drift():
    x = np.random.default_rng(0).normal(size=(10**6, 4)).astype(np.float32)
    x[:, 0] = 100_000
    tasks = adn.tasks.labelled_tasks([(x, x[:, 1] > 0)], 0.9, 0)
    assert input_means(tasks)[0, 0] == 100_000
