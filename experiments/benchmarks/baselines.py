"""Times PyTorch in one lasting process on each core, so that all samples share one start-up."""

import contextlib
import functools
import json
import os
import subprocess
import sys
from typing import Any

from experiments.benchmarks.processes import cores
from experiments.benchmarks.saved import Figures
from experiments.common.files import ROOT

BASELINE_PYTHON = os.environ.get("BASELINE_PYTHON", sys.executable)  # It must have PyTorch.
BASELINES = {"eager": False, "compiled": True}  # The values say whether `torch.compile` is used.


@functools.cache
def _process(core: int) -> subprocess.Popen[str]:
    """Starts a process that waits for work, and ends when this one does."""
    return subprocess.Popen(
        ["taskset", "-c", str(core), BASELINE_PYTHON, "-m", __spec__.name],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def time_pytorch(preset: str, changes: dict[str, Any], compiled: bool) -> Figures:
    """Times an epoch on every core at once, and returns the fastest."""
    processes = [_process(core) for core in cores()]
    for process in processes:
        print(json.dumps([preset, changes, compiled]), file=process.stdin, flush=True)
    answers = [process.stdout.readline() for process in processes]
    if not all(answers):
        sys.exit("PyTorch could not be timed. Install '.[benchmark]', or set BASELINE_PYTHON.")
    return min(map(json.loads, answers), key=lambda timed: timed["epoch_seconds"])


def _serve() -> None:
    import torch

    from experiments.benchmarks import pytorch, pytorch_strategies

    for request in sys.stdin:
        preset, changes, compiled = json.loads(request)
        module = pytorch_strategies if "train.strategy" in changes else pytorch
        torch.compiler.reset()  # After a few compilations of one function, it would run eagerly.
        with contextlib.redirect_stdout(sys.stderr):
            figures = module.time_steps(preset, changes, compiled)
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    _serve()
