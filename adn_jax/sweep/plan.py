"""Which runs a process trains, and how many at a time."""

import json
import logging
from collections.abc import Collection
from typing import NamedTuple

from adn_jax.arithmetic import divide_up
from adn_jax.config.study import Run
from adn_jax.errors import InputError
from adn_jax.store.locks import Shard
from adn_jax.sweep.groups import Group
from adn_jax.sweep.machine import Machine
from adn_jax.sweep.memory import size_text

# On a CPU, vmap pays only while a wave fits in the cache, or in the fused engine's lanes.
CPU_WIDTH = 32
CPU_PARAMETERS = 5000
# On an accelerator, a few large nets already use all its bandwidth. More would only wait for the
# wave's slowest run, and fill the host's memory.
ACCELERATOR_WIDTH = 8
SPARSE_ACCELERATOR_WIDTH = 32  # Its many small kernels leave bandwidth over.
ACCELERATOR_PARAMETERS = 2**26  # Of a whole wave of smaller nets.
log = logging.getLogger("adn_jax")


class Share(NamedTuple):
    """The runs of a group that fall to this process, and their layout."""

    group: Group
    runs: list[Run]
    width: int  # Runs side by side in one wave.
    workers: int
    host_bytes: int  # Of one run.

    def summary(self, machine: Machine) -> str:
        variants = ", ".join(dict.fromkeys(run.condition.variant for run in self.runs))
        waves = divide_up(len(self.runs), self.width)
        memory = f"about {size_text(self.host_bytes)} of memory a run"
        if machine.device_bytes is not None:
            memory += f" on the host, and {size_text(self.group.footprint.device)} on the device"
        note = f"; {self.group.engine_note}" if self.group.engine_note else ""
        return (
            f"{variants}: {len(self.runs)} run(s) on the {self.group.traits.engine} engine, in "
            f"{waves} wave(s) of {self.width} for {min(self.workers, waves)} {machine.platform} "
            f"worker(s); {memory}{note}"
        )


def in_dealing_order(groups: list[Group]) -> list[Run]:
    """No flag changes it, and it gives each worker some runs of every kind."""

    def place(run: Run) -> tuple[str, str, int]:
        return run.condition.variant, json.dumps(run.condition.overrides, sort_keys=True), run.seed

    return sorted((run for group in groups for run in group.runs), key=place)


def names_in_shard(groups: list[Group], shard: Shard) -> set[str]:
    return {run.name for run in in_dealing_order(groups)[shard.number :: shard.total]}


def _host_bytes(group: Group, machine: Machine) -> int:
    footprint = group.footprint
    needed = footprint.host + (footprint.device if machine.device_bytes is None else 0)
    if group.stops_early and needed <= machine.host_bytes < needed + footprint.records:
        log.warning(
            "warning: if its tasks take all their epochs, a run records %s, which is more than the "
            "memory; raise record.every, or lower train.max_epochs",
            size_text(footprint.records),
        )
        return int(machine.host_bytes)
    return needed + footprint.records


def _runs_that_fit(needed: int, budget: float, where: str) -> int:
    if needed > budget:
        raise InputError(
            f"one run needs about {size_text(needed)} of {where}, but the budget is "
            f"{size_text(budget)}; shrink the model, the batch or the probes, or raise --memory-gb"
        )
    return int(budget // needed)


def _best_width(group: Group, machine: Machine) -> int:
    parameters = group.footprint.parameters
    if machine.device_bytes is None:
        starts = group.footprint.starts
        is_small = parameters <= starts * CPU_PARAMETERS or group.traits.engine == "fused"
        return max(CPU_WIDTH // starts, 1) if is_small else 1
    if group.traits.engine == "sparse":
        return max(ACCELERATOR_PARAMETERS // parameters, SPARSE_ACCELERATOR_WIDTH)
    return max(ACCELERATOR_PARAMETERS // parameters, ACCELERATOR_WIDTH)


def share_of(
    group: Group, names: Collection[str], machine: Machine, runs_per_device: int | None
) -> Share | None:
    """It counts finished runs too, so that a resumed run has the layout that it began with."""
    runs = [run for run in group.runs if run.name in names]
    host_bytes = _host_bytes(group, machine)
    in_host = _runs_that_fit(host_bytes, machine.host_bytes, "memory")
    if not runs:
        return None
    workers = min(len(machine.devices), len(runs), in_host)
    widest = min(runs_per_device or _best_width(group, machine), in_host // workers)
    if machine.device_bytes is not None:
        in_device = _runs_that_fit(group.footprint.device, machine.device_bytes, "device memory")
        widest = min(widest, in_device)
    per_worker = divide_up(len(runs), workers)
    width = divide_up(per_worker, divide_up(per_worker, widest))
    return Share(group, runs, width, workers, host_bytes)
