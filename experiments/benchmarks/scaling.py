"""Times Parity1 U_U against width, tasks, seeds, κ and probes.

    python -m experiments.benchmarks.scaling
    adn run experiments/benchmarks/scaling.py

Measuring takes about 9 minutes on two cores, and needs Linux. `adn run` trains the four widths,
without timing them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.processes import on_every_core, whole_run
from experiments.benchmarks.saved import BENCHMARKS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables

FIXED = {"variants": "u_u", "seeds": 2, "train.target_accuracy": None, "train.max_epochs": 3}
LONGER = FIXED | {"train.max_epochs": 8, "seeds": 8}
WIDTHS = {
    f"width {width:,}": {"model.hidden": [width] * 2, "model.kappa": 20 / width}
    for width in (512, 2048, 4096, 8192)
}
MANY_TASKS = WIDTHS["width 512"] | {
    "task.supports": "random",
    "task.context_size": 2000,
    "task.task_vector_size": 2000,
    "model.segments": 4,
}
# Each sweep has its changes to the preset, and the variables of its process.
SWEEPS: dict[str, tuple[dict[str, Any], dict[str, str]]] = {
    **{name: (FIXED | changes, {}) for name, changes in WIDTHS.items()},
    **{
        f"{count} tasks, width 512": (FIXED | MANY_TASKS | {"task.num_tasks": count}, {})
        for count in (4, 20, 100)
    },
    "20 seeds": (FIXED | {"seeds": 20}, {}),
    "no C++ kernels": (FIXED, {"ADN_JAX_KERNELS": "off"}),
    "8 seeds, 8 epochs a task": (LONGER, {}),
    "the same with probes": (LONGER | {"record.probes": "activations,gates,movement"}, {}),
}
KAPPAS = (0.01, 0.1, 0.3, 1.0)
# Each row of the table on κ has an engine, and the value of ADN_JAX_KERNELS.
ENGINES = {
    "sparse": ("sparse", "on"),
    "sparse, pure JAX": ("sparse", "off"),
    "dense": ("dense", "on"),
}
TIMED_ROWS = 2000


def get_config() -> ConfigDict:
    widths = [{"name": name} | changes for name, changes in WIDTHS.items()]
    return adn.preset("parity1", FIXED | {"sweep": widths})


def epoch_name(kappa: float, engine: str, kernels: str) -> str:
    return f"κ {kappa}, {engine}, kernels {kernels}"


def measurements() -> dict[str, Callable[[], Figures]]:
    takers = {
        name: partial(whole_run, "parity1", changes, **variables)
        for name, (changes, variables) in SWEEPS.items()
    }
    for engine, kernels in ENGINES.values():
        for kappa in KAPPAS:
            takers[epoch_name(kappa, engine, kernels)] = partial(
                on_every_core, "ours.time_epoch", kappa, engine, TIMED_ROWS, ADN_JAX_KERNELS=kernels
            )
    return takers


def tables() -> Tables:
    saved = load(BENCHMARKS)
    scaling = [["Change", "Epochs", "Seconds", "Of that compiling", "Peak GB", "Programs compiled"]]
    for name in SWEEPS:
        own = saved[name]
        times = [f"{own[key]:.1f}" for key in ("seconds", "compile_seconds", "peak_gb")]
        scaling.append([name, own["epochs"], *times, own["compilations"]])
    by_kappa = [["Engine", *(f"κ {kappa:.0%}" for kappa in KAPPAS)]]
    for label, (engine, kernels) in ENGINES.items():
        seconds = [saved[epoch_name(kappa, engine, kernels)]["epoch_seconds"] for kappa in KAPPAS]
        by_kappa.append([label, *(f"{value:.2f}" for value in seconds)])
    return {"scaling": scaling, "kappa": by_kappa}


def main() -> None:
    take_missing(BENCHMARKS, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
