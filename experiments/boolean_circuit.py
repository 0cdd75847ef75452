"""The wiring that the modular nets learn on tasks 1 and 2, with 64 restarts."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

import adn_jax as adn
from experiments.boolean_study import SCORES
from experiments.harness import Study
from experiments.output import publish, save
from experiments.runs import Run, by_variant

MODELS = ("modular", "shared")
INPUTS = 6


@functools.cache
def probed(folder: Path) -> dict[tuple[str, int], dict[str, Any]]:
    """What `adn probe` finds, by variant and seed."""
    adn.report.write_probes(folder)
    content = json.loads((folder / "probes" / "probes.json").read_text())
    return {(run["variant"], run["seed"]): run for run in content["runs"]}


def circuits(results: adn.Results, run: Run) -> dict[str, Any]:
    found = probed(results.path)[run["variant"], run["seed"]]
    return {key: found[key] for key in ("circuits", "comparison", "shared_modules")}


STUDY = Study(
    "boolean_12_circuits",
    "boolean_12",
    {"variants": MODELS, "train.restarts": 64, "record.weights": True},
    circuits,
    keep=SCORES,
)
STUDIES = [STUDY]


def drawing(saved: dict[str, Any]) -> adn.probes.Circuit:
    units = {}
    for unit in saved["units"]:
        inputs = tuple(map(tuple, unit["inputs"]))
        reading = unit["module"], unit["gate"], unit["fidelity"]
        units[tuple(unit["place"])] = adn.probes.Unit(inputs, *reading, bits=np.zeros(0))
    return adn.probes.Circuit(INPUTS, units, tuple(map(tuple, saved["outputs"])))


def main() -> None:
    drawn = {}
    table = [["Model", "Test accuracy", "True gates found", "With their true inputs"]]
    for model, runs in by_variant(STUDY.runs()).items():
        for task, saved in enumerate(runs[0]["circuits"], 1):
            drawn[f"{model}, seed {runs[0]['seed']}, task {task}"] = drawing(saved)
        table.append([model, adn.report.plus_minus([run["test_accuracy"] for run in runs])])
        for key in ("gates_found", "wiring_found"):
            shares = [np.mean([task[key] for task in run["comparison"]]) for run in runs]
            table[-1].append(adn.report.plus_minus(shares))
    save(adn.report.circuit_diagrams(drawn, show_modules=True), "boolean_circuit")
    publish("modular", "circuits", table)


if __name__ == "__main__":
    main()
