"""Studies whose numbers are kept in the repository, so that figures redraw without training."""

import dataclasses
import json
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import adn_jax as adn
from experiments.runs import Run

ROOT = Path(__file__).resolve().parent.parent
SAVED = ROOT / "experiments" / "results"
DIGITS = 4
IDENTITY = ("variant", "seed", "overrides", "status")
GROUPS = ("task", "model", "train", "record")
SELECTORS = ("variants", "seeds", "first_seed", "sweep")

Changes = dict[str, Any]
Measure = Callable[[adn.Results, Run], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Study:
    """A preset with changes. Its numbers are saved in `results/NAME.json`."""

    name: str
    preset: str
    changes: Changes | Callable[[], Changes]  # A function may read other studies.
    measure: Measure | None = None  # Adds numbers from a run's arrays to its saved entry.
    keep: tuple[str, ...] | None = None  # The keys of a result to save, if not all.
    folder: str | None = None  # The study whose run folder it shares.

    @property
    def path(self) -> Path:
        return SAVED / f"{self.name}.json"

    def config(self) -> Any:
        changes = self.changes() if callable(self.changes) else self.changes
        return adn.preset(self.preset, {"record.weights": False} | changes)

    def measured(self, name: str, measure: Measure, **selection: Any) -> "Study":
        """Other numbers from the same runs, or from those of some `variants`."""
        assert not callable(self.changes)
        changes = self.changes | selection
        return Study(name, self.preset, changes, measure, ("epochs",), self.folder or self.name)

    def saved(self) -> dict[str, Any] | None:
        """The saved file, if it is of this config. A newer key must be at its default."""
        if not self.path.exists():
            return None
        content = json.loads(self.path.read_text())
        defaults = settings_of(adn.preset("parity1"))  # This preset changes nothing.
        return content if defaults | content["settings"] == settings_of(self.config()) else None

    def runs(self) -> list[Run]:
        """The saved runs. Missing ones are trained first, in the run folder `runs/NAME`."""
        return (self.saved() or self._train())["runs"]

    def _train(self) -> dict[str, Any]:
        config, started = self.config(), time.process_time()
        folder = Path(os.environ.get("ADN_JAX_RUNS", ROOT / "runs"), self.folder or self.name)
        results = adn.run(config, folder)
        runs = [run for run in results.runs if run["variant"] in config.variants]
        content = {
            "settings": settings_of(config),
            "environment": results.environment,
            "runs": [self._entry(results, run) for run in runs],
            "core_seconds": round(time.process_time() - started),
        }
        write_by_line(self.path, content)
        return content

    def _entry(self, results: adn.Results, run: Run) -> Run:
        entry = run
        if self.keep is not None:
            entry = {key: value for key, value in run.items() if key in (*IDENTITY, *self.keep)}
        if self.measure is not None:
            entry = entry | self.measure(results, run)
        return _rounded(entry) | {"overrides": run["overrides"]}


def settings_of(config: Any) -> dict[str, Any]:
    """All values by dotted key, as JSON, so that a changed default makes saved results stale."""
    values = {f"{group}.{key}": value for group in GROUPS for key, value in config[group].items()}
    values |= {key: config[key] for key in SELECTORS}
    del values["task.files"]  # Where the data lies differs between machines.

    def as_json(value: Any) -> Any:
        return list(value) if isinstance(value, range) else value.__name__

    return json.loads(json.dumps(values, default=as_json))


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


def write_by_line(path: Path, content: dict[str, Any]) -> None:
    """A line for each run, which keeps diffs short."""
    head = [f'"{key}": {json.dumps(value)},' for key, value in content.items() if key != "runs"]
    runs = ",\n".join(map(json.dumps, content["runs"]))
    path.write_text("\n".join(["{", *head, '"runs": [', runs, "]", "}", ""]))
