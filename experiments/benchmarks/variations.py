"""Changed ADNs against the stock one."""

from typing import Any

from experiments.benchmarks.processes import kept, whole_run
from experiments.benchmarks.workloads import U_U
from experiments.output import publish

VARIATIONS = {
    "κ per layer, 2% and 1%": {"model.kappa": "0.02,0.01"},
    "gating by the maximum": {"model.gating": "max"},
    "gating by attention": {"model.gating": "attention"},
    "boosting at 1": {"model.boost": 1},
    "a cosine schedule": {"train.schedule": "cosine"},
    "clipping at 1": {"train.clip_norm": 1},
}
_FIXED_LENGTH = U_U | {"train.target_accuracy": None, "train.max_epochs": 8}


def variations() -> list[list[str]]:
    def timed(name: str, changes: dict[str, Any]) -> dict[str, Any]:
        return kept(f"ADN, {name}", lambda: whole_run("parity1", _FIXED_LENGTH | changes, 1))

    table = [["Parity1 U_U with", "Engine", "Seconds an epoch", "Against the stock ADN"]]
    stock = timed("no change", {})["epoch_seconds"]
    for name, changes in ({"no change": {}} | VARIATIONS).items():
        own = timed(name, changes)
        seconds = own["epoch_seconds"]
        table.append([name, own["engine"], f"{seconds:.3f}", f"{seconds / stock:.2f}×"])
    return table


def main() -> None:
    publish("performance", "variations", variations())
