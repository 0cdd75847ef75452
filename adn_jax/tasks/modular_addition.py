"""Modular Addition: (a + b) mod p, for one modulus after another."""

from collections.abc import Sequence

import numpy as np

from adn_jax.errors import InputError
from adn_jax.randomness import Purpose, host_rng
from adn_jax.tasks.assembly import Rows, assemble, split_rows
from adn_jax.tasks.sequence import Tasks

MAX_MODULUS = 499


def modular_addition(
    seed: int, primes: Sequence[int] = (113, 107, 103, 101), train_fraction: float = 0.6
) -> Tasks:
    """Makes one task per modulus p: to predict (a + b) mod p for all pairs (a, b) below p.

    An input is a and b as two one-hot vectors. The largest modulus gives the length of each, and
    the number of outputs.

    Args:
        seed: The seed of the split.
        primes: The modulus of each task, at most 499.
        train_fraction: The fraction of a task's pairs to train on. The rest is divided equally
            between validation and test.

    >>> tasks = modular_addition(0, primes=(7, 5))
    >>> tasks.x.shape, tasks.outputs, tasks.train.counts.tolist()
    ((49, 14), 7, [29, 15])
    """
    size = max(primes)
    if size > MAX_MODULUS:
        raise InputError(f"`primes` has {size}; the limit is {MAX_MODULUS}")
    a, b = np.divmod(np.arange(size * size), size)
    one_hot = np.eye(size, dtype=np.float32)
    splits = []
    for task, prime in enumerate(primes):
        rows = np.flatnonzero((a < prime) & (b < prime))
        pairs = Rows(rows, (a + b)[rows] % prime)
        splits.append(split_rows(pairs, train_fraction, host_rng(seed, Purpose.SPLIT, task)))
    x = np.concatenate([one_hot[a], one_hot[b]], axis=1)
    return assemble(x, splits, outputs=size, loss="cross_entropy", active_features=2)
