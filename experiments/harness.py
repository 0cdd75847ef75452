"""Studies whose numbers are kept in the repository, so that figures redraw without training."""

import functools
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import adn_jax as adn
from adn_jax.config.objects import describe, without_marks
from adn_jax.config.schema import SETTINGS
from adn_jax.config.study import check_config
from adn_jax.report.probing import Prober
from adn_jax.report.tables import plus_minus
from adn_jax.store.content import Entry, name_of
from adn_jax.store.files import plain, write_json

ROOT = Path(__file__).resolve().parent.parent
SAVED = ROOT / "experiments" / "results"
DIGITS = 4
IDENTITY = ("variant", "seed", "overrides", "status")
ALL: dict[str, "Study"] = {}

Run = dict[str, Any]  # One seed's result, as in `adn.Results.runs`.
Runs = Sequence[Run]
Measure = Callable[[adn.Results, Entry], dict[str, Any]]


class Study(NamedTuple):
    """A preset with changes. `measure` adds numbers from a run's arrays to its saved entry."""

    name: str
    preset: str
    changes: dict[str, Any] | Callable[[], dict[str, Any]]  # A function may read other studies.
    measure: Measure | None = None
    keep: tuple[str, ...] | None = None  # The keys of a result to save, if not all.

    @property
    def path(self) -> Path:
        return SAVED / f"{self.name}.json"

    def config(self) -> Any:
        changes = self.changes() if callable(self.changes) else self.changes
        return adn.preset(self.preset, {"record.weights": False} | changes)

    def setting(self, key: str) -> Any:
        return check_config(self.config()).values[key]

    def saved(self) -> dict[str, Any] | None:
        """The saved file, if it holds every run of this config."""
        if not self.path.exists():
            return None
        content = json.loads(self.path.read_text())
        names = {name_of(run) for run in content["runs"]}
        complete = names == {run.name for run in check_config(self.config()).runs()}
        return content if complete and self._has_settings(content["settings"]) else None

    def runs(self, variant: str | None = None) -> list[Entry]:
        """The saved runs. Missing ones are trained first, in the run folder `runs/NAME`."""
        content = self.saved() or self._train()
        return [run for run in content["runs"] if variant in (None, run["variant"])]

    def _settings(self) -> dict[str, Any]:
        """All of them, so that a changed default makes the saved results stale."""
        values = check_config(self.config()).values
        return describe({key: value for key, value in values.items() if key != "task.files"})

    def _has_settings(self, saved: dict[str, Any]) -> bool:
        """A key that is newer than the results must be at its default."""
        return all(
            without_marks(value) == without_marks(saved.get(key, describe(SETTINGS[key].default)))
            for key, value in self._settings().items()
        )

    def _train(self) -> dict[str, Any]:
        config, started = self.config(), time.process_time()
        results = adn.run(config, Path(os.environ.get("ADN_JAX_RUNS", ROOT / "runs"), self.name))
        seconds = time.process_time() - started
        wanted = {run.name for run in check_config(config).runs()}
        runs = [
            {k: v for k, v in run.items() if not self.keep or k in (*IDENTITY, *self.keep)}
            | (plain(self.measure(results, run)) if self.measure else {})
            for run in results.runs
            if name_of(run) in wanted
        ]
        content = {
            "settings": self._settings(),
            "environment": results.environment,
            "core_seconds": round(seconds),
            "runs": [_rounded(run) | {"overrides": run["overrides"]} for run in runs],
        }
        write_json(self.path, content)
        return content


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(own) for key, own in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, DIGITS) if isinstance(value, float) else value


def study(name: str, *fields: Any, **named: Any) -> Study:
    """Defines a study, and lists it for `python -m experiments.studies`."""
    ALL[name] = Study(name, *fields, **named)
    return ALL[name]


def of_variant(runs: Runs, variant: str) -> list[Run]:
    return [run for run in runs if run["variant"] == variant]


def final_accuracy(runs: Runs) -> np.ndarray:
    """Each run's average accuracy after its last task."""
    return np.array([run["average_accuracy"][-1] for run in runs])


def mean_and_deviation(values: np.ndarray) -> str:
    return plus_minus(list(values))


@functools.cache
def prober(folder: Path) -> Prober:
    return Prober(adn.load_run(folder))


def save(figure: Figure, name: str) -> None:
    print(adn.report.save_figure(figure, ROOT / "figures" / name))


def publish(page: str, name: str, table: Sequence[Sequence[Any]]) -> None:
    """Prints a table, and puts it between the marks `name` of `docs/page.md`."""
    rows = [table[0], ["---"] * len(table[0]), *table[1:]]
    text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    print(text)
    path, start, end = ROOT / "docs" / f"{page}.md", f"<!-- {name} -->\n", f"<!-- /{name} -->"
    before, _, rest = path.read_text().partition(start)
    if end not in rest:
        raise LookupError(f"{path} has no marks for the table '{name}'")
    path.write_text(before + start + text + rest[rest.index(end) :])
