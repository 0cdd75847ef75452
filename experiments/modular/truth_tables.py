"""Whole truth tables under the preset `truth_table`, and what its two tuned settings change.

    python -m experiments.modular.truth_tables
    adn run experiments/modular/truth_tables.py

Training takes about 6 core-minutes. `adn run` trains the 2-bit adder.
"""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.runs import Run, grouped
from experiments.common.tables import Tables, print_tables

STUDY_VALUES = (0.1, 1e-4)  # These are the selection rate and the decay of `boolean_12`.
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
# The preset carries what the search chose, so the search must not depend on those values.
NO_PRESET_VALUES = {key: values[0] for key, values in GRID.items()}


def table_file(file: str) -> dict[str, Any]:
    return {"task.files": str(Path(__file__).parent / "tables" / file)}


def circuit_of(results: adn.Results, run: Run) -> dict[str, int]:
    tasks = results.tasks(run)
    table = tasks.batch(tasks.train, 0)
    circuit = adn.probes.read_circuit(*results.model(run), task=0, inputs=table.x.shape[1])
    right = np.all(circuit(table.x) == table.labels, axis=1)
    return {"with_table": right.sum(), "table_rows": len(right), "gates": len(circuit.logic.gates)}


SEARCH = {
    name: Arm(
        f"modular/table_{file.partition('.')[0]}_search",
        "truth_table",
        table_file(file) | SINGLE_STARTS | NO_PRESET_VALUES,
        keep=("train_accuracy",),
    )
    for name, file in FILES.items()
}
FITTED = {
    name: Arm(
        f"modular/table_{file.partition('.')[0]}",
        "truth_table",
        table_file(file) | {"seeds": 5, "record.weights": True},
        circuit_of,
        ("train_accuracy",),
    )
    for name, file in FILES.items()
}
ARMS = [*SEARCH.values(), *FITTED.values()]


def get_config() -> ConfigDict:
    return FITTED["2-bit adder"].config()


def exact_fractions(name: str) -> dict[tuple[float, ...], float]:
    """Returns the fraction of single starts that get every row right, by the grid's values."""
    points = grouped(SEARCH[name].runs(), lambda run: tuple(run["overrides"][key] for key in GRID))
    return {key: fmean(run["train_accuracy"] == 1 for run in runs) for key, runs in points.items()}


def chosen() -> dict[str, float]:
    """Returns the values under which 64 starts would fit the most tables."""
    fractions = [exact_fractions(name) for name in FILES]
    best = max(fractions[0], key=lambda key: sum(1 - (1 - own[key]) ** 64 for own in fractions))
    return dict(zip(GRID, best, strict=True))


def tables() -> Tables:
    header = ["Table", "Exact starts, at `boolean_12`'s values", "At `truth_table`'s"]
    table = [[*header, "Seeds fitted exactly by 64 starts", "Gates in their circuits"]]
    for name in FILES:
        fractions, runs = exact_fractions(name), FITTED[name].runs()
        singles = [f"{fractions[key]:.0%}" for key in (STUDY_VALUES, tuple(chosen().values()))]
        exact = [run for run in runs if run["with_table"] == run["table_rows"]]
        gates = ", ".join(str(run["gates"]) for run in exact)
        table.append([name, *singles, f"{len(exact)} of {len(runs)}", gates])
    return {"tables": table}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
