"""Takes each measurement in a fresh process, and prints the tables."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from experiments.benchmarks.accelerators import tables, targets
from experiments.benchmarks.accelerators.workloads import WORKLOADS
from experiments.common.files import ROOT
from experiments.common.tables import print_tables

MEASUREMENT = "experiments.benchmarks.accelerators.measurement"
ATTACHED_SECONDS = 450  # With start-up, this is under eight minutes of an accelerator's time.
LOG_LINES = 20


def _options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"python -m {__package__}")
    parser.add_argument(
        "--device",
        nargs="+",
        choices=[*targets.TARGETS, "cuda", "tpu"],
        help="h100 and v5e only compile; cuda and tpu run on an attached device "
        "(default: the attached one, or else each whose compiler is installed)",
    )
    parser.add_argument("--workload", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    options = parser.parse_args(arguments)
    attached = targets.attached_platform()
    installed = [target for target in targets.TARGETS if targets.has_compiler(target)]
    options.device = options.device or ([attached] if attached else installed)
    missing = [name for name in options.device if name in targets.TARGETS.keys() - installed]
    if missing or not options.device:
        names = " or ".join(missing or targets.TARGETS)
        parser.error(f"no compiler for {names} is installed; see docs/accelerators.md")
    return options


def _take(name: str, where: str, user: Mapping[str, str], deadline: float) -> str | None:
    """Saves a measurement. Returns what went wrong, if anything did."""
    if where in targets.TARGETS:
        environment, timeout = targets.compiling_environment(where, user), None
    else:
        environment, timeout = targets.running_environment(where, user), deadline - time.monotonic()
    command = [sys.executable, "-m", MEASUREMENT, name, where]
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
    tables.keep(figures)
    return None if figures.get("agrees", True) else "it does not agree with the CPU"


def main(arguments: Sequence[str], user: Mapping[str, str]) -> int:
    """Runs the command. `user` is the environment that it was started in."""
    options = _options(arguments)
    deadline = time.monotonic() + ATTACHED_SECONDS
    status = 0
    for where in options.device:
        for name in options.workload:
            print(f"measuring: {name} for {where}", file=sys.stderr)
            if failure := _take(name, where, user, deadline):
                print(f"error: {name} for {where}: {failure}", file=sys.stderr)
                status = 1
    print_tables(tables.tables())
    return status
