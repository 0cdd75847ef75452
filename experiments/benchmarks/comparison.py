"""Times larger sweeps than those of `releases` against PyTorch, on the same cores and steps.

    python -m experiments.benchmarks.comparison
    adn run experiments/benchmarks/comparison.py

Measuring takes about 13 minutes on two cores, and needs Linux and PyTorch. `adn run` trains the
first workload, without timing it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.baselines import BASELINES, time_pytorch
from experiments.benchmarks.processes import whole_run
from experiments.benchmarks.saved import BENCHMARKS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables


class Workload(NamedTuple):
    preset: str
    changes: dict[str, Any]
    skipped: int | None = None  # If given, single epochs are timed too, after this many.


SETTLED_AFTER = 200  # After this many epochs of Modular Addition, few neurons still fire.
ADDITION = {
    "c_c": "Modular Addition C_C, 2 seeds of 250 epochs",
    "mlp": "Modular Addition MLP, 2 seeds of 250 epochs",
}
_FIRST_SUM = {"seeds": 2, "task.primes": 113, "train.max_epochs": 250}
U_U = {"variants": "u_u", "seeds": 2}
WORKLOADS = {
    "Parity1, 10 tasks, κ 2.5%, 2 seeds": Workload(
        "parity1", U_U | {"task.num_tasks": 10, "model.kappa": 0.025}
    ),
    "Parity1, width 8,192, 20 winners, 2 seeds": Workload(
        "parity1", U_U | {"model.hidden": "8192,8192", "model.kappa": 20 / 8192}
    ),
    ADDITION["c_c"]: Workload(
        "modular_addition", _FIRST_SUM | {"variants": "c_c", "model.segments": 4}, SETTLED_AFTER
    ),
    ADDITION["mlp"]: Workload("modular_addition", _FIRST_SUM | {"variants": "mlp"}, SETTLED_AFTER),
}


def get_config() -> ConfigDict:
    first, *_ = WORKLOADS.values()
    return adn.preset(first.preset, first.changes)


def baseline_name(name: str, baseline: str) -> str:
    """Leaves the seeds out of a workload's name, since a step costs the same for any number."""
    return f"{name.rpartition(', ')[0]}: {baseline}"


def measurements() -> dict[str, Callable[[], Figures]]:
    takers = {}
    for name, work in WORKLOADS.items():
        takers[name] = partial(whole_run, *work)
        for baseline, compiled in BASELINES.items():
            takers[baseline_name(name, baseline)] = partial(
                time_pytorch, work.preset, work.changes, compiled
            )
    return takers


def row(saved: dict[str, Figures], name: str) -> list[str]:
    ours = saved[name]
    baselines = {label: saved[baseline_name(name, label)]["epoch_seconds"] for label in BASELINES}
    best = min(baselines, key=lambda label: baselines[label])
    # The scaled times assume that the runs spread over the cores without loss.
    epochs = ours["epochs"] / saved["environment"]["devices"]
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


def other_times(saved: dict[str, Figures]) -> list[list[str]]:
    table = [["Work", "Seconds"]]
    for name in ADDITION.values():
        label = f"{name.partition(',')[0]}: one epoch on one core, after the first {SETTLED_AFTER}"
        table.append([label, f"{saved[name]['epoch_seconds']:.2f}"])
    return table


def tables() -> Tables:
    saved = load(BENCHMARKS)
    header = ["Work", "Engine", "Epochs", "Ours, s", "Of that compiling", "Peak GB"]
    header += ["PyTorch, s", "Speed-up"]
    rows = [row(saved, name) for name in WORKLOADS]
    return {"comparison": [header, *rows], "other times": other_times(saved)}


def main() -> None:
    take_missing(BENCHMARKS, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
