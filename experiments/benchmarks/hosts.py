"""Two hosts save and resume published-size runs that are all in progress.

    python -m experiments.benchmarks.hosts
    adn run experiments/benchmarks/hosts.py

Measuring needs Linux, about 14 GB of memory and 10 GB of temporary disk. It replaces the saved
measurements. `adn run` trains the larger sweep on one host, to its end.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.saved import RESULTS, Figures, environment, load
from experiments.common.files import ROOT, write_json
from experiments.common.tables import Tables, print_tables

PATH = RESULTS / "hosts.json"
HOSTS = 2
SWEEP_SIZES = (32, 8)
# Few rows make an epoch cheap, and leave the state as large as ever.
CHANGES = {"variants": "u_u", "task.num_samples": 200, "train.target_accuracy": None}
# As docs/clusters.md says, saves are this far apart by default, or further if they are slow.
LEAST_INTERVAL_SECONDS = 60
TRAINING_PER_SAVE = 15


def get_config(runs: int = SWEEP_SIZES[0]) -> ConfigDict:
    return adn.preset("parity1", CHANGES | {"seeds": runs})


def launch(runs: int, scratch: str) -> list[Figures]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = []
    for number in range(HOSTS):
        arguments = json.dumps([address, number, runs, scratch])
        command = [sys.executable, "-m", "experiments.benchmarks.host_process", arguments]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT))
    try:
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            time.sleep(0.5)
        if any(codes):
            raise RuntimeError(f"the hosts ended with {codes}; -9 may mean too little memory")
        return [json.loads(process.communicate()[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()


def measure(runs: int) -> list[Figures]:
    measurements = []
    with tempfile.TemporaryDirectory() as scratch:
        for epoch, start in enumerate(("new", "resumed"), 1):
            print(f"measuring: {runs} {start} runs", file=sys.stderr)
            for number, figures in enumerate(launch(runs, scratch)):
                if figures.pop("epochs") != [epoch] * (runs // HOSTS):
                    raise RuntimeError(f"host {number}'s {start} runs are not at epoch {epoch}")
                measurements.append({"runs": runs, "start": start, "host": number} | figures)
    return measurements


def row(figures: Figures) -> list[Any]:
    state, seconds = figures["state_bytes"], figures["save_seconds"]
    interval = max(LEAST_INTERVAL_SECONDS, TRAINING_PER_SAVE * seconds)
    return [
        f"{figures['runs']}, {figures['start']}",
        figures["host"],
        f"{state / 1e9:.2f}",
        f"{figures['peak_bytes'] / 1e9:.2f}",
        f"{figures['save_bytes'] / state:z.2f}",
        f"{seconds:.1f}",
        f"{figures['save_cpu_seconds']:.1f}",
        f"{seconds / interval:.1%} of {interval:.0f} s",
    ]


def tables() -> Tables:
    header = ["Runs", "Host", "Its state, GB", "Its peak, GB", "A save's memory / state"]
    header += ["A save, s", "Of that CPU, s", "Share of the interval"]
    return {"hosts": [header, *map(row, load(PATH)["measurements"])]}


def main() -> None:
    here = environment() | {"processes": HOSTS}
    measurements = []
    for runs in SWEEP_SIZES:
        measurements += measure(runs)
        write_json(PATH, {"environment": here, "measurements": measurements})
    print_tables(tables())


if __name__ == "__main__":
    main()
