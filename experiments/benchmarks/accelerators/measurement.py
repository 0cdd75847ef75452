"""Measures one workload on one device. The command runs this in a process of its own."""

import json
import sys
from typing import Any

import jax

from experiments.benchmarks.accelerators.running import check, time_steps
from experiments.benchmarks.accelerators.workloads import WORKLOADS, Workload


def _ours(workload: Workload, platform: str, job: dict[str, Any]) -> dict[str, Any]:
    device = jax.devices(platform)[0]
    label = {"device": device.device_kind, "jax": jax.__version__}
    if job["step"] == "check":
        return label | check(workload, device)
    return label | {"step_seconds": time_steps(workload, device, job.get("profile"))}


def _pytorch(workload: Workload, platform: str, job: dict[str, Any]) -> dict[str, Any]:
    import torch  # No other step needs it.

    from experiments.benchmarks.pytorch import time_wave

    timed = time_wave(workload.preset, workload.changes, workload.width, platform, job["compiled"])
    return timed | {"device": torch.cuda.get_device_name() if platform == "cuda" else platform}


def figures_of(job: dict[str, Any], platform: str) -> dict[str, Any]:
    """Does one job of the command."""
    workload = WORKLOADS[job["workload"]]
    workload = workload._replace(width=job.get("width", workload.width))
    take = _pytorch if "compiled" in job else _ours
    return job | {"width": workload.width} | take(workload, platform, job)


if __name__ == "__main__":
    print(json.dumps(figures_of(json.loads(sys.argv[1]), sys.argv[2])))
