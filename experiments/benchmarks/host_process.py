"""One of the processes that `experiments.benchmarks.hosts` starts.

It reaches into the package's private code, since no public hook runs around a save.
"""

import contextlib
import json
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import jax

import adn_jax as adn
from adn_jax.config.sweeps import Run
from adn_jax.sweep.wave import Wave
from adn_jax.sweep.workers import Workers
from experiments.benchmarks.hosts import HOSTS, get_config
from experiments.benchmarks.saved import Figures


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
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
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
    adn.join_hosts(address, HOSTS, number)
    with contextlib.suppress(adn.Interrupted):
        adn.run(
            get_config(runs),
            Path(scratch, f"host{number}"),
            devices=runs // HOSTS,
            on_scalars=lambda *_: signal.raise_signal(signal.SIGTERM),
            quiet=True,
        )
    return meter.figures


if __name__ == "__main__":
    print(json.dumps(host(*json.loads(sys.argv[1]))))
