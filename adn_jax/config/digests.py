"""Hashes of what users' objects compute, with which a folder notices that one has changed."""

import functools
import hashlib
from collections.abc import Iterable, Mapping

import chex
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.config.data_cache import DataCache
from adn_jax.config.objects import Same, describe, holds_object
from adn_jax.config.study import Study
from adn_jax.config.sweeps import Condition
from adn_jax.models.interface import Output, Params
from adn_jax.strategies import Strategy
from adn_jax.tasks import Tasks
from adn_jax.tasks.datasets import is_frame
from adn_jax.training import checks
from adn_jax.training.recording import Probe, Snapshot
from adn_jax.training.setup import Setup
from adn_jax.training.state import State


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


def data_digests(study: Study, condition: Condition, seed: int) -> dict[str, str]:
    """Hashes what a user's `task.source` gives for `seed`. Our own sources need no hash."""
    source = condition.settings["task.source"]
    if isinstance(source, str):
        return {}
    return {f"task.source@{seed}": study.cache.once(_data_digest, study.cache, Same(source), seed)}


def _data_digest(cache: DataCache, source: Same, seed: int) -> str:
    data = cache.own_data(source.value, seed)
    if isinstance(data, Tasks):
        arrays = [*jax.tree.leaves(data), data.outputs, data.loss, data.head_per_task]
    else:
        arrays = [array for task in data for array in ([task] if is_frame(task) else task)]
        arrays += [list(array.columns) for array in arrays if is_frame(array)]  # pyright: ignore[reportAttributeAccessIssue]
    parts = []
    for array in map(np.asarray, arrays):
        parts.append(f"{array.shape}".encode())
        parts.append(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return _digest(parts)


def _made_up_rows(setup: Setup, state: State) -> jax.Array:
    """Returns two rows, so that the number of real rows does not count."""
    return jnp.zeros((2, setup.tasks.x.shape[1])) + state.step


def _use_model(setup: Setup, state: State) -> chex.ArrayTree:
    inputs = setup.model_inputs(_made_up_rows(setup, state), state.task)
    keys = None, jax.random.wrap_key_data(state.key, impl="threefry2x32")

    def outputs(params: Params) -> list[Output]:
        variables = state.with_params(params).variables
        return [setup.model.apply(variables, *inputs, key) for key in keys]

    # The derivative counts too, since a stop_gradient changes nothing else.
    slopes = jax.grad(lambda params: outputs(params)[1].logits.sum())(state.params)
    return setup.model.init(keys[1], *inputs), outputs(state.params), slopes


def _use_gates(setup: Setup, state: State) -> chex.ArrayTree:
    return setup.forward(state, _made_up_rows(setup, state), state.task).logits


def _use_probes(probes: list[Probe], setup: Setup, state: State) -> chex.ArrayTree:
    readings = []
    for probe in probes:
        reference = probe.reference(state.variables)
        readings.append({probe.when: probe.read(Snapshot(setup, state, reference))})
    return readings


def program_digests(
    study: Study, condition: Condition, tasks: Tasks, state: State
) -> dict[str, str]:
    """Hashes the traced program, with its constants, of each key that holds a user's object.

    Traced keys count as placeholders, so runs that share a program share their digests.
    """
    settings = condition.settings
    probes = [probe for probe in settings["record.probes"] if isinstance(probe, Probe)]
    parts: dict[str, checks.Use] = {
        "train.loss": checks.use_loss,
        "train.optimizer": checks.use_optimizer,
        "train.schedule": checks.use_schedule,
        "train.strategy": checks.use_strategy,
        "task.inference": checks.use_inference,
    }
    uses: dict[str, checks.Use] = {
        key: functools.partial(checks.used, use) for key, use in parts.items()
    }
    uses["record.probes"] = functools.partial(_use_probes, probes)
    uses = {key: use for key, use in uses.items() if holds_object(describe(settings[key]))}
    # The model comes first, since a change of it changes the others' programs too.
    of_net = net_digests(study, condition, tasks, state)
    return of_net | _digests(uses, study, condition, tasks, state)


def net_digests(study: Study, condition: Condition, tasks: Tasks, state: State) -> dict[str, str]:
    """Hashes what a stored net needs of a user's code: their model, and their strategy's gates."""
    uses: dict[str, checks.Use] = {}
    if condition.variant in study.models:
        uses[f"models['{condition.variant}']"] = _use_model
    members = condition.settings["train.strategy"]
    if any(isinstance(member, Strategy) and member.gates_by_task for member in members):
        uses["train.strategy@gates"] = functools.partial(checks.used, _use_gates)
    return _digests(uses, study, condition, tasks, state)


def _digests(
    uses: Mapping[str, checks.Use], study: Study, condition: Condition, tasks: Tasks, state: State
) -> dict[str, str]:
    def text(use: checks.Use) -> bytes:
        dense = condition.with_settings({"train.engine": "dense"})
        learner = study.learner(dense, tasks, study.placeholders(condition))
        program = jax.jit(lambda tasks, state: learner.call(use, tasks, state))
        return program.trace(tasks, state).lower(lowering_platforms=("cpu",)).as_text().encode()

    return {key: _digest([text(use)]) for key, use in uses.items()}
