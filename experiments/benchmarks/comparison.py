"""Whole sweeps, against PyTorch on the same cores and number of steps."""

import tempfile
from typing import Any

from experiments.benchmarks.processes import CORES, kept, median_of, on_every_core, timed_process
from experiments.benchmarks.workloads import ADDITION, SETTLED_AFTER, WORKLOADS, Workload, our_run
from experiments.output import publish


def row(name: str, work: Workload) -> list[str]:
    ours = our_run(name)
    each = name.rpartition(", ")[0]  # A step costs the same at any number of seeds.
    baselines = {
        label: kept(
            f"{each}: {label}",
            lambda c=compiled: on_every_core("pytorch.time_steps", work.preset, work.changes, c),
        )["epoch_seconds"]
        for label, compiled in (("eager", False), ("compiled", True))
    }
    best = min(baselines, key=lambda label: baselines[label])
    # The scaled times assume that the runs share out over the cores without loss.
    epochs = ours["epochs"] / len(CORES)
    ratio = baselines[best] * epochs / ours["seconds"]
    return [
        name,
        ours["engine"],
        f"{ours['epochs']:,}",
        f"{ours['seconds']:.1f}",
        f"{ours['compile_seconds']:.1f}",
        f"{ours['peak_gb']:.1f}",
        f"{baselines[best] * epochs:,.0f} ({best})",
        f"**{ratio:.1f}×**",
    ]


def _demo() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        _, figures = timed_process(["-m", "adn_jax", "run", "demo", "--quiet", "--out", out])
    return figures


def other_times() -> list[list[str]]:
    demo = kept("demo", lambda: median_of(3, _demo))
    table = [["Work", "Seconds"], ["`adn run demo`, from an empty cache", f"{demo['seconds']:.1f}"]]
    for name in ADDITION.values():
        label = f"{name.partition(',')[0]}: one epoch on one core, after the first {SETTLED_AFTER}"
        table.append([label, f"{our_run(name)['epoch_seconds']:.2f}"])
    return table


def main() -> None:
    header = ["Work", "Engine", "Epochs", "Ours, s", "Of that compiling", "Peak GB"]
    header += ["PyTorch, s", "Speed-up"]
    publish("performance", "comparison", [header, *(row(*item) for item in WORKLOADS.items())])
    publish("performance", "other times", other_times())
