"""`adn probe`: measures the trained models of a run folder."""

import json
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from adn_jax.config.config_dicts import Config
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.sweeps import Run
from adn_jax.config.tasks import boolean_functions
from adn_jax.core import Learner
from adn_jax.errors import InputError
from adn_jax.models import Modular, Variables
from adn_jax.probes import read_wiring, routing
from adn_jax.randomness import seed_key_data
from adn_jax.report.circuits import circuit_diagrams
from adn_jax.report.formats import Table
from adn_jax.report.handing_over import Agreement, agreement, write_circuits
from adn_jax.report.style import save_figure
from adn_jax.report.subnets import anatomy_figure
from adn_jax.report.tables import plus_minus
from adn_jax.results.comparison import best_run
from adn_jax.results.conditions import by_condition, done
from adn_jax.results.entry import Entry
from adn_jax.results.predictor import restored
from adn_jax.results.results import Results, load_run
from adn_jax.results.warm_starts import warm_start_of
from adn_jax.store.content import name_of
from adn_jax.store.files import plain, write_json
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.training.anatomy import SUBNET_SHARE, anatomy
from adn_jax.training.best_epochs import key_of_start

MAX_FIGURES = 20


class Prober:
    """Measures a folder's trained models. A condition's runs share one compiled program."""

    def __init__(
        self,
        results: Results,
        config: Config | None = None,
        files: object = None,
        share: float = SUBNET_SHARE,
    ) -> None:
        self.results = results
        self.reopen = results.reopener(config, files)
        self.share = share
        self._learners: dict[str, Learner] = {}

    def __call__(self, run: Entry) -> dict[str, Any]:
        """Reads the circuits of a modular net on Boolean tasks, and otherwise `anatomy`."""
        condition, tasks = self.reopen.condition(run), self.reopen.tasks(run)
        net = self.reopen.net(run)
        model = self.reopen.model(run, net)
        variables = self.results.variables(run)
        functions = boolean_functions(condition.settings, self.reopen.study.cache)
        if functions and isinstance(model, Modular) and not tasks.places:
            return _circuit_readings(model, variables, functions)
        learner, state = restored(net, model, condition.settings)
        kind = json.dumps([run["variant"], run["overrides"]], sort_keys=True)
        learner = self._learners.setdefault(kind, learner)
        key = key_of_start(seed_key_data(run["seed"]), run.get("best_start") or 0)
        fresh = learner.init(key, tasks)
        untrained = fresh.variables
        if source := warm_start_of(self.reopen.study, Run(condition, run["seed"])):
            untrained, *_ = source.start(fresh, tasks)
        readings = jax.device_get(learner.probe(state, tasks, anatomy(self.share), untrained))
        if isinstance(model, Modular):
            readings["wiring"] = read_wiring(model, variables)._asdict()
        return readings

    def agreements(self, run: Entry, circuits: Sequence[routing.Circuit]) -> list[Agreement]:
        model = self.reopen.model(run, self.reopen.net(run))
        assert isinstance(model, Modular)
        variables = self.results.variables(run)
        settings = self.reopen.condition(run).settings
        functions = boolean_functions(settings, self.reopen.study.cache) or ()
        return [
            agreement(circuit, model, variables, task, function)
            for task, (circuit, function) in enumerate(zip(circuits, functions, strict=True))
        ]


def _circuit_readings(
    model: Modular, variables: Variables, functions: Sequence[BooleanFunction]
) -> dict[str, Any]:
    circuits, comparison = [], []
    for task, function in enumerate(functions):
        names = function.input_names, function.output_names
        circuits.append(routing.read_circuit(model, variables, task, function.x.shape[1], *names))
        true = function.graph and routing.graph_circuit(function.graph)
        comparison.append(routing.compare_circuits(circuits[-1], true) if true else None)
    shared = routing.shared_modules(circuits)
    return {"circuits": circuits, "comparison": comparison, "shared_modules": shared}


def as_json(readings: dict[str, Any]) -> dict[str, Any]:
    def listed(circuit: routing.Circuit) -> dict[str, Any]:
        units = [
            {"place": place} | {k: v for k, v in unit._asdict().items() if k != "bits"}
            for place, unit in sorted(circuit.units.items())
        ]
        return {"units": units, "outputs": circuit.outputs}

    return plain({k: list(map(listed, v)) if k == "circuits" else v for k, v in readings.items()})


def _headline(readings: dict[str, Any], score: str) -> dict[str, float]:
    if "circuits" in readings:
        known = [shares for shares in readings["comparison"] if shares]
        return {"shared modules": len(readings["shared_modules"])} | {
            name.replace("_", " "): float(np.mean([shares[name] for shares in known]))
            for name in (known[0] if known else ())
        }
    numbers = {
        f"largest overlap, layer {layer}": np.nanmax(np.triu(overlap, 1))
        for layer, overlap in enumerate(readings["overlap"])
    }
    if len(scores := readings["functional_accuracy"]):
        of_subnet, of_all = np.nanmean(scores[0]), np.nanmean(scores[-1])
        # Another score may be zero or negative, and then has no ratio.
        if score == "accuracy":
            numbers["accuracy kept by the top 1%"] = of_subnet / of_all
        else:
            numbers[f"change of {score} with only the top 1%"] = of_subnet - of_all
    return numbers


def _figure(readings: dict[str, Any]) -> Figure | None:
    if "circuits" in readings:
        named = {f"task {task}": circuit for task, circuit in enumerate(readings["circuits"])}
        return circuit_diagrams(named, show_modules=True)
    return anatomy_figure(readings) if readings["overlap"] else None


def write_probes(
    folder: str | os.PathLike[str],
    config: Config | None = None,
    files: object = None,
    share: float = SUBNET_SHARE,
) -> Table:
    """Writes `probes/probes.json` and a figure per condition into `folder`; returns a summary.

    The best run of each condition of modular nets also gets its circuits as formulas, Verilog
    and BLIF.

    Args:
        folder: a run folder that holds weights.
        config: the runs' config, which is needed if they used objects of your own.
        files: the data's new place, if it has moved.
        share: the part of a layer that makes a task's active subnet.

    >>> write_probes("runs/demo", share=0.05)  # doctest: +SKIP
    """
    summary, _ = probe_folder(folder, config, files, share)
    return summary


@naming_config_keys()
def probe_folder(
    folder: str | os.PathLike[str], config: Config | None, files: object, share: float
) -> tuple[Table, list[str]]:
    """Does what `write_probes` does, and also returns the circuits' formulas."""
    if not 0 < share <= 1:
        raise InputError(f"the subnet's share is a fraction of a layer, up to 1, not {share}")
    results = load_run(folder)
    if not done(results.runs):
        raise InputError(f"{folder} holds no finished run; run it to its end first")
    probe = Prober(results, config, files, share)
    out = results.path / "probes"
    entries, rows, formulas = [], [], []
    for label, runs in by_condition(done(results.runs)).items():
        readings = [probe(run) for run in runs]
        numbers = [_headline(of_run, runs[0].get("score", "accuracy")) for of_run in readings]
        means = {name: plus_minus([of_run[name] for of_run in numbers]) for name in numbers[0]}
        rows.append({"model": label} | means)
        drawn = {0}
        if "circuits" in readings[0]:
            drawn.add(best := runs.index(best_run(runs)))
            circuits = readings[best]["circuits"]
            agreements = probe.agreements(runs[best], circuits)
            readings[best]["agreement"] = [agrees._asdict() for agrees in agreements]
            formulas += write_circuits(out, name_of(runs[best]), circuits, agreements)
        for index, (run, of_run) in enumerate(zip(runs, readings, strict=True)):
            identity = {key: run[key] for key in ("variant", "seed", "overrides")}
            entries.append(identity | as_json(of_run))
            if index in drawn and len(rows) <= MAX_FIGURES and (figure := _figure(of_run)):
                save_figure(figure, out / name_of(run))
    write_json(out / "probes.json", {"subnet_share": share, "runs": entries})
    header = list(dict.fromkeys(name for row in rows for name in row))
    return [header, *([row.get(name, "") for name in header] for row in rows)], formulas
