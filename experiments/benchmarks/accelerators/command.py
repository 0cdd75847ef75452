"""Takes each measurement in a fresh process, and prints the tables.

This process never imports JAX, so that it holds no device.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from experiments.benchmarks.accelerators import tables
from experiments.benchmarks.accelerators.workloads import WORKLOADS
from experiments.common.files import ROOT
from experiments.common.tables import print_tables

MEASUREMENT = "experiments.benchmarks.accelerators.measurement"
MOST_SECONDS = 450  # With start-up, this is under eight minutes of an accelerator's time.
LOG_LINES = 20
STEPS = ("check", "pytorch", "widths", "profile")
WIDTH_FACTORS = (4, 1 / 4)  # Beside the width that the step `pytorch` times.
# Without these, an installed libtpu asks the cloud's metadata server which TPU it is on.
NO_TPU_LOOKUP = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
}
Job = dict[str, Any]


def _options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"python -m {__package__}")
    parser.add_argument("--device", choices=("cuda", "tpu"), default="cuda")
    parser.add_argument("--workload", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument(
        "--step",
        choices=STEPS,
        default="check",
        help="check compares with the CPU; the others time our steps beside PyTorch's, at other "
        "widths, or under JAX's profiler",
    )
    return parser.parse_args(arguments)


def jobs(step: str, names: Sequence[str]) -> Iterator[Job]:
    """Lists a step's measurements, with those that matter least last, as time may run out."""
    if step in ("check", "pytorch"):
        yield from ({"step": step, "workload": name} for name in names)
    if step == "pytorch":
        nets = [name for name in names if WORKLOADS[name].engine == "dense"]
        for compiled in (False, True):
            yield from ({"step": step, "workload": name, "compiled": compiled} for name in nets)
    for factor in WIDTH_FACTORS if step == "widths" else ():
        for name in names:
            yield {"step": step, "workload": name, "width": round(factor * WORKLOADS[name].width)}
    for name in names if step == "profile" else ():
        yield {"step": step, "workload": name, "profile": str(Path("runs", "profiles", name))}


def variables(job: Job, platform: str) -> dict[str, str]:
    """Returns the environment variables that a job's process gets on top of the user's."""
    # In PyTorch's jobs JAX only makes the data, and must leave the card to PyTorch.
    platforms = "cpu" if "compiled" in job else f"{platform},cpu"
    own = {"JAX_PLATFORMS": platforms, "ADN_JAX_KERNELS": "off"}  # The C++ kernels need a CPU.
    return own if "tpu" in platforms else own | NO_TPU_LOOKUP


def _take(job: Job, platform: str, timeout: float) -> str | None:
    """Saves a measurement. Returns what went wrong, if anything did."""
    command = [sys.executable, "-m", MEASUREMENT, json.dumps(job), platform]
    environment = os.environ | variables(job, platform)
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=environment, timeout=timeout, capture_output=True, text=True
        )
    except subprocess.TimeoutExpired:
        return "the time ran out; take it alone, with --workload"
    if done.returncode:
        log = done.stderr.splitlines()[-LOG_LINES:]
        return "\n".join([f"its process ended with status {done.returncode}", *log])
    # A NaN is saved as null, which is valid JSON.
    figures = json.loads(done.stdout.splitlines()[-1], parse_constant=lambda _: None)
    if job["step"] != "profile":  # The profiler slows the steps down.
        tables.keep(figures)
    return None if figures.get("agrees", True) else "it does not agree with the CPU"


def main(arguments: Sequence[str]) -> int:
    options = _options(arguments)
    deadline = time.monotonic() + MOST_SECONDS
    status = 0
    for job in jobs(options.step, options.workload):
        name = ", ".join([job["workload"], *(f"{k} {v}" for k, v in list(job.items())[2:])])
        print(f"measuring: {name}", file=sys.stderr)
        if failure := _take(job, options.device, deadline - time.monotonic()):
            print(f"error: {name}: {failure}", file=sys.stderr)
            status = 1
    print_tables(tables.tables())
    return status
