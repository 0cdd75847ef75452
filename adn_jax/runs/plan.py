"""Groups a study's runs by compilation, and fits them into waves. Nothing is compiled here."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.models import forward
from adn_jax.runs.config import RunSpec, Study
from adn_jax.runs.data import DataSource
from adn_jax.runs.recipe import Recipe, build_recipe, build_run
from adn_jax.training.evaluation import BLOCK_ROWS
from adn_jax.training.learner import Run
from adn_jax.training.loop import State
from adn_jax.training.sweep import Layout

# On CPU, vmap pays only while a device's runs fit in its cache.
CPU_VMAP_RUNS = 32
CPU_VMAP_PARAMETERS = 5000


class Group(NamedTuple):
    """Runs that share one compiled program."""

    recipe: Recipe
    specs: list[RunSpec]
    layout: Layout
    run_bytes: int

    def summary(self) -> str:
        variants = ", ".join(dict.fromkeys(spec.variant for spec in self.specs))
        runs, layout = len(self.specs), self.layout
        return (
            f"{variants}: {runs} run(s) on the {self.recipe.engine} engine, "
            f"in {math.ceil(runs / layout.size)} chunk(s) of {layout.runs_per_device} on each of "
            f"{len(layout.devices)} {layout.devices[0].platform} device(s); "
            f"about {size_text(self.run_bytes)} of memory a run"
        )


def size_text(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _measure(recipe: Recipe, run: Run) -> tuple[int, int]:
    """A run's parameters and peak bytes, from shapes alone."""

    def logits(run: Run, state: State) -> jax.Array:
        tasks, pooled = run.tasks, recipe.settings["train.protocol"] == "multi_task"
        rows = max(recipe.batch_size, min(BLOCK_ROWS, tasks.test.capacity))
        x, task = jnp.zeros((rows, tasks.x.shape[1])), jnp.zeros(rows if pooled else (), int)
        logits, _ = forward(recipe.model, state.trainee.variables, *tasks.model_inputs(x, task))
        if getattr(logits, "shape", None) != (rows, tasks.model_outputs):
            raise InputError(
                f"the model must return logits of shape {(rows, tasks.model_outputs)} for these "
                f"tasks, not {jax.tree.map(jnp.shape, logits)}"
            )
        return logits

    state = jax.eval_shape(recipe.loop.start, run)
    steps = jax.make_jaxpr(logits)(run, state).eqns
    activations = _bytes([variable.aval for step in steps for variable in step.outvars])
    parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(state.trainee.params))
    # The state, a working copy, and one on the host to save; the data on host and device.
    return parameters, 3 * _bytes(state) + 3 * _bytes(run) + activations


def _layout(
    runs: int,
    parameters: int,
    run_bytes: int,
    devices: Sequence[Any],
    budget: float,
    runs_per_device: int | None,
) -> Layout:
    fit = int(budget // run_bytes)
    on_cpu, hosts = devices[0].platform == "cpu", jax.process_count()
    if hosts == 1:
        devices = devices[: min(runs, max(fit, 1)) if on_cpu else runs]
    if on_cpu:
        fit //= len(devices) // hosts  # A host's CPU devices share its memory.
    if fit < 1:
        raise InputError(
            f"one run needs about {size_text(run_bytes)} of memory, but the budget is "
            f"{size_text(budget)}; shrink the model or the batch, or raise --memory-gb"
        )
    small = parameters <= CPU_VMAP_PARAMETERS
    wanted = runs_per_device or (fit if not on_cpu else CPU_VMAP_RUNS if small else 1)
    per_device = math.ceil(runs / len(devices))
    waves = math.ceil(per_device / min(wanted, fit))
    return Layout(tuple(devices), math.ceil(per_device / waves))


def make_plan(
    study: Study,
    source: DataSource,
    devices: Sequence[Any],
    budget: float,
    runs_per_device: int | None = None,
) -> list[Group]:
    """Raises on any setting or file that cannot work."""
    found: dict[str, tuple[Recipe, list[RunSpec], int, int]] = {}
    specs, seeds = study.runs(), len(study.seeds)
    for first in range(0, len(specs), seeds):
        run = build_run(study, specs[first], source)
        recipe = build_recipe(study, specs[first], run, source)
        if recipe.signature not in found:
            found[recipe.signature] = recipe, [], *_measure(recipe, run)
        found[recipe.signature][1].extend(specs[first : first + seeds])
    return [
        Group(
            recipe,
            members,
            _layout(len(members), parameters, run_bytes, devices, budget, runs_per_device),
            run_bytes,
        )
        for recipe, members, parameters, run_bytes in found.values()
    ]
