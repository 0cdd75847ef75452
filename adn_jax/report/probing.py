"""`adn probe`: measures the trained models of a run folder."""

import os
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from adn_jax.errors import InputError
from adn_jax.models import Modular
from adn_jax.probes import routing
from adn_jax.report.circuits import circuit_diagrams
from adn_jax.report.statistics import condition, done, grouped
from adn_jax.report.style import save_figure
from adn_jax.report.subnets import anatomy_figure
from adn_jax.report.tables import Table, plus_minus
from adn_jax.runs.config import RunSpec
from adn_jax.runs.reopen import Reopener
from adn_jax.runs.results import Result, load_run
from adn_jax.runs.storage import plain, write_json

MAX_FIGURES = 20


def circuit_readings(reopen: Reopener, run: Result) -> dict[str, Any] | None:
    """None unless the run is a modular net on Boolean tasks."""
    recipe, own, variables, functions = reopen(run)
    if not (functions and isinstance(recipe.model, Modular)):
        return None
    inputs = own.tasks.x.shape[1]
    read = [routing.read_circuit(recipe.model, variables, t, inputs) for t in range(len(functions))]
    true = [f.graph and routing.graph_circuit(f.graph) for f in functions]
    return {
        "circuits": read,
        "comparison": [
            graph and routing.compare_circuits(circuit, graph)
            for circuit, graph in zip(read, true, strict=True)
        ],
        "shared_modules": routing.shared_modules(read),
    }


def as_json(readings: dict[str, Any]) -> dict[str, Any]:
    def listed(circuit: routing.Circuit) -> dict[str, Any]:
        units = [
            {"place": place} | {k: v for k, v in unit._asdict().items() if k != "bits"}
            for place, unit in sorted(circuit.units.items())
        ]
        return {"units": units, "outputs": circuit.outputs}

    return plain({k: list(map(listed, v)) if k == "circuits" else v for k, v in readings.items()})


def _headline(readings: dict[str, Any]) -> dict[str, float]:
    if "circuits" in readings:
        known = [own for own in readings["comparison"] if own]
        return {"shared modules": len(readings["shared_modules"])} | {
            name.replace("_", " "): float(np.mean([own[name] for own in known]))
            for name in (known[0] if known else ())
        }
    numbers = {
        f"largest overlap, layer {layer}": np.triu(overlap, 1).max()
        for layer, overlap in enumerate(readings["overlap"])
    }
    if len(accuracy := readings["functional_accuracy"]):
        numbers["accuracy kept by the top 1%"] = accuracy[0].mean() / accuracy[-1].mean()
    return numbers


def _figure(readings: dict[str, Any]) -> Figure | None:
    if "circuits" in readings:
        return circuit_diagrams(
            {f"task {t}": own for t, own in enumerate(readings["circuits"])}, True
        )
    return anatomy_figure(readings) if readings["overlap"] else None


def write_probes(folder: str | os.PathLike[str], config: Any = None) -> Table:
    """Writes `probes/probes.json` and a figure per condition into `folder`; returns a summary."""
    results = load_run(folder)
    if not done(results.runs):
        raise InputError(f"{folder} holds no finished run; run it to its end first")
    reopen, out, entries, rows = Reopener(results, config), results.path / "probes", [], []
    for label, runs in grouped(done(results.runs), condition).items():
        readings = [circuit_readings(reopen, run) or reopen.anatomy(run) for run in runs]
        for run, own in zip(runs, readings, strict=True):
            entries.append(RunSpec.of(run)._asdict() | as_json(own))
        numbers = list(map(_headline, readings))
        rows.append({"model": label} | {k: plus_minus([n[k] for n in numbers]) for k in numbers[0]})
        if len(rows) <= MAX_FIGURES and (figure := _figure(readings[0])):
            save_figure(figure, out / RunSpec.of(runs[0]).name)
    write_json(out / "probes.json", {"runs": entries})
    header = list(dict.fromkeys(name for row in rows for name in row))
    return [header, *([row.get(name, "") for name in header] for row in rows)]
