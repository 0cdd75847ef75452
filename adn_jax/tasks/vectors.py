"""Contexts and task vectors: one vector per task, with a set cosine between any two."""

from typing import Literal

import numpy as np

from adn_jax.errors import InputError


def cue_vectors(
    rng: np.random.RandomState,
    num_tasks: int,
    *,
    size: int = 400,
    ones: int = 20,
    correlation: float = 0.0,
    kind: Literal["binary", "dense"] = "binary",
) -> np.ndarray:
    """Vectors `[task, size]` of squared length `ones`. U vectors have `correlation` 0.

    Binary vectors share `round(correlation * ones)` of their ones; the others are their own.
    """
    shared = round(correlation * ones)
    own = ones - shared
    needed = shared + num_tasks * own if kind == "binary" else num_tasks + 1
    if needed > size:
        raise InputError(
            f"{num_tasks} {kind} vectors of correlation {correlation:g} need {needed} entries, "
            f"but have {size}; raise task.context_size and task.task_vector_size"
            + (", or lower task.vector_ones" if kind == "binary" else "")
        )
    if kind == "dense":
        basis = np.linalg.qr(rng.standard_normal((needed, size)).T)[0].T
        mixed = correlation**0.5 * basis[0] + (1 - correlation) ** 0.5 * basis[1:]
        return (ones**0.5 * mixed).astype(np.float32)
    places = rng.permutation(size)
    vectors = np.zeros((num_tasks, size), np.float32)
    vectors[:, places[:shared]] = 1
    np.put_along_axis(vectors, places[shared:needed].reshape(num_tasks, own), 1, axis=1)
    return vectors
