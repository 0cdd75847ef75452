"""Times Parity1 U_U against width, tasks, seeds, κ and probes.

    python -m experiments.benchmarks.scaling
    adn run experiments/benchmarks/scaling.py

Measuring takes about 9 minutes on two cores, and needs Linux. `adn run` trains the four widths,
without timing them.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.processes import measure, on_every_core
from experiments.benchmarks.saved import RESULTS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables

PATH = RESULTS / "scaling.json"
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


def parity_tasks(rows: int) -> adn.tasks.Tasks:
    return adn.tasks.with_cues(adn.tasks.parity(0, num_samples=rows), 0)


def time_epoch(kappa: float, engine: str) -> Figures:
    """Times U_U's second epoch on `TIMED_ROWS` rows, and scales that to the rows of `parity1`."""
    config, tasks = adn.preset("parity1"), parity_tasks(TIMED_ROWS)
    train = config.train
    optimizer = optax.adamw(train.learning_rate, *train.betas, weight_decay=train.weight_decay)
    model = adn.models.ADN(1, kappa=kappa)
    learner = adn.learner(model, optimizer, engine=engine, max_epochs=train.max_epochs)
    state, _ = jax.block_until_ready(learner.epoch(learner.init(jax.random.key(0), tasks), tasks))
    started = time.perf_counter()
    jax.block_until_ready(learner.epoch(state, tasks))
    seconds = time.perf_counter() - started
    return {"epoch_seconds": seconds * config.task.num_samples / TIMED_ROWS}


def epoch_name(kappa: float, engine: str, kernels: str) -> str:
    return f"κ {kappa}, {engine}, kernels {kernels}"


def measurements() -> dict[str, Callable[[], Figures]]:
    takers = {
        name: partial(measure, "whole_run.time_sweep", "parity1", changes, **variables)
        for name, (changes, variables) in SWEEPS.items()
    }
    for engine, kernels in ENGINES.values():
        for kappa in KAPPAS:
            takers[epoch_name(kappa, engine, kernels)] = partial(
                on_every_core, "scaling.time_epoch", kappa, engine, ADN_JAX_KERNELS=kernels
            )
    return takers


def tables() -> Tables:
    saved = load(PATH)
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
    take_missing(PATH, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
