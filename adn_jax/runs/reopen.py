"""A finished run, put back together so that probes can read it without training."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.models import Variables
from adn_jax.runs.config import RunSpec, Study, check_config, flatten
from adn_jax.runs.data import DataSource, file_digests
from adn_jax.runs.fingerprint import OWN_OBJECT
from adn_jax.runs.folder import changed_key
from adn_jax.runs.recipe import Recipe, build_recipe, build_run
from adn_jax.runs.results import Result, Results
from adn_jax.runs.settings import SETTINGS
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.training.anatomy import anatomy
from adn_jax.training.learner import Run
from adn_jax.training.recording import Snapshot


class Reopened(NamedTuple):
    recipe: Recipe
    run: Run
    variables: Variables
    functions: list[BooleanFunction] | None


def _study(results: Results, config: Any) -> Study:
    if config is not None:
        return check_config(config)
    # A trained model's outputs depend on neither of these, which may be Python objects.
    stored = flatten(results.config) | {"train.optimizer": "adamw", "record.probes": ()}
    for key, value in stored.items():
        if OWN_OBJECT in str(value):
            raise InputError(
                f"{key} of {results.path} is your own code, which a run folder does not store; "
                "give the config file too (--config FILE)"
            )
    return check_config({key: stored[key] for key in stored if key in SETTINGS})


class Reopener:
    """`config` is needed only where the folder's own has Python objects, or its files moved."""

    def __init__(self, results: Results, config: Any = None) -> None:
        self.results, self.study, self.source = results, _study(results, config), DataSource()
        self._specs = {spec.name: spec for spec in self.study.runs()}
        self._programs: dict[str, Any] = {}
        stored = {"config": results.config, "file_digests": results.file_digests}
        try:
            digests = file_digests(self.study.settings)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}; put it back") from None
        given = results.config if config is None else self.study.to_json()
        if change := changed_key(stored, {"config": given, "file_digests": digests}):
            raise InputError(f"{results.path} holds another run: {change}")

    def __call__(self, result: Result) -> Reopened:
        spec = RunSpec.of(result)
        spec = self._specs.get(spec.name, spec)  # Only the config has swept Python objects.
        run = build_run(self.study, spec, self.source)
        recipe = build_recipe(self.study, spec, run, self.source)
        functions = self.source.functions(recipe.settings)
        return Reopened(recipe, run, self.results.variables(result), functions)

    def anatomy(self, result: Result) -> dict[str, Any]:
        """`training.anatomy.anatomy` of a run, as NumPy."""
        recipe, run, variables, _ = self(result)

        def read(run: Run, variables: Variables) -> dict[str, Any]:
            start, seen = recipe.loop.start(run).trainee, jnp.asarray(run.tasks.num_tasks)
            snapshot = Snapshot(recipe.learner(run), start._replace(variables=variables), seen)
            return anatomy(snapshot, start.variables)

        with jax.default_matmul_precision("highest"):
            program = self._programs.setdefault(recipe.signature, jax.jit(read))
            return jax.device_get(program(run, variables))
