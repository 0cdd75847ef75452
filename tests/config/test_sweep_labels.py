"""NumPy's numbers in a sweep are labelled as numbers."""

import numpy as np
import pytest

import adn_jax as adn
from adn_jax.config.study import check_config
from tests.helpers import tiny

KEY = "models.mine.field"


def study_over(values):
    models = {"mine": adn.models.MLP(1, (4,))}
    return check_config(tiny({"variants": "mine", "models": models, "sweep": {KEY: values}}))


def labels_of(study):
    return [condition.overrides[KEY] for condition in study.conditions]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (np.arange(3), [0, 1, 2]),
        (np.float32([0.1, 0.3]), [0.1, 0.3]),
        (np.array([True, False]), [True, False]),
        (np.array([[4, 8], [8, 4]]), [[4, 8], [8, 4]]),
    ],
)
def test_a_sweep_over_an_array(values, labels):
    assert repr(labels_of(study_over(values))) == repr(labels)
