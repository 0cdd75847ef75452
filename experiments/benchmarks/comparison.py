"""Times whole sweeps against PyTorch, on the same cores and for the same number of steps.

    python -m experiments.benchmarks.comparison
    adn run experiments/benchmarks/comparison.py

Measuring takes about 18 minutes on two cores, and needs Linux and PyTorch. `adn run` trains the
first workload, without timing it.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.baselines import BASELINES, time_pytorch
from experiments.benchmarks.processes import median_of, timed_process, whole_run
from experiments.benchmarks.saved import BENCHMARKS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables


class Workload(NamedTuple):
    preset: str
    changes: dict[str, Any]
    skipped: int | None = None  # If given, single epochs are timed too, after this many.
    repeats: int = 1


SETTLED_AFTER = 200  # After this many epochs of Modular Addition, few neurons still fire.
PARITY = "Parity1 U_U, 8 seeds"
MLP = "Parity1 MLP, 2 seeds"
MODULAR = "Modular nets, 1,024 seeds"
ADDITION = {
    "c_c": "Modular Addition C_C, 2 seeds of 250 epochs",
    "mlp": "Modular Addition MLP, 2 seeds of 250 epochs",
}
_FIRST_SUM = {"seeds": 2, "task.primes": 113, "train.max_epochs": 250}
U_U = {"variants": "u_u", "seeds": 2}
WORKLOADS = {
    PARITY: Workload("parity1", U_U | {"seeds": 8}, repeats=3),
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
    MLP: Workload("parity1", {"variants": "mlp", "seeds": 2}),
    MODULAR: Workload("boolean_12", {"variants": "modular", "seeds": 1024}),
}


def get_config() -> ConfigDict:
    return adn.preset(WORKLOADS[PARITY].preset, WORKLOADS[PARITY].changes)


def baseline_name(name: str, baseline: str) -> str:
    """Leaves the seeds out of a workload's name, since a step costs the same for any number."""
    return f"{name.rpartition(', ')[0]}: {baseline}"


def time_demo(**variables: str) -> Figures:
    with tempfile.TemporaryDirectory() as out:
        _, figures = timed_process(
            ["-P", "-m", "adn_jax", "run", "demo", "--quiet", "--out", out], **variables
        )
    return figures


def measurements() -> dict[str, Callable[[], Figures]]:
    takers = {"demo": partial(median_of, 3, time_demo)}
    for name, work in WORKLOADS.items():
        ours = partial(whole_run, work.preset, work.changes, work.skipped)
        takers[name] = partial(median_of, work.repeats, ours)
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
    demo = saved["demo"]
    table = [["Work", "Seconds"], ["`adn run demo`, from an empty cache", f"{demo['seconds']:.1f}"]]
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
