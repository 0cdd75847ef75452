"""Measures one workload on one device. The command runs this in a process of its own."""

import json
import os
import sys
from typing import Any

import jax

import adn_jax as adn
from experiments.benchmarks.accelerators import targets
from experiments.benchmarks.accelerators.compiling import compile_all
from experiments.benchmarks.accelerators.internals import Sweep
from experiments.benchmarks.accelerators.rows import rows_in_use
from experiments.benchmarks.accelerators.running import execute
from experiments.benchmarks.accelerators.workloads import WORKLOADS, Workload
from experiments.benchmarks.ours import parity_tasks
from experiments.benchmarks.saved import RESULTS, load, take_missing

ROWS_IN_USE = RESULTS / "rows_in_use.json"


def measure(
    workload: Workload, device: jax.Device, is_attached: bool, blocks: float = 1
) -> dict[str, Any]:
    sweep = Sweep(workload)
    executables, compilation = compile_all(sweep.program(workload.width), device, blocks)
    figures = {"width": workload.width, "estimate_bytes": sweep.estimated_bytes()}
    figures |= compilation._asdict()
    if is_attached:
        figures |= execute(workload, sweep, executables, device)._asdict()
    return figures | {"jax": jax.__version__}


def _in_use(runs: int) -> dict[str, float]:
    """Returns the rows that U_U uses in whole runs of `parity1`, at that preset's own rate."""

    def take() -> dict[str, float]:
        return rows_in_use(adn.models.ADN(1), [parity_tasks(seed) for seed in range(runs)])

    take_missing(ROWS_IN_USE, {"parity1": take})
    return load(ROWS_IN_USE)["parity1"]


def main(name: str, where: str) -> None:
    """Prints the figures for `where`, which is one of `TARGETS` or an attached platform."""
    jax.config.update("jax_enable_compilation_cache", False)  # Compilation is timed.
    is_attached = where not in targets.TARGETS
    device = jax.devices(where)[0] if is_attached else targets.absent_device(where)
    label = device.device_kind if is_attached else targets.TARGETS[where]
    workload = WORKLOADS[name]
    in_use = _in_use(workload.width) if workload.engine == "sparse" else {}
    os.environ["ADN_JAX_KERNELS"] = "off"  # The C++ kernels are for CPUs alone.
    figures = in_use | measure(workload, device, is_attached, in_use.get("blocks", 1))
    print(json.dumps({"workload": name, "device": label} | figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
