"""Sparse parity: the label is the product of a few of the input's bits."""

import math
from typing import Literal

import numpy as np

from adn_jax.errors import InputError
from adn_jax.randomness import Purpose, host_rng
from adn_jax.tasks.assembly import Rows, assemble, split_rows
from adn_jax.tasks.sequence import Tasks

Supports = Literal["disjoint", "sliding", "random"]
MAX_CELLS = 2**28


def parity_supports(
    seed: int, kind: Supports, num_tasks: int, num_bits: int, support_size: int
) -> np.ndarray:
    """Returns the positions of the bits that each task multiplies, as `[task, support_size]`."""
    room = {
        "disjoint": num_bits // support_size,
        "sliding": max(num_bits - support_size + 1, 0),
        "random": math.comb(num_bits, support_size),
    }[kind]
    if num_tasks > room:
        raise InputError(
            f"`num_bits={num_bits}` has room for {room} tasks with {kind} supports of "
            f"{support_size} bits, not `num_tasks={num_tasks}`; raise `num_bits`"
            + ("" if kind == "random" else " or set `supports=random`")
        )
    rng = host_rng(seed, Purpose.DATA, 0)
    if kind == "random":
        supports: dict[tuple[int, ...], None] = {}
        while len(supports) < num_tasks:
            supports[tuple(sorted(rng.choice(num_bits, support_size, replace=False)))] = None
        return np.array(list(supports))
    starts = np.arange(num_tasks) * (support_size if kind == "disjoint" else 1)
    return rng.permutation(num_bits)[starts[:, None] + np.arange(support_size)]


def parity(
    seed: int,
    supports: Supports = "disjoint",
    *,
    num_tasks: int = 4,
    num_bits: int = 40,
    support_size: int = 3,
    num_samples: int = 10_000,
    train_fraction: float = 0.6,
    split_seed: int | None = None,
) -> Tasks:
    """Makes sparse parity tasks, which have the same ±1 inputs and split but different labels.

    A task's label is 1 if the product of the bits in its support is positive, and otherwise 0.

    Args:
        seed: The seed of the inputs and the supports.
        supports: `"disjoint"` supports have no bit in common (Parity1). Each `"sliding"` support
            differs from the one before in one bit (Parity2). `"random"` ones are drawn freely,
            but no two are equal.
        num_tasks: The number of tasks.
        num_bits: The number of bits of an input.
        support_size: The number of bits that a task multiplies.
        num_samples: The number of rows, before the split.
        train_fraction: The fraction of the rows to train on. The rest is divided equally between
            validation and test.
        split_seed: The seed of the split, if it is not `seed`.

    >>> tasks = parity(0, num_tasks=2, num_bits=8, num_samples=100)
    >>> tasks.x.shape, tasks.train.labels.shape
    ((100, 8), (2, 60, 1))
    """
    if num_samples * max(num_bits, num_tasks) > MAX_CELLS:
        raise InputError(
            f"`num_samples={num_samples}` times the bits or tasks is over the limit of "
            f"{MAX_CELLS:,} values; use fewer samples"
        )
    bits = parity_supports(seed, supports, num_tasks, num_bits, support_size)
    x = host_rng(seed, Purpose.DATA, 1).randint(2, size=(num_samples, num_bits), dtype=np.int8)
    x = 2 * x - 1
    splits = [
        split_rows(
            Rows(np.arange(num_samples), x[:, support].prod(axis=1, keepdims=True) > 0),
            train_fraction,
            host_rng(seed if split_seed is None else split_seed, Purpose.SPLIT),
        )
        for support in bits
    ]
    return assemble(x, splits, outputs=1, loss="hinge", is_boolean=True)
