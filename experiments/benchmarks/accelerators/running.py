"""Trains a wave on a device, compares its first run with the CPU's, and times it."""

import contextlib
import time
from typing import Any, NamedTuple

import chex
import jax
import numpy as np
import optax

import adn_jax as adn
from experiments.benchmarks.accelerators.internals import Sweep
from experiments.benchmarks.accelerators.workloads import Workload

START_TOLERANCE = 1e-5  # A seed draws the same weights everywhere, up to rounding.
# This is above what a few near-ties do to an ADN's update, and below what TF32's rounding would.
UPDATE_TOLERANCE = 0.05
LOSS_TOLERANCE = 1e-3


class FirstEpoch(NamedTuple):
    """One run's parameters before and after its first epoch, and that epoch's loss."""

    before: chex.ArrayTree
    after: chex.ArrayTree
    loss: float


class Differences(NamedTuple):
    """Each difference is a fraction of the CPU's value, in Euclidean norms."""

    start: float
    update: float
    loss: float

    def are_small(self) -> bool:
        """Says whether all are within their tolerances, which a NaN never is."""
        return (
            self.start <= START_TOLERANCE
            and self.update <= UPDATE_TOLERANCE
            and self.loss <= LOSS_TOLERANCE
        )


def _relative(found: chex.ArrayTree, expected: chex.ArrayTree) -> float:
    return float(optax.tree.norm(optax.tree.sub(found, expected)) / optax.tree.norm(expected))


def differences(found: FirstEpoch, expected: FirstEpoch) -> Differences:
    # Weights move so little that they would agree even if the device trained nothing.
    found_update = optax.tree.sub(found.after, found.before)
    expected_update = optax.tree.sub(expected.after, expected.before)
    return Differences(
        start=_relative(found.before, expected.before),
        update=_relative(found_update, expected_update),
        loss=_relative(found.loss, expected.loss),
    )


def _first_params(state: adn.State) -> chex.ArrayTree:
    return jax.tree.map(lambda leaf: np.array(leaf[0]), state.params)


class _Wave:
    def __init__(self, sweep: Sweep, width: int, device: jax.Device) -> None:
        self.width, self.steps_per_epoch = width, sweep.steps_per_epoch()
        self.advance = sweep.compile("advance", width, device)
        self.inputs = jax.device_put(sweep.inputs(width), device)
        is_padding = np.zeros(width, bool)
        self.state, _ = sweep.compile("start", width, device)(self.inputs, is_padding, None)

    def train(self, epochs: int) -> np.ndarray:
        """Trains, and returns the losses `[run, epoch]` once the device is done."""
        counts = np.full(self.width, epochs, np.int32)
        self.state, infos = self.advance(self.state, self.inputs, counts)
        return np.asarray(infos.loss)

    def first_epoch(self) -> FirstEpoch:
        before = _first_params(self.state)
        losses = self.train(1)
        return FirstEpoch(before, _first_params(self.state), float(losses[0, 0]))

    def step_seconds(self, epochs: int) -> float:
        """Times further epochs, validation included, and returns the seconds of a run's step."""
        epochs_before = int(np.sum(self.state.epoch))
        started = time.perf_counter()
        self.train(epochs)
        seconds = time.perf_counter() - started
        steps = (int(np.sum(self.state.epoch)) - epochs_before) * self.steps_per_epoch
        return seconds / steps if steps else np.nan  # None are left once all diverge.

    def memory_bytes(self) -> int:
        """Returns a run's share of the arguments, results and scratch space of training."""
        memory = self.advance.memory_analysis()
        assert memory is not None
        new_results = memory.output_size_in_bytes - memory.alias_size_in_bytes
        total = memory.argument_size_in_bytes + new_results + memory.temp_size_in_bytes
        return round(total / self.width)


def time_steps(workload: Workload, device: jax.Device, profile: str | None = None) -> float:
    """Returns the seconds of a run's step. With a folder as `profile`, it traces them too."""
    wave = _Wave(Sweep(workload), workload.width, device)
    wave.train(1)  # This warms the device up.
    with jax.profiler.trace(profile) if profile else contextlib.nullcontext():
        return wave.step_seconds(workload.timed_epochs)


def check(workload: Workload, device: jax.Device) -> dict[str, Any]:
    """Returns a wave's differences from the CPU, and a run's time and memory."""
    sweep = Sweep(workload)
    wave = _Wave(sweep, workload.width, device)
    first_epoch = wave.first_epoch()  # It also warms the device up.
    step_seconds = wave.step_seconds(workload.timed_epochs)
    alone = _Wave(sweep, 1, jax.devices("cpu")[0])  # One run, so that `vmap` is checked too.
    found = differences(first_epoch, alone.first_epoch())
    return {
        "estimate_bytes": sweep.estimated_bytes(),
        "memory_bytes": wave.memory_bytes(),
        "differences": found._asdict(),
        "agrees": found.are_small(),
        "step_seconds": step_seconds,
    }
