"""Whole sweeps, against PyTorch on the same cores and number of steps."""

from experiments.benchmarks.processes import CORES, kept, on_every_core
from experiments.benchmarks.workloads import WORKLOADS, Workload, our_run
from experiments.harness import publish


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


def main() -> None:
    header = ["Work", "Engine", "Epochs", "Ours, s", "Of that compiling", "Peak GB"]
    header += ["PyTorch, s", "Speed-up"]
    publish("performance", "comparison", [header, *(row(*item) for item in WORKLOADS.items())])
