"""The threads that carry out a plan. Each trains, checkpoints and stores one wave at a time."""

import collections
import functools
import logging
import queue
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future

import jax

from adn_jax.array_types import Device
from adn_jax.config.learners import epochs_between_readings
from adn_jax.config.sweeps import Run
from adn_jax.config.tasks import record_of
from adn_jax.engines import kernels
from adn_jax.errors import InputError
from adn_jax.results.entry import Entry
from adn_jax.results.nets import net_arrays, seen_arrays, tasks_arrays
from adn_jax.results.summary import summarise
from adn_jax.results.warm_starts import WarmStart, warm_start_of
from adn_jax.store.arrays import write_arrays
from adn_jax.store.content import arrays_path
from adn_jax.store.folder import RunFolder
from adn_jax.sweep.groups import Group, inputs_of
from adn_jax.sweep.plan import Plan
from adn_jax.sweep.program import Program, Warm
from adn_jax.sweep.progress import Progress
from adn_jax.sweep.wave import Wave
from adn_jax.tasks import Tasks
from adn_jax.tasks.assembly import shapes_of
from adn_jax.training.state import State

CHUNK_SECONDS = 1.0
CHECKPOINT_SECONDS = 60.0
WORK_PER_SAVE = 15  # Unless the user sets the interval, it is at least this many saves long.
# In a wave, a run whose task is done idles until the chunk ends: at most this share of its epochs.
IDLE_SHARE = 1 / 8
log = logging.getLogger("adn_jax")


def next_chunk(epochs: int, seconds: float, wave: Wave, stops_early: bool) -> int:
    """Returns the epochs of the next call. They never change a result, so they follow the clock."""
    fitting = epochs * CHUNK_SECONDS / max(seconds, 1e-6)
    longest = min(8 * epochs, wave.program.chunk_epochs)
    if stops_early and wave.size > 1 and not wave.finished:
        longest = min(longest, IDLE_SHARE * wave.position.epoch[~wave.position.finished].min())
    return max(int(min(fitting, longest)), 1)


def seconds_between_saves(save_seconds: float) -> float:
    return max(CHECKPOINT_SECONDS, WORK_PER_SAVE * save_seconds)


class Workers:
    """One thread for each device of the plan. A free one takes the next wave.

    Attributes:
        stopping: once it is set, as after an error, each worker saves its wave and takes no other.
        idle: it is set when every worker has ended.
        stored: the entries of the runs that are in the folder and may be delivered.
    """

    def __init__(
        self, plan: Plan, folder: RunFolder, progress: Progress, checkpoint_seconds: float | None
    ) -> None:
        self.plan, self.folder, self.progress = plan, folder, progress
        self.checkpoint_seconds = checkpoint_seconds
        self.stopping, self.idle = threading.Event(), threading.Event()
        self.stored: queue.SimpleQueue[Entry] = queue.SimpleQueue()
        for entry in plan.owed:
            self.stored.put(entry)
        self._resumable = folder.checkpoints.names()
        waves = list(self._waves_of_plan())
        if any(runs[0].condition.settings["task.features"] for _, runs in waves):
            # A seed's features then serve all its runs.
            waves.sort(key=lambda wave: wave[1][0].seed)
        self._waves = collections.deque(waves)
        self._programs: dict[Group, Program] = {}
        self._free_bytes = int(plan.machine.host_bytes)
        self._change = threading.Condition()
        self._errors: list[BaseException] = []
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def run(self, beside: Callable[[], None] | None = None) -> None:
        """Trains every wave while another thread calls `beside`, and raises the first error."""
        names = {run.name for _, runs in self._waves for run in runs}
        self.folder.checkpoints.remove_leftovers(names)
        devices = self.plan.machine.devices[: len(self._waves)]
        training = [self._start(functools.partial(self._work, device)) for device in devices]
        others = [self._start(beside)] if beside else []
        self._serve_calls_until(training)
        self.idle.set()
        self._serve_calls_until(others)
        if self._errors:
            raise self._errors[0]

    def _waves_of_plan(self) -> Iterator[tuple[Group, list[Run]]]:
        for group in self.plan.groups:
            pending = self.plan.pending(group)
            for resumes in (True, False):
                runs = [run for run in pending if (run.name in self._resumable) == resumes]
                for start in range(0, len(runs), group.width):
                    yield group, runs[start : start + group.width]

    def _start(self, function: Callable[[], None]) -> threading.Event:
        """Calls `function` in a new thread, and returns an event that marks its end."""
        ended = threading.Event()

        def call() -> None:
            self._noting_errors(function)
            self._calls.put(ended.set)

        # It is a daemon, so that a second Ctrl-C need not wait for it.
        threading.Thread(target=call, daemon=True).start()
        return ended

    def _noting_errors(
        self, function: Callable[[], None], caught: type[BaseException] = BaseException
    ) -> None:
        try:
            function()
        except caught as error:
            self._errors.append(error)
            self.stopping.set()

    def _serve_calls_until(self, ends: Sequence[threading.Event]) -> None:
        while not all(ended.is_set() for ended in ends):
            try:
                call = self._calls.get(timeout=0.2)  # Windows handles signals only between waits.
            except queue.Empty:
                continue
            call()

    def in_callers_thread(self, function: Callable[[], None]) -> None:
        """Calls `function` in the thread of `run`, so callbacks need not be thread-safe."""
        answered: Future[None] = Future()

        def call() -> None:
            self._noting_errors(function, Exception)
            answered.set_result(None)

        self._calls.put(call)
        answered.result()

    def _work(self, device: Device) -> None:
        with jax.enable_x64(False), jax.default_device(device):
            while taken := self._take_wave():
                group, runs = taken
                self._noting_errors(functools.partial(self.train, group, runs, device))
                with self._change:
                    self._free_bytes += group.width * group.bytes_per_run
                    self._change.notify_all()

    def _take_wave(self) -> tuple[Group, list[Run]] | None:
        """Waits until the host has memory for the next wave."""
        with self._change:
            while self._waves and not self.stopping.is_set():
                group, _ = self._waves[0]
                if (needed := group.width * group.bytes_per_run) <= self._free_bytes:
                    self._free_bytes -= needed
                    return self._waves.popleft()
                self._change.wait()
        return None

    def _program(self, group: Group) -> Program:
        with self._change:
            if group not in self._programs:
                log.info("%s", self.plan.describe(group, self.plan.pending(group)))
                uses_all_cores = 1 < self.plan.machine.cores <= group.workers
                # A user's object may read a global that has changed since the last sweep.
                kept_as = None if group.digests else (group.signature, kernels.are_wanted())
                self._programs[group] = Program(
                    group.functions, group.example, group.held, group.width, uses_all_cores, kept_as
                )
            return self._programs[group]

    def train(self, group: Group, runs: Sequence[Run], device: Device) -> None:
        """Trains one wave's runs from their checkpoints or their start, and stores them."""
        program = self._program(group)
        program.compile_what_is_left(device)
        load = self.folder.checkpoints.load
        saved = {run: load(run.name) for run in runs if run.name in self._resumable}
        saved = {run: arrays for run, arrays in saved.items() if arrays}
        if saved:
            log.info("resuming %d run(s) from a checkpoint", len(saved))
        starts = {run: start for run in runs if (start := warm_start_of(self.plan.study, run))}
        tasks = {run: self._tasks(group, run, starts.get(run)) for run in runs}
        inputs = {run: inputs_of(run, tasks[run], group.example.traced) for run in runs}
        # A random split may give a seed's tasks other numbers of rows, and so a program of its own.
        alike: dict[Hashable, list[Run]] = collections.defaultdict(list)
        for run in runs:
            start = starts.get(run)
            carried = start and (start.carries_strategy(tasks[run]), start.carries_inference)
            alike[run in saved, carried, shapes_of(inputs[run].tasks)].append(run)

        def warm_start(members: Sequence[Run], place: int, fresh: State) -> Warm:
            return starts[members[place]].start(fresh, tasks[members[place]])

        for members in alike.values():
            if self.stopping.is_set():
                return
            wave = Wave(
                program,
                device,
                [inputs[run] for run in members],
                # They are taken out, so that the wave holds the only copy.
                [saved.pop(run) for run in members if run in saved],
                functools.partial(warm_start, members) if starts else None,
            )
            if self._train_to_the_end(group, members, wave):
                self._store(group, members, wave, tasks, starts)

    def _tasks(self, group: Group, run: Run, start: WarmStart | None) -> Tasks:
        tasks = start.tasks() if start else self.plan.study.tasks(run)
        if _sizes(tasks) != _sizes(group.example.tasks):
            raise InputError(
                f"seed {run.seed} has other numbers of tasks, features or classes than the first; "
                "task.source must give every seed the same"
            )
        return tasks

    def _train_to_the_end(self, group: Group, runs: Sequence[Run], wave: Wave) -> bool:
        """Returns whether the wave finished. If told to stop, it saves and gives up."""
        every = epochs_between_readings(runs[0].condition.settings)
        epochs = 1
        next_save = time.monotonic() + self._interval(0.0)
        while not wave.finished:
            started = time.monotonic()
            wave.advance(epochs, every)
            epochs = next_chunk(epochs, time.monotonic() - started, wave, group.stops_early)
            self.in_callers_thread(lambda: self.progress.update(runs, wave, group.setup))
            stops = self.stopping.is_set()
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
        self,
        group: Group,
        runs: Sequence[Run],
        wave: Wave,
        tasks: Mapping[Run, Tasks],
        starts: Mapping[Run, WarmStart],
    ) -> None:
        entries = []
        keeps_nets = any(run.condition.settings["record.weights"] for run in runs)
        learned = wave.learned_states() if keeps_nets else [{}] * len(runs)
        for run, outcome, states in zip(runs, wave.outcomes(group.setup), learned, strict=True):
            condition = run.condition
            model = self.plan.study.model(condition, tasks[run])
            entry = summarise(run, group.setup, model, tasks[run], outcome)
            if unread := sorted(condition.swept.keys() - self.plan.used_keys[condition]):
                entry["unread"] = unread
            if run in starts:
                entry["init_from"] = starts[run].description()
            entries.append(entry)
            arrays = dict(outcome.arrays)
            if condition.settings["record.weights"]:
                arrays |= net_arrays(group.setup, model, outcome.variables, states)
            # The tasks of a warm start could not be built again from the config alone.
            if condition.settings["record.weights"] or run in starts:
                before = starts[run].earlier.seen or () if run in starts else ()
                seen = record_of(condition.settings, tasks[run], before)
                arrays |= tasks_arrays(tasks[run]) | seen_arrays(seen)
            write_arrays(arrays_path(self.folder.path, run.name), arrays)
        self.folder.add(entries)
        for entry in entries:
            self.stored.put(entry)
        self.in_callers_thread(lambda: self.progress.finish(entries))


def _sizes(tasks: Tasks) -> tuple[int, ...]:
    return tasks.num_tasks, tasks.x.shape[1], tasks.outputs
