"""Reading a run folder back."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import flax.traverse_util
import jax.numpy as jnp
import numpy as np

from adn_jax.errors import InputError
from adn_jax.models import Variables
from adn_jax.runs.architectures import model_from_json
from adn_jax.runs.config import RunSpec, parse_value
from adn_jax.runs.fingerprint import describe
from adn_jax.runs.folder import RESULTS, arrays_path, read_results

Result = dict[str, Any]  # One entry of `runs` in results.json.


@dataclasses.dataclass(frozen=True)
class Results:
    """The content of results.json, and the way to each run's arrays and model."""

    path: Path
    config: dict[str, Any]
    environment: dict[str, Any]
    runs: list[Result]
    file_digests: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def from_json(cls, content: dict[str, Any], path: Path) -> "Results":
        environment, digests = content.get("environment", {}), content.get("file_digests", [])
        return cls(path, content["config"], environment, content["runs"], digests)

    def select(
        self,
        variant: str | None = None,
        seed: int | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> list[Result]:
        """The runs that match all that is given."""
        swept = {key: describe(parse_value(key, v)) for key, v in (overrides or {}).items()}
        return [
            run
            for run in self.runs
            if variant in (None, run["variant"])
            and seed in (None, run["seed"])
            and all(run["overrides"].get(key, ...) == value for key, value in swept.items())
        ]

    def setting(self, run: Result, key: str) -> Any:
        """The value of a config key for one run."""
        group, name = key.split(".")
        value = run["overrides"].get(key, self.config[group].get(name))
        return value.get(run["variant"], value.get("default")) if isinstance(value, dict) else value

    def arrays(self, run: Result) -> dict[str, np.ndarray]:
        """A run's `curves/...`, and its recordings: `task/...` and `epoch/...`."""
        return self._read(run, ("curves/", "task/", "epoch/"))

    def variables(self, run: Result) -> Variables:
        """A run's final weights and masks."""
        flat = {name: jnp.asarray(a) for name, a in self._weights(run, "variables/").items()}
        return flax.traverse_util.unflatten_dict(flat, sep="/")["variables"]

    def model(self, run: Result) -> tuple[nn.Module, Variables]:
        """A run's trained model, for `model.apply(variables, x, context)`."""
        stored = json.loads(str(self._weights(run, "model")["model"]))
        if stored is None:
            raise InputError(
                f"'{run['variant']}' is your own module, whose code is not stored; "
                "apply it to results.variables(run)"
            )
        return model_from_json(stored), self.variables(run)

    def _weights(self, run: Result, prefix: str) -> dict[str, np.ndarray]:
        if not (arrays := self._read(run, (prefix,))):
            raise InputError(f"{self.path} holds no weights; run it with record.weights=true")
        return arrays

    def _read(self, run: Result, prefixes: tuple[str, ...]) -> dict[str, np.ndarray]:
        path = arrays_path(self.path, RunSpec.of(run))
        try:
            with np.load(path, allow_pickle=False) as file:
                return {name: file[name] for name in file.files if name.startswith(prefixes)}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path} is missing or damaged; restore it, or run again") from None


def load_run(folder: str | os.PathLike[str]) -> Results:
    """Opens a run folder, finished or not."""
    return Results.from_json(read_results(Path(folder) / RESULTS), Path(folder))
