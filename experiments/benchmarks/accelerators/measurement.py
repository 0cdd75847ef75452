"""One workload on one device. The command runs this in a process of its own."""

import functools
import json
import os
import sys
from typing import Any

import jax

from adn_jax.array_types import Device
from adn_jax.store.environment import versions
from adn_jax.store.files import plain
from experiments.benchmarks.accelerators import targets
from experiments.benchmarks.accelerators.compiling import compile_all
from experiments.benchmarks.accelerators.rows import rows_in_use
from experiments.benchmarks.accelerators.running import execute
from experiments.benchmarks.accelerators.workloads import WORKLOADS, Sweep, Workload
from experiments.benchmarks.processes import kept
from experiments.harness import SAVED


def measure(
    workload: Workload, device: Device, is_attached: bool, blocks: float = 1
) -> dict[str, Any]:
    sweep = Sweep(workload)
    executables, compilation = compile_all(sweep.program(workload.width), device, blocks)
    figures = {"width": workload.width, "estimate_bytes": sweep.group.footprint.device}
    figures |= compilation._asdict()
    if is_attached:
        figures |= execute(workload, sweep, executables, device)._asdict()
    return plain(figures | {"jax": versions()["jax"]})


def _in_use(workload: Workload) -> dict[str, float]:
    """From whole runs, at the preset's own rate."""
    changes = {"variants": workload.changes["variants"], "train.engine": "sparse"}
    take = functools.partial(rows_in_use, workload.preset, changes, workload.width)
    return kept(workload.preset, take, SAVED / "rows_in_use.json")


def main(name: str, where: str) -> None:
    """`where` is one of the absent `TARGETS`, or the platform of an attached device."""
    jax.config.update("jax_enable_compilation_cache", False)  # Compilation is timed.
    is_attached = where not in targets.TARGETS
    device = jax.devices(where)[0] if is_attached else targets.absent_device(where)
    label = device.device_kind if is_attached else targets.TARGETS[where]
    workload = WORKLOADS[name]
    in_use = _in_use(workload) if workload.engine == "sparse" else {}
    os.environ["ADN_JAX_KERNELS"] = "off"  # They are for CPUs alone.
    figures = in_use | measure(workload, device, is_attached, in_use.get("blocks", 1))
    print(json.dumps({"workload": name, "device": label} | figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
