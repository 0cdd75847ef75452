"""Configs whose results are kept in the repository, so that figures redraw without training."""

import dataclasses
import functools
import json
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.files import EXPERIMENTS, RUNS, write_json
from experiments.common.runs import Run

DIGITS = 4
IDENTITY = ("variant", "seed", "overrides", "status")
GROUPS = ("task", "model", "train", "record")
SELECTORS = ("variants", "seeds", "first_seed", "sweep")

Changes = dict[str, Any]
Measure = Callable[[adn.Results, Run], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Arm:
    """One config of an experiment, with the file that keeps its results.

    Attributes:
        name: `STUDY/NAME`. The results are kept in `experiments/STUDY/results/NAME.json`.
        preset: The preset that the config starts from.
        changes: Changes to the preset, or a function that works them out from another arm.
        measure: A function that gives further numbers to save for each run.
        keep: The keys of a run's entry to save. By default, all are saved.
        folder: The run folder below `runs/`, if it is not `name`.
    """

    name: str
    preset: str
    changes: Changes | Callable[[], Changes]
    measure: Measure | None = None
    keep: tuple[str, ...] | None = None
    folder: str | None = None

    @property
    def path(self) -> Path:
        study, name = self.name.split("/")
        return EXPERIMENTS / study / "results" / f"{name}.json"

    def config(self) -> ConfigDict:
        changes = self.changes() if callable(self.changes) else self.changes
        return adn.preset(self.preset, {"record.weights": False} | changes)

    def measured(self, name: str, measure: Measure, **selection: Any) -> "Arm":
        """Returns an arm that takes other numbers from the same runs, or from some `variants`."""
        assert not callable(self.changes)
        changes = self.changes | selection
        return Arm(name, self.preset, changes, measure, ("epochs",), self.folder or self.name)

    @functools.cached_property
    def saved(self) -> dict[str, Any] | None:
        """The content of the saved file, or None if it is missing or comes from another config."""
        if not self.path.exists():
            return None
        content = json.loads(self.path.read_text())
        wanted = settings_of(self.config())
        # A key that is newer than the file counts as having had its default.
        settings = _default_settings() | content["settings"]
        # No run has the preset's own value of a swept key, which the search may well change.
        settings |= {key: wanted[key] for key in wanted["sweep"] if key in wanted}
        return content if settings == wanted else None

    def runs(self) -> list[Run]:
        """Returns the saved runs. It never trains."""
        if self.saved is None:
            raise LookupError(
                f"{self.path} is missing, or comes from another config; "
                "run its experiment, or `python -m experiments`, to train it"
            )
        return self.saved["runs"]

    def train(self) -> None:
        """Trains the runs that the run folder lacks, and saves the results of the config's."""
        config, started = self.config(), time.process_time()
        results = adn.run(config, RUNS / (self.folder or self.name))
        runs = runs_of(config, results)
        content = {
            "settings": settings_of(config),
            "environment": results.environment,
            "runs": [self._entry(results, run) for run in runs],
            "core_seconds": round(time.process_time() - started),
        }
        write_json(self.path, content)
        vars(self).pop("saved", None)  # The next use reads the new file.

    def _entry(self, results: adn.Results, run: Run) -> Run:
        entry = run
        if self.keep is not None:
            entry = {key: value for key, value in run.items() if key in (*IDENTITY, *self.keep)}
        if self.measure is not None:
            entry = entry | self.measure(results, run)
        return _rounded(entry) | {"overrides": run["overrides"]}


def runs_of(config: ConfigDict, results: adn.Results) -> list[Run]:
    """Selects the runs of a config's grid. The folder may also hold those of a wider one."""
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    runs = [run for run in results.runs if run["variant"] in config.variants]
    runs = [run for run in runs if run["seed"] in seeds]
    settings = settings_of(config)
    for key in {key for run in runs for key in run["overrides"]}:
        values = config.sweep[key] if key in config.sweep else [settings[key]]
        matching = {id(run) for value in values for run in results.select(overrides={key: value})}
        runs = [run for run in runs if id(run) in matching]
    wanted = len(config.variants) * len(seeds) * math.prod(map(len, config.sweep.values()))
    if len(runs) != wanted:
        raise LookupError(f"{len(runs)} runs in {results.path} match a grid of {wanted}; delete it")
    return runs


def train_missing(arms: Iterable[Arm]) -> None:
    for arm in arms:
        if arm.saved is None:
            arm.train()


def settings_of(config: ConfigDict) -> dict[str, Any]:
    """Returns all values by dotted key, as JSON data, so that a changed default is noticed too."""
    values = {f"{group}.{key}": value for group in GROUPS for key, value in config[group].items()}
    values |= {key: config[key] for key in SELECTORS}
    del values["task.files"]  # The place of the data differs between machines.
    if source := values["train.init_from"]:
        values["train.init_from"] = Path(source).name

    def as_json(value: Any) -> Any:
        return list(value) if isinstance(value, range) else value.__name__

    return json.loads(json.dumps(values, default=as_json))


@functools.cache
def _default_settings() -> dict[str, Any]:
    return settings_of(adn.preset("parity1"))  # It sets only train.target_accuracy.


def _rounded(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return round(value, DIGITS) if math.isfinite(value) else None
    return value
