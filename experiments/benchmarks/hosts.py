"""Two hosts save and resume published-size runs that are all in progress. Linux only.

`python -m experiments.benchmarks.hosts` needs about 14 GB of memory and 10 GB of temporary disk.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import jax

import adn_jax as adn
from adn_jax.config.study import Run
from adn_jax.store.environment import environment
from adn_jax.store.files import write_json
from adn_jax.sweep.hosts import joined
from adn_jax.sweep.wave import Wave
from adn_jax.sweep.workers import Workers, seconds_between_saves
from experiments.harness import ROOT, SAVED
from experiments.output import publish

HOSTS = 2
SWEEP_SIZES = (32, 8)
# Few rows make an epoch cheap, and leave the state as large as ever.
CHANGES = {"variants": "u_u", "task.num_samples": 200, "train.target_accuracy": None}
Figures = dict[str, Any]


def _memory(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


class Meter:
    """Holds each worker after one epoch until all are there, and measures their saves as one."""

    def __init__(self, workers: int, arrivals: Path, number: int) -> None:
        self.arrivals, self.number = arrivals, number
        self.figures: Figures = {}
        self.states: list[int] = []
        self.epochs: list[int] = []
        self.trained = threading.Barrier(workers, self.start)
        self.saved = threading.Barrier(workers, self.stop)

    def install(self) -> None:
        advance, save = Wave.advance, Workers.save

        def advance_once(wave: Wave, epochs: int, every: int | None) -> None:
            advance(wave, epochs, every)
            self.states.append(sum(leaf.nbytes for leaf in jax.tree.leaves(wave.state)))
            self.epochs += wave.position.epoch.tolist()
            self.trained.wait()

        def save_together(workers: Workers, runs: Sequence[Run], wave: Wave) -> None:
            save(workers, runs, wave)
            self.saved.wait()

        mock.patch.object(Wave, "advance", advance_once).start()
        mock.patch.object(Workers, "save", save_together).start()

    def start(self) -> None:
        (self.arrivals / str(self.number)).touch()
        while len(list(self.arrivals.iterdir())) < HOSTS:
            time.sleep(0.1)
        self.peak_before = _memory("VmHWM")
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        self.resident = _memory("VmRSS")
        self.started, self.cpu_started = time.perf_counter(), time.process_time()

    def stop(self) -> None:
        self.figures = {
            "state_bytes": sum(self.states),
            "peak_bytes": max(self.peak_before, _memory("VmHWM")),
            "save_bytes": _memory("VmHWM") - self.resident,
            "save_seconds": time.perf_counter() - self.started,
            "save_cpu_seconds": time.process_time() - self.cpu_started,
            "load": os.getloadavg()[0],
            "epochs": self.epochs,
        }


def host(address: str, number: int, runs: int, scratch: str) -> Figures:
    """Trains this host's runs, a worker each, for one more epoch, in a folder of its own."""
    arrivals = Path(scratch, "arrivals", address)
    arrivals.mkdir(parents=True, exist_ok=True)
    meter = Meter(runs // HOSTS, arrivals, number)
    meter.install()
    with joined(address, HOSTS, number, None), contextlib.suppress(adn.Interrupted):
        adn.run(
            adn.preset("parity1", CHANGES | {"seeds": runs}),
            Path(scratch, f"host{number}"),
            devices=runs // HOSTS,
            on_scalars=lambda *_: signal.raise_signal(signal.SIGTERM),
            quiet=True,
        )
    return meter.figures


def launch(runs: int, scratch: str) -> list[Figures]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = []
    for number in range(HOSTS):
        arguments = json.dumps([address, number, runs, scratch])
        command = [sys.executable, "-m", "experiments.benchmarks.hosts", arguments]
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
    interval = seconds_between_saves(seconds)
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


def main() -> None:
    header = ["Runs", "Host", "Its state, GB", "Its peak, GB", "A save's memory / state"]
    header += ["A save, s", "Of that CPU, s", "Share of the interval"]
    here = environment(HOSTS)
    measurements = []
    for runs in SWEEP_SIZES:
        measurements += measure(runs)
        write_json(SAVED / "hosts.json", {"environment": here, "measurements": measurements})
        publish("clusters", "hosts", [header, *map(row, measurements)])


if __name__ == "__main__":
    if sys.argv[1:]:  # One of the processes that `launch` starts.
        print(json.dumps(host(*json.loads(sys.argv[1]))))
    else:
        main()
