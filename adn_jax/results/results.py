"""`Results`, with which users read a run folder."""

import dataclasses
import functools
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from adn_jax.config.config_dicts import Config, parse_value
from adn_jax.config.objects import (
    OWN_OBJECT,
    Json,
    holds_object,
    names_in,
    same,
    swept_label,
)
from adn_jax.config.study import value_of_run
from adn_jax.errors import InputError
from adn_jax.models import Variables
from adn_jax.results.comparison import (
    Choice,
    Difference,
    Metric,
    best_condition,
    best_run,
    measure_of,
    paired_difference,
)
from adn_jax.results.conditions import SPLIT_KEY, by_condition, show
from adn_jax.results.entry import Entry, final_test, final_validation, protocol_of
from adn_jax.results.nets import gates_by_task, read_model
from adn_jax.results.predictor import Predictor
from adn_jax.results.reopen import Reopener
from adn_jax.store.arrays import Arrays, nested_variables
from adn_jax.store.content import Content, read_content, read_run, read_weights
from adn_jax.store.corrections import corrections_of_run
from adn_jax.tasks import Tasks

if TYPE_CHECKING:
    import pandas

# A stored curve is as long as the longest task took. So that the curves of several seeds can be
# stacked, one of up to this size is padded to the cap.
_MOST_PADDED_VALUES = 2**20
log = logging.getLogger("adn_jax")


@dataclasses.dataclass(frozen=True)
class Results:
    """The runs of a folder, with their arrays, models and tasks. `run` and `load_run` return one.

    Attributes:
        path: the run folder.
        config: the config as JSON.
        environment: the versions and devices of the latest command that wrote to the folder.
        runs: an entry for each finished run.

    >>> import adn_jax as adn
    >>> small = {"task.num_samples": 200, "model.hidden": 32, "train.target_accuracy": None}
    >>> config = adn.preset("demo", small | {"variants": "mlp", "train.max_epochs": 2})
    >>> results = adn.run(config, quiet=True)
    >>> (run,) = results.select("mlp", seed=0)
    >>> results.arrays(run)["curves/loss"].shape
    (4, 2)
    """

    path: Path
    config: dict[str, Any]
    environment: dict[str, Any]
    runs: list[Entry]
    header: Content = dataclasses.field(default_factory=dict, repr=False, compare=False)
    # The config that `run` was given has the user's objects, which the folder lacks.
    given_config: Config | None = dataclasses.field(default=None, repr=False, compare=False)
    # A temporary folder lasts as long as this object does.
    keeper: object = dataclasses.field(default=None, repr=False, compare=False)

    @classmethod
    def from_json(cls, content: Content, path: Path) -> "Results":
        return cls(
            path,
            content["config"],
            content.get("environment", {}),
            content["runs"],
            {key: value for key, value in content.items() if key != "runs"},
        )

    def select(
        self,
        variant: str | None = None,
        seed: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        condition: str | None = None,
    ) -> list[Entry]:
        """Returns the runs that match all that is given.

        Args:
            variant: a model's name, such as `u_u`.
            seed: one seed.
            overrides: values by dotted key, swept or not. Give a named object by its name.
            condition: the name that you gave a condition of a listed sweep.
        """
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
        """Returns the value of the config key `key` that `run` trained with."""
        return value_of_run(self.config, run, key)

    def outdated(self, run: Entry) -> list[str]:
        """Names the later corrections that may touch a run of an older folder."""
        return [correction.name for correction in corrections_of_run(self.header, run)]

    def best(
        self,
        variant: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        condition: str | None = None,
        metric: Metric | None = None,
    ) -> Choice:
        """Returns the condition with the best final validation score.

        That score is the mean over all tasks after the last one, so it sees forgetting, and no
        test row. The first three arguments narrow the candidates, as in `select`.

        With a `metric` as for `compare`, such as `online_accuracy`, the highest mean wins. Of
        `forgetting`, epochs and operations, the lowest does.
        """
        label, score, runs = best_condition(
            self.select(variant, None, overrides, condition), metric
        )
        first = runs[0]
        swept = {key: value for key, value in first["overrides"].items() if key != SPLIT_KEY}
        if self.given_config is not None:  # It has the objects themselves.
            values = self._reopener.condition(first).swept
            swept = {key: values.get(key, label) for key, label in swept.items()}
        changes = {"name": first.get("condition", label), "variants": first["variant"], **swept}
        return Choice(label, first["variant"], swept, score, runs, changes)

    def compare(
        self,
        first: str | Choice | Sequence[Entry],
        second: str | Choice | Sequence[Entry],
        metric: Metric = final_test,
        level: float = 0.95,
    ) -> Difference:
        """Returns the first condition's lead over the second, paired by seed, with its interval.

        Args:
            first, second: each a label of the table, a `Choice`, or the runs of one condition.
            metric: a key of a run's entry, such as `forgetting`, or a function of the entry.
                By default it is the final test score.
            level: the confidence of the interval.
        """
        sides = self._condition(first), self._condition(second)
        return paired_difference(*sides, measure_of(metric), level)

    def to_dataframe(self) -> "pandas.DataFrame":
        """Returns a row for each run, with its condition, swept values, scores and entry."""
        import pandas  # It is slow to import.

        keys = sorted({key for run in self.runs for key in run["overrides"]})
        labels = {id(run): name for name, runs in by_condition(self.runs).items() for run in runs}
        rows = []
        for run in self.runs:
            row = {"condition": labels[id(run)], "variant": run["variant"], "seed": run["seed"]}
            for key in keys:  # A value that is no number becomes text, which pandas can group by.
                value = self.setting(run, key)
                row[key] = value if isinstance(value, int | float) else show(value)
            row |= {"final_test": final_test(run), "final_validation": final_validation(run)}
            if outdated := self.outdated(run):
                row["outdated"] = ", ".join(outdated)
            rows.append(row | {k: v for k, v in run.items() if k not in (*row, "overrides")})
        return pandas.DataFrame(rows)

    def arrays(self, run: Entry) -> Arrays:
        """Returns a run's `curves/...`, and its readings `task/...` and `epoch/...`."""
        arrays = read_run(self.path, run, "curves/", "task/", "epoch/")
        cap = self.setting(run, "train.max_epochs")
        for name, curve in arrays.items() if protocol_of(run) != "stream" else ():
            if name.startswith("curves/") and len(curve) * cap <= _MOST_PADDED_VALUES:
                missing = cap - curve.shape[1]
                arrays[name] = np.pad(curve, ((0, 0), (0, missing)), constant_values=np.nan)
        return arrays

    def variables(self, run: Entry) -> Variables:
        """Returns a run's final weights and masks."""
        flat = read_weights(self.path, run, "variables/")
        return nested_variables({name: jnp.asarray(array) for name, array in flat.items()})

    def model(self, run: Entry) -> tuple[nn.Module, Variables]:
        """Returns a run's model and variables, for `model.apply(variables, x, context)`."""
        if (model := read_model(self.path, run)) is None:
            raise InputError(
                f"'{run['variant']}' is your own module, whose code is not stored; "
                "apply it to results.variables(run), or use results.predictor"
            )
        if gates_by_task(self.path, run) or "xdg" in self.setting(run, "train.strategy"):
            log.warning("warning: this model lacks its strategy's gates; use results.predictor")
        return model, self.variables(run)

    def predictor(
        self, run: Entry | None = None, config: Config | None = None, files: object = None
    ) -> Predictor:
        """Returns a run's whole net, which takes rows as they stand in your file.

        Args:
            run: an entry of `runs`. By default it is the one with the best validation score.
            config: the run's config, which a loaded folder needs for a model or gates of your own.
            files: the data's new place. Only a run of format 1 or 2 needs its data.
        """
        run, reopener = run or best_run(self.runs), self.reopener(config, files)
        net = reopener.net(run)
        return Predictor(net, reopener.model(run, net), reopener.condition(run).settings)

    def tasks(self, run: Entry, config: Config | None = None, files: object = None) -> Tasks:
        """Returns the data and cues that a run trained on.

        Args:
            run: an entry of `runs`.
            config: the run's config, which a loaded folder needs if `task.source` was your own.
            files: the data's new place, if it has moved.
        """
        return self.reopener(config, files).tasks(run)

    def reopener(self, config: Config | None = None, files: object = None) -> Reopener:
        if config is None and files is None:
            return self._reopener
        config = self.given_config if config is None else config
        return Reopener(self.path, self.content, config, files)

    @functools.cached_property
    def _reopener(self) -> Reopener:
        return Reopener(self.path, self.content, self.given_config)

    @property
    def content(self) -> Content:
        """All of results.json."""
        return self.header | {"runs": self.runs}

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
        label = swept_label(value)
        if not holds_object(label):
            return label
        if self.given_config is not None:
            for condition in self._reopener.study.conditions:
                if key in condition.swept and same(condition.swept[key], value):
                    return condition.overrides[key]
        # A folder stores no code, so without the config an object is known by its name alone.
        alike = {json.dumps(old) for old in used if names_in(old) == names_in(label)}
        if len(alike) > 1:
            raise InputError(
                f"several objects of {key} have that name; "
                "name them in a dict, or filter results.runs itself"
            )
        return json.loads(alike.pop()) if alike else label


def load_run(folder: str | os.PathLike[str]) -> Results:
    """Opens a run folder, also one that workers are still writing to.

    Args:
        folder: the `out` of `run`.

    >>> load_run("runs/demo").best().variant  # doctest: +SKIP
    'u_u'
    """
    return Results.from_json(read_content(Path(folder)), Path(folder))
