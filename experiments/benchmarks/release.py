"""This version against the first release, and changed ADNs against the stock one."""

import functools
import io
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from experiments.benchmarks.processes import kept, median_of, timed_process, whole_run
from experiments.benchmarks.workloads import (
    ADDITION,
    MODULAR,
    PARITY,
    SETTLED_AFTER,
    U_U,
    WORKLOADS,
    our_run,
)
from experiments.harness import ROOT, publish

RELEASE = "c7900f0"
Figures = dict[str, Any]
VARIATIONS = {
    "κ per layer, 2% and 1%": {"model.kappa": "0.02,0.01"},
    "gating by the maximum": {"model.gating": "max"},
    "gating by attention": {"model.gating": "attention"},
    "boosting at 1": {"model.boost": 1},
    "a cosine schedule": {"train.schedule": "cosine"},
    "clipping at 1": {"train.clip_norm": 1},
}
_FIXED_LENGTH = U_U | {"train.target_accuracy": None, "train.max_epochs": 8}


def _in_release(take: Callable[[Path], Figures]) -> Figures:
    """`take` gets a folder with the release's package, from this repository's history."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "adn_jax"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        return take(Path(folder))


def _demo(package: Path) -> Figures:
    def once() -> Figures:
        with tempfile.TemporaryDirectory() as out:
            return timed_process(
                ["-m", "adn_jax", "run", "demo", "--quiet", "--out", out], package
            )[1]

    return median_of(3, once)


def _released_run(name: str, package: Path) -> Figures:
    work = WORKLOADS[name]
    if name == ADDITION["mlp"]:  # Its dense engine takes the same time for every epoch.
        return whole_run(work.preset, work.changes | {"train.max_epochs": 8}, 1, package=package)
    return median_of(work.repeats, lambda: whole_run(*work[:3], package=package))


def _row(label: str, before: Figures, now: Figures, key: str, aim: float) -> list[str]:
    times = [f"{figures[key]:.3g}" for figures in (before, now)]
    memory = f"{before['peak_gb']:.1f} → {now['peak_gb']:.1f}"
    return [label, *times, f"**{before[key] / now[key]:.2f}×**", f"{aim:g}×", memory]


def against_release() -> list[list[str]]:
    table = [["Work", f"{RELEASE}, s", "Now, s", "Speed-up", "Aim", "Peak GB"]]
    before = kept(f"{RELEASE}: demo", lambda: _in_release(_demo))
    table.append(
        _row("The demo command", before, kept("demo", lambda: _demo(ROOT)), "seconds", 1.5)
    )
    aims = {PARITY: 1.7, MODULAR: 5, ADDITION["c_c"]: 3, ADDITION["mlp"]: 6}
    for name, aim in aims.items():
        take = functools.partial(_in_release, functools.partial(_released_run, name))
        before, now = kept(f"{RELEASE}: {name}", take), our_run(name)
        if name in ADDITION.values():
            label = f"{name.partition(',')[0]}, an epoch after the first {SETTLED_AFTER}"
            table.append(_row(label, before, now, "epoch_seconds", aim))
        else:
            table.append(_row(name, before, now, "seconds", aim))
    return table


def variations() -> list[list[str]]:
    def timed(name: str, changes: dict[str, Any]) -> Figures:
        return kept(f"ADN, {name}", lambda: whole_run("parity1", _FIXED_LENGTH | changes, 1))

    table = [["Parity1 U_U with", "Engine", "Seconds an epoch", "Against the stock ADN"]]
    stock = timed("no change", {})["epoch_seconds"]
    for name, changes in ({"no change": {}} | VARIATIONS).items():
        own = timed(name, changes)
        seconds = own["epoch_seconds"]
        table.append([name, own["engine"], f"{seconds:.3f}", f"{seconds / stock:.2f}×"])
    return table


def main() -> None:
    publish("performance", "release", against_release())
    publish("performance", "variations", variations())
