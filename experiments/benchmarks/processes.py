"""Runs a measurement in a fresh process."""

import compileall
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from experiments.common.files import ROOT


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def timed_process(
    arguments: Sequence[str], on_cores: Sequence[int] | None = None, **variables: str
) -> tuple[bytes, dict[str, Any]]:
    """Runs Python with an empty cache, and returns its output, time and peak memory."""
    compileall.compile_dir(ROOT / "adn_jax", quiet=1)  # An installation does this too.
    with tempfile.TemporaryDirectory() as cache:
        environment = {"ADN_JAX_CACHE": cache, "PYTHONPATH": str(ROOT)} | variables
        pinned = ["taskset", "-c", ",".join(map(str, on_cores or cores()))]
        command = [*pinned, sys.executable, *arguments]
        started = time.perf_counter()
        child = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | environment, stdout=subprocess.PIPE
        )
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return output, {"seconds": seconds, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def measure(function: str, *arguments: Any, **options: Any) -> dict[str, Any]:
    """Calls this package's `module.function` in a `timed_process`, and joins their figures."""
    command = ["-m", __spec__.name, json.dumps([function, *arguments])]
    output, figures = timed_process(command, **options)
    return json.loads(output.splitlines()[-1]) | figures


def on_every_core(function: str, *arguments: Any, **variables: str) -> dict[str, Any]:
    """Times an epoch with one process on each core at once, and returns the fastest."""

    def on(core: int) -> dict[str, Any]:
        return measure(function, *arguments, on_cores=[core], **variables)

    with ThreadPoolExecutor(len(cores())) as pool:
        return min(pool.map(on, cores()), key=lambda timed: timed["epoch_seconds"])


if __name__ == "__main__":
    function, *own_arguments = json.loads(sys.argv[1])
    module, name = function.split(".")
    target = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    print(json.dumps(target(*own_arguments)))
