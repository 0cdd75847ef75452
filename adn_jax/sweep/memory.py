"""A run's memory, estimated from shapes alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.sweep.program import References
from adn_jax.training.evaluation import BLOCK_ROWS
from adn_jax.training.recording import Probe, Readings
from adn_jax.training.setup import Setup
from adn_jax.training.state import EpochInfo, State


class Footprint(NamedTuple):
    """In bytes, for one run."""

    parameters: int  # A count, over all starts.
    starts: int
    device: int
    host: int  # Beside the device's, also where the device is the host's CPU.
    records: int  # Curves and readings on the host, if every task takes all its epochs.


def size_text(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


def _bytes(tree: object) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _activation_bytes(setup: Setup, state: State) -> int:
    """Every value of one forward pass, on a batch or on a block of test rows."""
    rows = max(setup.batch_size, min(BLOCK_ROWS, setup.tasks.test.capacity))

    def logits(state: State) -> jax.Array:
        x = jnp.zeros((rows, setup.tasks.x.shape[1]), jnp.float32)
        task = jnp.zeros(rows if setup.protocol.all_at_once else (), jnp.int32)
        return setup.forward(state, x, task).logits

    steps = jax.make_jaxpr(logits)(state).eqns
    return _bytes([variable.aval for step in steps for variable in step.outvars])


def footprint(
    setup: Setup,
    held: tuple[State, References],
    probes: Sequence[Probe],
    readings: Sequence[Readings],
    every: int | None,
) -> Footprint:
    state, _ = held
    turns = setup.protocol.turns(setup.tasks)
    moments = {"task": turns, "epoch": turns * divide_up(setup.max_epochs, every or 1)}
    records = 4 * len(EpochInfo._fields) * turns * setup.max_epochs
    for probe, shapes in zip(probes, readings, strict=True):
        records += (1 + moments[probe.when]) * _bytes(shapes)
    # While it trains: a working copy of the state, the gradients, and a pass through the model.
    per_start = _bytes(state.params) + _activation_bytes(setup, state)
    working = _bytes(state) + setup.restarts * per_start
    return Footprint(
        parameters=setup.restarts * sum(leaf.size for leaf in jax.tree.leaves(state.params)),
        starts=setup.restarts,
        device=_bytes(held) + _bytes(setup.tasks) + working,
        # A copy of the state to save, and the data as built and as stacked.
        host=_bytes(held) + 2 * _bytes(setup.tasks),
        # Readings are copied once as they are written.
        records=2 * records,
    )
