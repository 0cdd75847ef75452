"""Reading a run folder back."""

import dataclasses
import functools
import json
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from adn_jax.config.making import Config, parse_value
from adn_jax.config.objects import OWN_OBJECT, Json, describe, holds_object, same, without_marks
from adn_jax.config.study import for_variant, stored_value
from adn_jax.errors import InputError
from adn_jax.models import Variables
from adn_jax.store.arrays import Arrays, nested_variables
from adn_jax.store.comparison import (
    Choice,
    Difference,
    best_condition,
    final_test,
    final_validation,
    paired_difference,
)
from adn_jax.store.conditions import SPLIT_KEY, by_condition, show
from adn_jax.store.content import FORMAT, Content, Entry, read_content
from adn_jax.store.reopen import Reopener
from adn_jax.store.run_arrays import read_run, read_weights
from adn_jax.store.stored_models import model_from_json
from adn_jax.tasks import Tasks

if TYPE_CHECKING:
    import pandas

# Curves are stored as long as the longest task took, and padded to the cap if this much or less.
_MOST_PADDED_VALUES = 2**20
_IF_DAMAGED = "restore it, or delete it and run again"


@dataclasses.dataclass(frozen=True)
class Results:
    """The content of results.json, and the way to each run's arrays, model and tasks."""

    path: Path
    config: dict[str, Any]
    environment: dict[str, Any]
    runs: list[Entry]
    file_digests: list[str] = dataclasses.field(default_factory=list)
    header: Content = dataclasses.field(default_factory=dict, repr=False, compare=False)
    # The config that `run` was given, with the user's objects; and what keeps `path` alive.
    given_config: Config | None = dataclasses.field(default=None, repr=False, compare=False)
    keeper: object = dataclasses.field(default=None, repr=False, compare=False)

    @classmethod
    def from_json(cls, content: Content, path: Path) -> "Results":
        return cls(
            path,
            content["config"],
            content.get("environment", {}),
            content["runs"],
            content.get("file_digests", []),
            {key: value for key, value in content.items() if key != "runs"},
        )

    def select(
        self,
        variant: str | None = None,
        seed: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        condition: str | None = None,
    ) -> list[Entry]:
        """The runs that match all that is given. An object that you named is given by its name."""
        labels = {key: self._label(key, value) for key, value in (overrides or {}).items()}

        def matches(run: Entry, key: str) -> bool:
            return labels[key] in (run["overrides"].get(key, ...), self.setting(run, key))

        return [
            run
            for run in self.runs
            if variant in (None, run["variant"])
            and seed in (None, run["seed"])
            and condition in (None, run.get("condition"))
            and all(matches(run, key) for key in labels)
        ]

    def setting(self, run: Entry, key: str) -> Json:
        """The value of a config key for one run."""
        if key in run["overrides"]:
            return describe(for_variant(key, run["overrides"][key], run["variant"]))
        return stored_value(self.config, key, run["variant"])

    def best(
        self,
        variant: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        condition: str | None = None,
    ) -> Choice:
        """Among the runs that `select` gives, the condition with the best final validation score.

        That is the mean over all tasks after the last one, so it sees forgetting, and no test row.
        """
        label, score, runs = best_condition(self.select(variant, None, overrides, condition))
        first = runs[0]
        swept = {key: value for key, value in first["overrides"].items() if key != SPLIT_KEY}
        if self.given_config is not None:  # It has the objects themselves.
            options = self._reopener.condition(first).swept
            swept = {key: options[key].value if key in options else v for key, v in swept.items()}
        changes = {"name": first.get("condition", label), "variants": first["variant"], **swept}
        return Choice(label, first["variant"], swept, score, runs, changes)

    def compare(
        self,
        first: str | Choice | Sequence[Entry],
        second: str | Choice | Sequence[Entry],
        metric: str | Callable[[Entry], float | None] = final_test,
        level: float = 0.95,
    ) -> Difference:
        """The first condition's lead over the second, paired by seed, with its interval.

        A condition is its label in the table, a `Choice`, or its runs. The metric is by default
        the final test score; or a key of a run's entry, such as `forgetting`; or a function.
        """

        def measure(run: Entry) -> float | None:
            value = run.get(metric, "") if isinstance(metric, str) else metric(run)
            if not (value is None or isinstance(value, numbers.Real)):
                raise InputError(f"{metric} is not one number of a run; give a function of the run")
            return None if value is None else float(value)

        return paired_difference(self._condition(first), self._condition(second), measure, level)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row per run: its condition, a column per swept key, its final scores and its entry."""
        import pandas  # Slow to import.

        keys = sorted({key for run in self.runs for key in run["overrides"]})
        labels = {id(run): name for name, runs in by_condition(self.runs).items() for run in runs}
        rows = []
        for run in self.runs:
            row = {"condition": labels[id(run)], "variant": run["variant"], "seed": run["seed"]}
            for key in keys:  # As text where it is no number, so that one can group by it.
                value = self.setting(run, key)
                row[key] = value if isinstance(value, int | float) else show(value)
            row |= {"final_test": final_test(run), "final_validation": final_validation(run)}
            rows.append(row | {k: v for k, v in run.items() if k not in (*row, "overrides")})
        return pandas.DataFrame(rows)

    def arrays(self, run: Entry) -> Arrays:
        """A run's `curves/...`, and its recordings: `task/...` and `epoch/...`."""
        arrays = read_run(self.path, run, ("curves/", "task/", "epoch/"), _IF_DAMAGED)
        cap = self.setting(run, "train.max_epochs")
        for name, curve in arrays.items():
            if name.startswith("curves/") and len(curve) * cap <= _MOST_PADDED_VALUES:
                missing = cap - curve.shape[1]
                arrays[name] = np.pad(curve, ((0, 0), (0, missing)), constant_values=np.nan)
        return arrays

    def variables(self, run: Entry) -> Variables:
        """A run's final weights and masks."""
        flat = self._weights(run, "variables/")
        return nested_variables({name: jnp.asarray(array) for name, array in flat.items()})

    def model(self, run: Entry) -> tuple[nn.Module, Variables]:
        """A run's trained model, for `model.apply(variables, x, context)`."""
        stored = json.loads(str(self._weights(run, "model")["model"]))
        if stored is None:
            raise InputError(
                f"'{run['variant']}' is your own module, whose code is not stored; "
                "apply it to results.variables(run)"
            )
        return model_from_json(stored), self.variables(run)

    def tasks(self, run: Entry, config: Config | None = None, files: object = None) -> Tasks:
        """The data and cues that a run trained on.

        A loaded folder needs its `config` if `task.source` was your own, and `files` if they moved.
        """
        return self.reopener(config, files).tasks(run)

    def reopener(self, config: Config | None = None, files: object = None) -> Reopener:
        if config is None and files is None:
            return self._reopener
        config = self.given_config if config is None else config
        return Reopener(self.path, self._content, config, files)

    @functools.cached_property
    def _reopener(self) -> Reopener:
        return Reopener(self.path, self._content, self.given_config)

    @property
    def _content(self) -> Content:
        known = {"config": self.config, "file_digests": self.file_digests, "runs": self.runs}
        return {"format": FORMAT} | self.header | known

    def _condition(self, given: str | Choice | Sequence[Entry]) -> Sequence[Entry]:
        if isinstance(given, Choice):
            return given.runs
        if isinstance(given, str):
            labelled = by_condition(self.runs)
            runs = labelled.get(given) or self.select(condition=given) or self.select(given)
            if not runs:
                raise InputError(f"no condition '{given}'; there are: {'; '.join(labelled):.300}")
        else:
            runs = given
        if len(labels := by_condition(runs)) > 1:
            raise InputError(f"compare takes one condition a side, not: {'; '.join(labels):.300}")
        return runs

    def _label(self, key: str, value: object) -> Json:
        used = [run["overrides"][key] for run in self.runs if key in run["overrides"]]
        if isinstance(value, str) and f"{OWN_OBJECT}{value}" in used:
            return f"{OWN_OBJECT}{value}"
        value = parse_value(key, value)
        label = describe(value)
        if not holds_object(label):
            return label
        if self.given_config is not None:
            for grid in self._reopener.study.grids:
                for option in grid.options.get(key, ()):
                    if same(option.value, value):
                        return option.label
        if "objects" in self.header:
            return self.header["objects"]["aliases"].get(json.dumps(label), label)
        # Format 1 made its labels in another way, so only the object's name can be compared.
        alike = {json.dumps(old) for old in used if without_marks(old) == without_marks(label)}
        if len(alike) > 1:
            raise InputError(f"several objects of {key} have that name; filter results.runs itself")
        return json.loads(alike.pop()) if alike else label

    def _weights(self, run: Entry, prefix: str) -> Arrays:
        return read_weights(self.path, run, prefix, _IF_DAMAGED)


def load_run(folder: str | os.PathLike[str]) -> Results:
    """Opens a run folder, also one that workers are still writing to."""
    return Results.from_json(read_content(Path(folder)), Path(folder))
