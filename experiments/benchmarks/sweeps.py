"""Times the sweep itself: across cores, per run, and beside the pure core.

    python -m experiments.benchmarks.sweeps
    adn run experiments/benchmarks/sweeps.py

Measuring takes about 12 minutes on two cores, and needs Linux. `adn run` trains the sixteen seeds,
without timing them.
"""

from collections.abc import Callable
from functools import partial

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.processes import cores, measure, whole_run
from experiments.benchmarks.saved import RESULTS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables

PATH = RESULTS / "sweeps.json"
SIXTEEN = {"variants": "u_u", "seeds": 16}
TINY = {
    "variants": "mlp",
    "task.num_samples": 100,
    "task.task_vector": "none",
    "model.hidden": 8,
    "train.target_accuracy": None,
    "train.max_epochs": 1,
}
ONE_RUN = {
    "sparse": {"variants": "u_u", "seeds": 1},
    "dense": {"variants": "mlp", "seeds": 1, "model.hidden": "512,512"},
}
ON_ONE_CORE, ON_TWO_CORES = "the same on one core", "16 seeds, until each task generalises"
# Each row of the table compares two measurements.
PAIRS = {
    "16 Parity1 U_U seeds: one core, two cores": (ON_ONE_CORE, ON_TWO_CORES),
    "Tiny MLPs: 20,000 runs, 2,000 runs": ("20000 tiny runs", "2000 tiny runs"),
    **{
        f"One run on the {engine} engine: `learner.train`, `adn.run`": (
            f"{engine}, time_train",
            f"{engine}, time_sweep",
        )
        for engine in ONE_RUN
    },
}


def get_config() -> ConfigDict:
    return adn.preset("parity1", SIXTEEN)


def measurements() -> dict[str, Callable[[], Figures]]:
    takers = {
        ON_ONE_CORE: lambda: whole_run("parity1", SIXTEEN, on_cores=cores()[:1]),
        ON_TWO_CORES: lambda: whole_run("parity1", SIXTEEN, on_cores=cores()[:2]),
    }
    for seeds in (20_000, 2000):
        takers[f"{seeds} tiny runs"] = partial(whole_run, "parity1", TINY | {"seeds": seeds})
    for engine, changes in ONE_RUN.items():
        takers[f"{engine}, time_train"] = partial(measure, "ours.time_train", engine)
        takers[f"{engine}, time_sweep"] = partial(whole_run, "parity1", changes)
    return takers


def tables() -> Tables:
    saved = load(PATH)
    table = [["Whole processes", "First, s", "Second, s", "Ratio"]]
    for label, names in PAIRS.items():
        first, second = (saved[name]["seconds"] for name in names)
        table.append([label, f"{first:.1f}", f"{second:.1f}", f"{first / second:.2f}"])
    return {"sweeps": table}


def main() -> None:
    take_missing(PATH, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
