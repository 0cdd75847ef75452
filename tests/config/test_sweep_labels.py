"""NumPy's numbers in a sweep are labelled as numbers."""

import numpy as np
import pytest

import adn_jax as adn
from adn_jax import compat
from adn_jax.config import header
from adn_jax.config.objects import describe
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


def test_a_folder_that_has_hashes_for_them_keeps_its_runs():
    study = study_over(np.arange(3))
    hashes = [describe(number) for number in np.arange(2)]
    stored = header.header_of(study, {}, 0) | {"runs": [{"overrides": {KEY: h}} for h in hashes]}
    assert labels_of(compat.as_begun(study, stored | {"begun_in_format": 2})) == [*hashes, 2]
