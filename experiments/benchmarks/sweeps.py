"""What the sweep itself costs: across cores, per run, and beside the core."""

import functools
from typing import Any

from experiments.benchmarks.processes import CORES, kept, measure, whole_run
from experiments.benchmarks.workloads import U_U
from experiments.harness import SAVED
from experiments.output import publish

PATH = SAVED / "sweeps.json"
SIXTEEN = U_U | {"seeds": 16}
TINY = {
    "variants": "mlp",
    "task.num_samples": 100,
    "task.task_vector": "none",
    "model.hidden": 8,
    "train.target_accuracy": None,
    "train.max_epochs": 1,
}
ONE_RUN = {
    "sparse": U_U | {"seeds": 1},
    "dense": {"variants": "mlp", "seeds": 1, "model.hidden": "512,512"},
}


def seconds(name: str, function: str, changes: dict[str, Any], cores: list[int] = CORES) -> float:
    timer = (
        whole_run if function == "time_sweep" else functools.partial(measure, f"ours.{function}")
    )
    take = functools.partial(timer, "parity1", changes, cores=cores)
    return kept(name, take, PATH)["seconds"]


def main() -> None:
    pairs = {
        "16 Parity1 U_U seeds: one core, two cores": (
            seconds("the same on one core", "time_sweep", SIXTEEN, CORES[:1]),
            seconds("16 seeds, until each task generalises", "time_sweep", SIXTEEN, CORES[:2]),
        ),
        "Tiny MLPs: 20,000 runs, 2,000 runs": tuple(
            seconds(f"{seeds} tiny runs", "time_sweep", TINY | {"seeds": seeds})
            for seeds in (20_000, 2000)
        ),
    }
    for engine, changes in ONE_RUN.items():
        pairs[f"One run on the {engine} engine: `learner.train`, `adn.run`"] = tuple(
            seconds(f"{engine}, {way}", way, changes) for way in ("time_train", "time_sweep")
        )
    rows = [[name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"] for name, (a, b) in pairs.items()]
    publish("performance", "sweeps", [["Whole processes", "First, s", "Second, s", "Ratio"], *rows])


if __name__ == "__main__":
    main()
