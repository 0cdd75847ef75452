"""What a worker does with a wave: it trains, checkpoints and stores those runs alone."""

import dataclasses
import functools
import json
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from adn_jax import kernels
from adn_jax.array_types import Device
from adn_jax.config.study import Run, Study
from adn_jax.config.sweeps import Condition
from adn_jax.errors import InputError
from adn_jax.models import Variables
from adn_jax.store.arrays import Arrays, flat_variables
from adn_jax.store.content import Entry
from adn_jax.store.environment import run_environment
from adn_jax.store.folder import RunFolder
from adn_jax.store.origins import Origins
from adn_jax.store.stored_models import model_to_json
from adn_jax.store.summary import summarise
from adn_jax.sweep.crew import Crew, Job
from adn_jax.sweep.groups import Group, inputs_of
from adn_jax.sweep.machine import Machine
from adn_jax.sweep.plan import Share
from adn_jax.sweep.program import Inputs, Program
from adn_jax.sweep.progress import Progress
from adn_jax.sweep.wave import Wave
from adn_jax.tasks import Tasks
from adn_jax.tasks.assembly import shapes_of

CHUNK_SECONDS = 1.0
CHECKPOINT_SECONDS = 60.0
WORK_PER_SAVE = 15  # Unless the user sets the interval, it is at least this many saves long.
# In a wave, a run whose task is done idles until the chunk ends: at most this share of its epochs.
IDLE_SHARE = 1 / 8
log = logging.getLogger("adn_jax")


def identity_of(run: Run) -> Entry:
    """The first keys of a run's entry."""
    condition = run.condition
    entry = {"variant": condition.variant, "seed": run.seed, "overrides": condition.overrides}
    return entry if condition.name is None else entry | {"condition": condition.name}


def next_chunk(epochs: int, seconds: float, wave: Wave, stops_early: bool) -> int:
    """A chunk's length never changes a result, so it can follow the clock."""
    fitting = epochs * CHUNK_SECONDS / max(seconds, 1e-6)
    longest = min(8 * epochs, wave.program.chunk_epochs)
    if stops_early and wave.size > 1 and not wave.finished:
        longest = min(longest, IDLE_SHARE * wave.position.epoch[~wave.position.finished].min())
    return max(int(min(fitting, longest)), 1)


def seconds_between_saves(save_seconds: float) -> float:
    return max(CHECKPOINT_SECONDS, WORK_PER_SAVE * save_seconds)


@dataclasses.dataclass
class Workers:
    study: Study
    read: Mapping[Condition, set[str]]
    folder: RunFolder
    machine: Machine
    progress: Progress
    crew: Crew
    checkpoint_seconds: float | None
    on_stored: Callable[[Sequence[Entry]], None]

    def jobs(self, share: Share, pending: Sequence[Run], resumable: set[str]) -> Iterator[Job]:
        group = share.group
        uses_all_cores = 1 < self.machine.cores <= share.workers
        making = threading.Lock()

        @functools.cache
        def make_program() -> Program:
            log.info("%s", share._replace(runs=list(pending)).summary(self.machine))
            # A user's object may read a global that has changed since the last sweep.
            kept_as = None if group.digests else (group.signature, kernels.are_wanted())
            return Program(
                group.functions, group.example, share.width, uses_all_cores, group.held, kept_as
            )

        def program() -> Program:
            with making:
                return make_program()

        for resumes in (True, False):
            runs = [run for run in pending if (run.name in resumable) == resumes]
            for start in range(0, len(runs), share.width):
                wave_runs = runs[start : start + share.width]
                work = functools.partial(self._train, group, program, wave_runs, resumes)
                yield Job(work, share.width * share.host_bytes)

    def _train(
        self,
        group: Group,
        make_program: Callable[[], Program],
        runs: Sequence[Run],
        resumes: bool,
        device: Device,
    ) -> None:
        program = make_program()
        program.compile_what_is_left(device)
        saved = {run.name: self.folder.checkpoints.load(run.name) for run in runs if resumes}
        if resumed := sum(map(bool, saved.values())):
            log.info("resuming %d run(s) from a checkpoint", resumed)
        # A random split may give a seed's tasks other numbers of rows, and so a program of its own.
        alike: dict[Hashable, list[tuple[Run, Inputs]]] = defaultdict(list)
        for run in runs:
            inputs = self._inputs(run, group)
            alike[bool(saved.get(run.name)), shapes_of(inputs.tasks)].append((run, inputs))
        for members in alike.values():
            if self.crew.stopping.is_set():
                return
            wave_runs, wave_inputs = zip(*members, strict=True)
            origin = self._origin(group, wave_runs)
            wave = Wave(program, device, wave_inputs, _taken(saved, wave_runs), origin)
            if self._train_wave(group, wave_runs, wave):
                self._store(group, wave_runs, wave_inputs, wave)

    def _origin(
        self, group: Group, runs: Sequence[Run]
    ) -> Callable[[int, Variables], Variables] | None:
        origins, num_tasks = Origins.of(self.study), group.example.tasks.num_tasks
        if origins.source(runs[0]) is None:
            return None
        return lambda run, fresh: origins.variables(runs[run], fresh, num_tasks)

    def _inputs(self, run: Run, group: Group) -> Inputs:
        inputs = inputs_of(self.study, run, group)
        if _sizes(inputs.tasks) != _sizes(group.example.tasks):
            raise InputError(
                f"seed {run.seed} has other numbers of tasks, features or classes than the first; "
                "task.source must give every seed the same"
            )
        return inputs

    def _train_wave(self, group: Group, runs: Sequence[Run], wave: Wave) -> bool:
        """Whether it finished. If told to stop, it saves and gives up."""
        rows = "training" if group.example.tasks.is_whole else "validation"
        score = f"{rows} {group.traits.score}"
        update = functools.partial(self.progress.update, runs, wave, group.turns, score)
        epochs = 1
        next_save = time.monotonic() + self._interval(0.0)
        while not wave.finished:
            started = time.monotonic()
            wave.advance(epochs, group.every)
            epochs = next_chunk(epochs, time.monotonic() - started, wave, group.stops_early)
            self.crew.in_callers_thread(update)
            stops = self.crew.stopping.is_set()
            if (stops or time.monotonic() >= next_save) and not wave.finished:
                started = time.monotonic()
                self.save(runs, wave)
                if stops:
                    return False
                next_save = time.monotonic() + self._interval(time.monotonic() - started)
        return True

    def save(self, runs: Sequence[Run], wave: Wave) -> None:
        for run, arrays in zip(runs, wave.saved(), strict=True):
            self.folder.checkpoints.save(run.name, arrays)

    def _interval(self, save_seconds: float) -> float:
        if self.checkpoint_seconds is not None:
            return self.checkpoint_seconds
        return seconds_between_saves(save_seconds)

    def _store(
        self, group: Group, runs: Sequence[Run], inputs: Sequence[Inputs], wave: Wave
    ) -> None:
        entries = []
        first_task = self.study.settings(runs[0].condition)["train.first_task"] or 0
        outcomes = wave.outcomes(group.turns, first_task)
        for run, given, outcome in zip(runs, inputs, outcomes, strict=True):
            settings = self.study.settings(run.condition)
            model = self.study.model(settings, run.condition, given.tasks)
            entry = identity_of(run)
            entry |= summarise(settings, run.seed, group.traits, model, given.tasks, outcome)
            if unread := sorted(run.condition.swept.keys() - self.read[run.condition]):
                entry["unread"] = unread
            entry |= Origins.of(self.study).provenance(run)
            entries.append(entry | {"environment": run_environment(group.traits.engine)})
            arrays = outcome.arrays
            if settings["record.weights"]:
                arrays = arrays | flat_variables(outcome.variables)
                arrays["model"] = np.array(json.dumps(model_to_json(model)))
            self.folder.save_arrays(run.name, arrays)
        self.folder.add(entries)
        self.on_stored(entries)
        self.crew.in_callers_thread(functools.partial(self.progress.finish, entries))


def _sizes(tasks: Tasks) -> tuple[int, ...]:
    return tasks.num_tasks, tasks.x.shape[1], tasks.outputs


def _taken(saved: dict[str, Arrays | None], runs: Sequence[Run]) -> list[Arrays] | None:
    """Removes the runs' checkpoints from `saved`, so that the wave holds the only copy."""
    taken = [arrays for run in runs if (arrays := saved.pop(run.name, None))]
    return taken or None
