"""Groups a study's runs by compiled program, and checks each group. Nothing is compiled here."""

import dataclasses
import functools
import logging
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import chex
import jax
import numpy as np

from adn_jax.config import advice
from adn_jax.config.digests import data_digest, program_digests
from adn_jax.config.learners import (
    TRACED,
    build_learner,
    build_probes,
    epochs_between_readings,
    neutral,
    traced_values,
)
from adn_jax.config.objects import Same, describe
from adn_jax.config.optimizers import needs_plain_rate
from adn_jax.config.settings import Settings
from adn_jax.config.study import Run, Study
from adn_jax.config.sweeps import Condition
from adn_jax.config.tasks import own_data
from adn_jax.errors import explained
from adn_jax.randomness import seed_key_data
from adn_jax.store.origins import Origins
from adn_jax.store.summary import Traits, keys_of_results
from adn_jax.sweep.memory import Footprint, footprint
from adn_jax.sweep.program import MOST_EPOCHS_A_CHUNK, Functions, Held, Inputs
from adn_jax.tasks import Tasks
from adn_jax.tasks.assembly import shapes_of
from adn_jax.training.learner import Learner
from adn_jax.training.recording import Readings

log = logging.getLogger("adn_jax")


@dataclasses.dataclass(eq=False)
class Group:
    """Runs that differ only in their seeds, data and traced numbers."""

    functions: Functions
    example: Inputs  # Shapes alone.
    traits: Traits
    turns: int
    every: int | None  # The epochs between the readings of per-epoch probes.
    stops_early: bool
    footprint: Footprint
    read: set[str]  # The keys that tracing looked up.
    digests: dict[str, str]
    held: Held  # Shapes alone.
    engine_note: str | None
    signature: Hashable  # Equal for groups with the same program, if no object of a user's changes.
    runs: list[Run] = dataclasses.field(default_factory=list)


class Survey(NamedTuple):
    groups: list[Group]
    read: dict[Condition, set[str]]
    digests: dict[Condition, dict[str, str]]


def inputs_of(study: Study, run: Run, group: Group) -> Inputs:
    settings = study.settings(run.condition)
    traced = traced_values(settings, list(group.example.traced))
    return Inputs(seed_key_data(run.seed), traced, study.tasks(settings, run))


def _functions(
    study: Study, condition: Condition, settings: Settings, tasks: Tasks, engine: str
) -> Functions:
    def learner(traced: Mapping[str, chex.Numeric]) -> Learner:
        tracing = settings.tracing(traced)
        return build_learner(tracing, study.model(tracing, condition, tasks), engine)

    chunk_epochs = min(settings["train.max_epochs"], MOST_EPOCHS_A_CHUNK)
    return Functions(learner, build_probes(settings), chunk_epochs)


def _readings(
    settings: Settings, functions: Functions, example: Inputs, held: Held
) -> list[Readings]:
    """Each probe's shapes."""
    names = ["the scores", *map(describe, settings["record.probes"])]
    state, references = held
    shapes = []
    for name, probe, reference in zip(names, functions.probes, references, strict=True):
        read = functools.partial(functions._replace(probes=[probe]).read, probe.when)
        with explained("a probe", "it is called as read(snapshot) and returns named arrays"):
            shapes.append(jax.eval_shape(read, state, example, (reference,)))
        if not shapes[-1]:
            log.warning(
                "warning: the probe %s records nothing of a model without %s",
                name,
                "layers that pass through expose" if name == "activations" else "dendrites",
            )
    return shapes


def _stops_early(settings: Settings) -> bool:
    return settings["train.target_accuracy"] is not None or settings["train.stop_at_zero_loss"]


def _group(
    study: Study,
    condition: Condition,
    tasks: Tasks,
    chosen: Learner,
    traced_keys: tuple[str, ...],
    signature: Hashable,
) -> Group:
    settings, engine = study.settings(condition), chosen.engine
    inputs = Inputs(seed_key_data(0), traced_values(settings, traced_keys), tasks)
    example = jax.eval_shape(lambda same: same, inputs)
    # All engines have the same shapes, and the dense one needs no kernels built.
    dense = _functions(study, condition, settings, example.tasks, "dense")
    held: Held = jax.eval_shape(dense.start, example, np.False_)
    state, _ = held
    readings = _readings(settings, dense, example, held)
    learner = dense.learner(neutral(settings, traced_keys).traced)
    setup = learner.setup(tasks)
    for pitfall in advice.pitfalls(study, condition, settings, setup):
        study.files.warn(pitfall)
    own_model = condition.variant if condition.variant in study.models else None
    pooled = setup.protocol.all_at_once
    every = epochs_between_readings(settings)
    settings.read.update(keys_of_results(pooled))
    return Group(
        functions=_functions(study, condition, settings, example.tasks, engine),
        example=example,
        traits=Traits(
            engine, pooled, setup.loss.score_name, setup.knows_task and not setup.infers_task
        ),
        turns=setup.protocol.turns(tasks),
        every=every,
        stops_early=_stops_early(settings),
        footprint=footprint(setup, held, dense.probes, readings, every),
        read={key for key in settings.read if key.startswith(("train.", "record."))},
        digests=program_digests(settings, own_model, learner, example.tasks, state),
        held=held,
        engine_note=chosen.engine_note,
        signature=signature,
    )


def _program_settings(
    study: Study, condition: Condition, model: object, traced: tuple[str, ...]
) -> Hashable:
    """The engine, and whatever else a learner and its probes are built from that is not traced."""
    settings = study.settings(condition)
    engine = build_learner(settings, model).engine
    epochs_between_readings(settings)
    keys = sorted(settings.read - set(traced))
    starts_fresh = settings["train.init_from"] is None
    return (
        engine,
        settings.format_1,
        starts_fresh,
        tuple((key, Same(settings[key])) for key in keys),
    )


def _check_origins(study: Study, condition: Condition, group: Group) -> None:
    origins = Origins.of(study)
    runs = [Run(condition, seed) for seed in study.seeds]
    if all(origins.source(run) for run in runs):
        state, _ = group.held
        blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state.variables)
        origins.variables(runs[0], blank, group.example.tasks.num_tasks)


def survey(study: Study, digest_seed: int) -> Survey:
    """Raises on any setting, file or object that cannot work."""
    groups: dict[Hashable, Group] = {}
    read, digests = {}, {}
    plain_rate = functools.cache(lambda optimizer: needs_plain_rate(optimizer.value))
    own_digest = functools.cache(lambda source: data_digest(own_data(source.value, digest_seed)))
    for condition in study.conditions:
        settings = study.settings(condition)
        tasks = study.tasks(settings, Run(condition, study.seeds[0]))
        traced = TRACED
        if plain_rate(Same(settings.peek("train.optimizer"))):
            traced = tuple(key for key in TRACED if key != "train.learning_rate")
        model = study.model(neutral(settings, traced), condition, tasks)
        signature = (
            Same(model),
            shapes_of(tasks),
            _program_settings(study, condition, model, traced),
        )
        if signature not in groups:
            chosen = build_learner(settings, model)
            groups[signature] = _group(study, condition, tasks, chosen, traced, signature)
        group = groups[signature]
        group.runs += [Run(condition, seed) for seed in study.seeds]
        _check_origins(study, condition, group)
        group.stops_early |= _stops_early(settings)
        read[condition] = settings.read | group.read
        digests[condition] = dict(group.digests)
        source = settings["task.source"]
        if not isinstance(source, str):
            digests[condition][f"task.source@{digest_seed}"] = own_digest(Same(source))
    return Survey(list(groups.values()), read, digests)
