"""What the modular nets learn on tasks 1 and 2: the seed with the best validation accuracy."""

import numpy as np

from adn_jax.probes.routing import Circuit, Unit
from adn_jax.report.circuits import circuit_diagrams
from adn_jax.report.tables import plus_minus
from experiments.harness import publish, save
from experiments.studies.boolean import CIRCUITS

drawn, table = {}, [["Model, seeds 0–7", "True gates found", "With their true inputs"]]
for model in ("modular", "shared"):
    runs = CIRCUITS.runs(model)
    best = max(runs, key=lambda run: run["validation_accuracy"])
    for task, saved in enumerate(best["circuits"]):
        units = {
            tuple(u["place"]): Unit(
                tuple(map(tuple, u["inputs"])), u["module"], u["gate"], u["fidelity"], np.zeros(0)
            )
            for u in saved["units"]
        }
        title = f"{model}, seed {best['seed']}, task {task + 1}"
        drawn[title] = Circuit(6, units, tuple(map(tuple, saved["outputs"])))
    shares = (
        [np.mean([task[key] for task in run["comparison"]]) for run in runs]
        for key in ("gates_found", "wiring_found")
    )
    table.append([model, *map(plus_minus, shares)])
save(circuit_diagrams(drawn, show_modules=True), "boolean_circuit")
publish("reproduction", "circuits", table)
