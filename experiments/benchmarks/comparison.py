"""Whole sweeps, against PyTorch and our dense engine on the same cores and number of steps."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from experiments.benchmarks.processes import CORES, kept, measure
from experiments.benchmarks.workloads import WORKLOADS, Workload
from experiments.harness import publish


def pytorch(work: Workload, compiled: bool) -> dict[str, Any]:
    """One process per core, all at once; the fastest one counts."""

    def on(core: int) -> dict[str, Any]:
        return measure("pytorch.time_steps", work.preset, work.changes, compiled, cores=[core])

    with ThreadPoolExecutor(len(CORES)) as pool:
        return min(pool.map(on, CORES), key=lambda own: own["epoch_seconds"])


def row(name: str, work: Workload) -> list[str]:
    ours = kept(name, lambda: measure("ours.time_sweep", work.preset, work.changes))
    each = name.rpartition(",")[0]  # A step costs the same at any number of seeds.
    baselines = {
        label: kept(f"{each}: {label}", lambda c=compiled: pytorch(work, c))["epoch_seconds"]
        for label, compiled in (("eager", False), ("compiled", True))
    }
    best = min(baselines, key=lambda label: baselines[label])
    # The scaled times assume that the runs share out over the cores without loss.
    epochs, dense = ours["epochs"] / len(CORES), "the same"
    if ours["engine"] == "sparse":
        rows = 2000 if work.preset == "parity1" else None
        arguments = work.preset, work.changes | {"train.engine": "dense"}, rows
        timed = kept(f"{each}: dense", lambda: measure("ours.time_epoch", *arguments))
        dense = f"{timed['epoch_seconds'] * epochs:,.0f}"
    ratio = baselines[best] * epochs / ours["seconds"]
    return [
        name,
        f"{ours['epochs']:,}",
        f"{ours['seconds']:.1f}",
        f"{ours['compile_seconds']:.1f}",
        f"{ours['peak_gb']:.1f}",
        dense,
        f"{baselines[best] * epochs:,.0f} ({best})",
        f"**{ratio:.1f}×**",
        f"{work.target:g}×, {'met' if ratio >= work.target else 'missed'}",
    ]


def main() -> None:
    header = ["Work", "Epochs", "Ours, s", "Of that compiling", "Peak GB", "Dense engine, s"]
    header += ["PyTorch, s", "Speed-up", "Aim"]
    publish("performance", "comparison", [header, *(row(*item) for item in WORKLOADS.items())])
