"""The wiring that the modular nets learn on tasks 1 and 2, with 64 restarts."""

import numpy as np

from adn_jax.probes.routing import Circuit, Unit
from adn_jax.report import circuit_diagrams
from adn_jax.report.tables import plus_minus
from adn_jax.store.content import Entry
from experiments.harness import publish, save
from experiments.studies.boolean import CIRCUITS

MODELS = ("modular", "shared")
INPUTS = 6


def drawing(saved: Entry) -> Circuit:
    units = {}
    for unit in saved["units"]:
        inputs = tuple(map(tuple, unit["inputs"]))
        reading = unit["module"], unit["gate"], unit["fidelity"]
        units[tuple(unit["place"])] = Unit(inputs, *reading, bits=np.zeros(0))
    return Circuit(INPUTS, units, tuple(map(tuple, saved["outputs"])))


def main() -> None:
    drawn = {}
    table = [["Model", "Test accuracy", "True gates found", "With their true inputs"]]
    for model in MODELS:
        runs = CIRCUITS.runs(model)
        for task, saved in enumerate(runs[0]["circuits"], 1):
            drawn[f"{model}, seed {runs[0]['seed']}, task {task}"] = drawing(saved)
        table.append([model, plus_minus([run["test_accuracy"] for run in runs])])
        for key in ("gates_found", "wiring_found"):
            shares = [np.mean([task[key] for task in run["comparison"]]) for run in runs]
            table[-1].append(plus_minus(shares))
    save(circuit_diagrams(drawn, show_modules=True), "boolean_circuit")
    publish("modular", "circuits", table)


if __name__ == "__main__":
    main()
