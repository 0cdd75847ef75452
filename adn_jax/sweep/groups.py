"""Groups a study's runs by compiled program, and tries each group on shapes alone."""

import dataclasses
import functools
import logging
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from adn_jax.arithmetic import divide_up
from adn_jax.config import advice
from adn_jax.config.digests import program_digests
from adn_jax.config.learners import (
    build_probes,
    epochs_between_readings,
    learner_parts,
)
from adn_jax.config.objects import Same, describe
from adn_jax.config.schema import owned
from adn_jax.config.settings import Settings
from adn_jax.config.study import Study
from adn_jax.config.sweeps import Condition, Run
from adn_jax.core import Learner
from adn_jax.engines import kernels
from adn_jax.engines.kernels.draws import native_draws
from adn_jax.errors import explained
from adn_jax.randomness import seed_key_data
from adn_jax.results.warm_starts import warm_start_of
from adn_jax.store.content import name_of
from adn_jax.sweep.program import MOST_EPOCHS_A_CHUNK, Functions, Held, Inputs
from adn_jax.tasks import Tasks
from adn_jax.tasks.assembly import shapes_of
from adn_jax.tasks.features import FINGERPRINT
from adn_jax.tasks.sequence import NO_NAMES
from adn_jax.training import checks, inferring
from adn_jax.training.evaluation import BLOCK_ROWS
from adn_jax.training.finding import as_found, outline
from adn_jax.training.recording import Probe, Readings
from adn_jax.training.setup import Setup
from adn_jax.training.state import EpochInfo, State

log = logging.getLogger("adn_jax")


class Footprint(NamedTuple):
    """One run's memory, estimated from its shapes."""

    device_bytes: int
    host_bytes: int  # These come on top of the device's, also where the device is the CPU.
    record_bytes: int  # The host needs these for curves and readings if no task ends early.
    shared_bytes: int  # A run that is alone in its wave on a CPU needs so many fewer.


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ only in their seeds, data and traced numbers, and so share a program."""

    runs: list[Run]
    functions: Functions
    # These three have shapes in place of arrays.
    example: Inputs
    held: Held
    setup: Setup
    footprint: Footprint
    digests: dict[str, str]
    signature: Hashable  # It identifies the program, as long as no object of a user's changes.
    # These tell each condition's own `task.features` from another function.
    fingerprints: dict[Condition, list[float]] = dataclasses.field(default_factory=dict)
    # The plan fills in how this process lays the runs out.
    width: int = 1
    workers: int = 1
    bytes_per_run: int = 0

    @functools.cached_property
    def stops_early(self) -> bool:
        """Whether any run may end a task before `train.max_epochs`."""
        return self.setup.protocol.ends_at_target and any(
            settings["train.target_accuracy"] is not None or settings["train.stop_at_zero_loss"]
            for settings in (run.condition.settings for run in self.runs)
        )


def inputs_of(run: Run, tasks: Tasks, traced_keys: Iterable[str]) -> Inputs:
    """Returns what a program takes as data. A traced key that is none becomes infinite."""
    values = {key: run.condition.settings[key] for key in traced_keys}
    with np.errstate(over="ignore"):
        traced = {key: np.float32(math.inf if v is None else v) for key, v in values.items()}
    return Inputs(seed_key_data(run.seed), traced, _as_trained(tasks))


def _as_trained(tasks: Tasks) -> Tasks:
    """Leaves out what only a trained net needs, so that it cannot keep runs from one program."""
    return tasks.replace(scaling=None, names=NO_NAMES, groups=None, features=None, digests=None)


def group_runs(study: Study) -> tuple[list[Group], dict[Condition, set[str]]]:
    """Returns the groups, and the keys that have an effect on each condition.

    It raises on any setting, file or object that cannot work. Only a warm start's check compiles.
    """
    groups: dict[Hashable, Group] = {}
    tried: dict[Hashable, Group] = {}
    used_keys, checked_starts = {}, set()
    for condition in study.conditions:
        runs = [Run(condition, seed) for seed in study.seeds]
        start, *_ = [warm_start_of(study, run) for run in runs]
        tasks = start.tasks() if start else study.tasks(runs[0], as_outline=True)
        model = study.model(condition, tasks, study.placeholders(condition))
        program = _program_of(study, condition, tasks, model)
        # Adam's weight decay is traced, and yet decides which engine applies.
        trial = program, bool(condition.settings["train.weight_decay"])
        if trial not in tried:
            new = _new_group(study, runs[0], tasks, program)
            tried[trial] = groups.setdefault(new.signature, new)
        group = tried[trial]
        group.runs.extend(runs)
        if tasks.features and FINGERPRINT in tasks.features.weights:
            group.fingerprints[condition] = np.asarray(tasks.features.weights[FINGERPRINT]).tolist()
        (state, _), earlier = group.held, start and start.earlier.tasks
        used_keys[condition] = study.used_keys(condition, group.setup, state.params, earlier)
        if start and (pair := (group, start.source, name_of(start.entry))) not in checked_starts:
            checked_starts.add(pair)
            start.check(tasks)
    return list(groups.values()), used_keys


def _program_of(study: Study, condition: Condition, tasks: Tasks, model: object) -> Hashable:
    """Returns a value that is equal for conditions which compile to the same program."""
    settings, traced = condition.settings, study.placeholders(condition)
    static = owned(settings, *learner_parts(settings))
    return (
        Same(model),
        shapes_of(_as_trained(tasks)),
        settings["train.init_from"] is None,
        tuple(traced),
        tuple((key, Same(value)) for key, value in static.items() if key not in traced),
    )


def _new_group(study: Study, run: Run, tasks: Tasks, program: Hashable) -> Group:
    condition, settings = run.condition, run.condition.settings
    example = jax.eval_shape(
        lambda same: same, inputs_of(run, tasks, study.placeholders(condition))
    )
    probes = build_probes(settings)

    def learner_on(engine: str, traced: Settings) -> Learner:
        on_engine = condition.with_settings({"train.engine": engine})
        return study.learner(on_engine, example.tasks, traced)

    kernels.load_soon("draws")
    setup = study.learner(condition, tasks).setup(tasks)
    # All engines have the same shapes, and the dense one need not wait for kernels.
    chunk_epochs = min(settings["train.max_epochs"], MOST_EPOCHS_A_CHUNK)
    dense = Functions(functools.partial(learner_on, "dense"), probes, chunk_epochs)
    held: Held = jax.eval_shape(dense.start, example, np.False_)
    readings = _reading_shapes(settings["record.probes"], dense, example, held)
    checks.trace(inferring.check_trunk_stays, setup, held[0])
    for pitfall in advice.pitfalls(study, condition, setup):
        study.cache.warn(pitfall)
    return Group(
        runs=[],
        functions=dense._replace(
            learner=lambda traced: _with_native_draws(learner_on(setup.engine.name, traced))
        ),
        example=example,
        held=held,
        setup=dataclasses.replace(setup, tasks=example.tasks),
        footprint=_footprint(setup, held, probes, readings, epochs_between_readings(settings)),
        digests=program_digests(study, condition, example.tasks, held[0]),
        signature=(program, setup.engine.name),
    )


def _with_native_draws(learner: Learner) -> Learner:
    """Lets the dense engine draw as the fast ones do, since JAX's own draws are slow to compile.

    Outside a sweep it stays plain JAX, which users may export or run anywhere.
    """

    def setup(tasks: Tasks) -> Setup:
        own = learner.setup(tasks)
        return dataclasses.replace(own, engine=own.engine._replace(draws=native_draws))

    return dataclasses.replace(learner, setup=setup)


def _reading_shapes(
    named: Sequence[object], functions: Functions, example: Inputs, held: Held
) -> list[Readings]:
    """Traces each probe, and warns of one that finds nothing to read."""
    names = ["the scores", *map(describe, named)]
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
                "layers that pass through expose"
                if name in ("activations", "plasticity")
                else "dendrites",
            )
    return shapes


def _footprint(
    setup: Setup,
    held: Held,
    probes: Sequence[Probe],
    readings: Sequence[Readings],
    every: int | None,
) -> Footprint:
    state, _ = held
    turns = setup.protocol.turns(setup.tasks)
    moments = {"task": turns, "epoch": turns * divide_up(setup.max_epochs, every or 1)}
    records = 4 * len(EpochInfo._fields) * turns * setup.max_epochs
    for probe, shapes in zip(probes, readings, strict=True):
        records += (1 + moments[probe.when]) * _bytes(shapes)
    # Training needs a working copy of the state, the gradients, and a pass through the model.
    per_start = _bytes(state.params) + _activation_bytes(setup, state)
    working = _bytes(state) + setup.restarts * per_start + _summary_bytes(setup, state)
    return Footprint(
        device_bytes=_bytes(held) + _bytes(setup.tasks) + working,
        # The host has a copy of the state to save, and the data as built and as stacked.
        host_bytes=_bytes(held) + 2 * _bytes(setup.tasks),
        # Readings are copied once as they are written.
        record_bytes=2 * records,
        # Computed features are laid out so that a CPU needs no copy of them.
        shared_bytes=2 * _bytes(setup.tasks.x) if setup.tasks.features else 0,
    )


def _activation_bytes(setup: Setup, state: State) -> int:
    """Adds up every value of one forward pass, on a batch or on a block of test rows."""
    rows = max(setup.batch_size, min(BLOCK_ROWS, setup.tasks.test.capacity))

    def logits(state: State) -> jax.Array:
        x = jnp.zeros((rows, setup.tasks.x.shape[1]), jnp.float32)
        task = jnp.zeros(rows if setup.protocol.mixes_tasks else (), jnp.int32)
        return setup.forward(state, x, task).logits

    setup = outline(setup)
    steps = jax.make_jaxpr(logits)(state).eqns
    return _bytes([variable.aval for step in steps for variable in step.outvars])


def _summary_bytes(setup: Setup, state: State) -> int:
    """Estimates what summarising one task takes, as three copies of its largest value."""
    if setup.inference is None:
        return 0

    def summary(tasks: Tasks, state: State) -> object:
        own, seen = as_found(dataclasses.replace(setup, tasks=tasks), state, at_end=True)
        return inferring.summary_of(own, seen, seen.task)

    def largest(jaxpr: jax.extend.core.Jaxpr) -> int:
        own = [_bytes(variable.aval) for step in jaxpr.eqns for variable in step.outvars]
        return max([0, *own, *map(largest, jax.extend.core.subjaxprs(jaxpr))])

    return 3 * largest(jax.make_jaxpr(summary)(setup.tasks, state).jaxpr)


def _bytes(tree: object) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
