"""Whole truth tables under the preset `truth_table`, and what its two tuned settings change."""

from statistics import fmean
from typing import Any

import numpy as np

import adn_jax as adn
from experiments.harness import ROOT, Study
from experiments.output import publish
from experiments.runs import Run, grouped

STUDY_VALUES = (0.1, 1e-4)  # The selection rate and the decay of `boolean_12`.
FILES = {
    "2-bit adder": "adder.csv",
    "majority of five": "majority.truth",
    "6-input multiplexer": "multiplexer.pla",
    "count of five bits": "count.truth",
}
GRID = {
    "train.selection_rate": (0.001, 0.003, 0.01, 0.03, 0.1),
    "train.weight_decay": (0.0, 1e-6, 1e-5, 1e-4),
}
SINGLE_STARTS = {"first_seed": 100, "seeds": 32, "train.restarts": 1, "sweep": GRID}
# The preset carries what the search chose, which is no part of the search.
NO_PRESET_VALUES = {key: values[0] for key, values in GRID.items()}


def table_file(file: str) -> dict[str, Any]:
    return {"task.files": str(ROOT / "experiments" / "tables" / file)}


def circuit_of(results: adn.Results, run: Run) -> dict[str, int]:
    tasks = results.tasks(run)
    table = tasks.batch(tasks.train, 0)
    circuit = adn.probes.read_circuit(*results.model(run), task=0, inputs=table.x.shape[1])
    right = np.all(circuit(table.x) == table.labels, axis=1)
    return {"with_table": right.sum(), "table_rows": len(right), "gates": len(circuit.logic.gates)}


SEARCH = {
    name: Study(
        f"table_{file.partition('.')[0]}_search",
        "truth_table",
        table_file(file) | SINGLE_STARTS | NO_PRESET_VALUES,
        keep=("train_accuracy",),
    )
    for name, file in FILES.items()
}
FITTED = {
    name: Study(
        f"table_{file.partition('.')[0]}",
        "truth_table",
        table_file(file) | {"seeds": 5, "record.weights": True},
        circuit_of,
        ("train_accuracy",),
    )
    for name, file in FILES.items()
}
STUDIES = [*SEARCH.values(), *FITTED.values()]


def exact_shares(name: str) -> dict[tuple[float, ...], float]:
    """By the grid's values, the share of single starts that get every row right."""
    points = grouped(SEARCH[name].runs(), lambda run: tuple(run["overrides"][key] for key in GRID))
    return {key: fmean(run["train_accuracy"] == 1 for run in runs) for key, runs in points.items()}


def chosen() -> dict[str, float]:
    """The values under which 64 starts would fit the most tables."""
    shares = [exact_shares(name) for name in FILES]
    best = max(shares[0], key=lambda key: sum(1 - (1 - own[key]) ** 64 for own in shares))
    return dict(zip(GRID, best, strict=True))


def main() -> None:
    header = ["Table", "Exact starts, at `boolean_12`'s values", "At `truth_table`'s"]
    table = [[*header, "Seeds fitted exactly by 64 starts", "Gates in their circuits"]]
    for name in FILES:
        shares, runs = exact_shares(name), FITTED[name].runs()
        singles = [f"{shares[key]:.0%}" for key in (STUDY_VALUES, tuple(chosen().values()))]
        exact = [run for run in runs if run["with_table"] == run["table_rows"]]
        gates = ", ".join(str(run["gates"]) for run in exact)
        table.append([name, *singles, f"{len(exact)} of {len(runs)}", gates])
    publish("modular", "tables", table)


if __name__ == "__main__":
    main()
