"""A seed draws the rows that commit c7900f0 drew from the same data, which `data/` keeps."""

import numpy as np
import pytest

from adn_jax.config import file_tasks
from tests.compat.fixtures import TEST_DATA
from tests.data_files import first_tasks, study_of, write_images

SAVED = TEST_DATA / "format_1_tasks.npz"
SEED = 3


def of_arrays(folder):
    x, y = np.random.RandomState(0).normal(size=(30, 3)), np.arange(30) % 3
    return study_of(source=[(x, y), (x[:20], y[:20] > 0, x[20:], y[20:])], split_seed=1)


def of_images(folder):
    images = write_images(folder / "images", (40, 12))
    return study_of(images, source="permuted_images", num_tasks=3, scenario="class")


def arrays_of(tasks):
    found = {"x": tasks.x, "outputs": tasks.outputs}
    if tasks.columns is not None:
        found["columns"] = tasks.columns
    for name in ("train", "validation", "test"):
        for field in ("rows", "labels", "counts", "padded"):
            found[f"{name} {field}"] = getattr(getattr(tasks, name), field)
    return found


@pytest.mark.parametrize(("name", "study"), [("arrays", of_arrays), ("permuted", of_images)])
def test_tasks_are_bit_for_bit_as_they_were(tmp_path, name, study):
    found, saved = arrays_of(first_tasks(study(tmp_path), SEED)), np.load(SAVED)
    assert sum(key.startswith(f"{name}/") for key in saved) == len(found)
    for key, value in found.items():
        np.testing.assert_array_equal(value, saved[f"{name}/{key}"], key, strict=True)


def test_digests_are_as_they_were(tmp_path):
    saved = np.load(SAVED)["digests"].tolist()
    images = write_images(tmp_path / "images", (40, 12))
    assert file_tasks.file_digests([images])[1::2] == saved
