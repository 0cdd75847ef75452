"""What the user sees while runs train: a bar on a terminal, log lines elsewhere, live scalars."""

import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from adn_jax.config.sweeps import Run
from adn_jax.errors import InputError
from adn_jax.results.entry import Entry
from adn_jax.store.content import name_of
from adn_jax.sweep.wave import CURVES, Record, Wave
from adn_jax.training.setup import Setup

LOG_SECONDS = 5.0
log = logging.getLogger("adn_jax")


class RunSpec(NamedTuple):
    """A run as `on_scalars` gets it."""

    variant: str
    seed: int
    overrides: dict[str, Any]  # The swept values.
    name: str

    @classmethod
    def of(cls, run: Run) -> "RunSpec":
        return cls(run.condition.variant, run.seed, dict(run.condition.swept), run.name)


# It gets the run, the task, the epochs since the run began, and the scalars by name.
OnScalars = Callable[[RunSpec, int, int, dict[str, float]], None]


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def log_to_stderr(quiet: bool) -> None:
    """Shows warnings, and progress unless `quiet`. A user's own log handler replaces ours."""
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    if not log.handlers:
        log.addHandler(_AboveTheBar())
        log.propagate = False


def _neuron_shortage(entry: Entry, missed: Sequence[int]) -> str | None:
    """Says if `protect` is short of neurons. A task stalls well before the last one is taken."""
    counts = enumerate(entry.get("short_of_neurons", ()))
    # A task that a warm start has skipped shows the reading of the first that trained.
    if short := [at for at, count in counts if count and ("steps" in entry or entry["epochs"][at])]:
        place = f"by step {entry['steps'][short[0]]}" if "steps" in entry else f"on task {short[0]}"
        return f"ran out of free neurons {place}"
    free = entry.get("free_neurons") if entry["status"] == "done" else None
    if free and missed and free[missed[-1]] < free[0] / 2:
        return f"may be running out of free neurons: {free[missed[-1]]:.0f} after task {missed[-1]}"
    return None


def warn_about(entry: Entry) -> None:
    name = name_of(entry)
    missed = [task for task, ok in enumerate(entry.get("generalised", ())) if ok is False]
    if entry["status"] == "diverged":
        log.warning("warning: %s diverged; try a lower train.learning_rate", name)
    elif missed:
        tasks = ", ".join(map(str, missed))
        log.warning("warning: %s missed the target accuracy on task(s) %s", name, tasks)
    if entry.get("room_is_full"):
        log.warning(
            "warning: %s found more than its room of %d tasks, so the further ones shared one "
            "spare place; raise task.max_clusters",
            name,
            entry["max_clusters"],
        )
    if shortage := _neuron_shortage(entry, missed):
        fix = "widen model.hidden, or lower train.protect_neurons"
        log.warning("warning: %s %s; %s", name, shortage, fix)


class Progress:
    """Shows how far the runs have come, and tells the listeners. Use it from one thread."""

    def __init__(self, total: int, quiet: bool, listeners: Sequence[OnScalars]) -> None:
        self.total = total
        self.done = 0
        self.listeners = listeners
        self.logged_at = -np.inf
        self.told: dict[str, tuple[int, int]] = {}  # It has each run's chunks and epochs so far.
        self.bar = tqdm(
            total=total,
            file=sys.stderr,
            disable=quiet or not sys.stderr.isatty(),
            bar_format="{percentage:3.0f}%|{bar:20}| {elapsed} {desc}",
            leave=False,
        )

    def update(self, runs: Sequence[Run], wave: Wave, setup: Setup) -> None:
        if self.listeners:
            for run, record in zip(runs, wave.records, strict=True):
                self._tell_listeners(RunSpec.of(run), record)
        turns = setup.protocol.turns(setup.tasks)
        rows = "training" if setup.protocol.is_tested(setup) else "online"
        score = f"{rows if setup.tasks.is_whole else 'validation'} {setup.loss.score_name}"
        shown = int(np.argmin(wave.position.finished))
        record = wave.records[shown]
        task = record.curve_tasks[-1][-1]
        epochs = wave.position.epoch[shown]
        goes_on = task == wave.position.task[shown] and not wave.position.finished[shown]
        epoch = f", {setup.protocol.place(setup, epochs)}" if goes_on else ""
        value = record.curves[-1][-1, -1]
        if turns > 1 and not goes_on:  # A strategy may have changed the net at the task's end.
            value = record.readings["task/validation_matrix"][-1][task]
        shares = (wave.position.task + wave.position.epoch / setup.max_epochs) / turns
        status = (
            f"{self.done}/{self.total} runs done; "
            f"{runs[shown].condition.variant} seed {runs[shown].seed}"
            + (f", task {task} ({turns} in all)" if turns > 1 else "")
            + f"{epoch}, {score} {value:.3f}"
        )
        if not self.bar.disable:
            self.bar.n = max(self.bar.n, self.done + float(np.sum(shares)))
            self.bar.set_description_str(status)
        elif time.monotonic() - self.logged_at >= LOG_SECONDS:
            self.logged_at = time.monotonic()
            log.info("%s", status)

    def finish(self, entries: Sequence[Entry]) -> None:
        self.done += len(entries)
        for entry in entries:
            self.told.pop(name_of(entry), None)
            warn_about(entry)

    def _tell_listeners(self, spec: RunSpec, record: Record) -> None:
        chunks, step = self.told.get(spec.name, (0, 0))
        for tasks, curves in zip(record.curve_tasks[chunks:], record.curves[chunks:], strict=True):
            for task, values in zip(tasks.tolist(), curves.tolist(), strict=True):
                step += 1
                for listener in self.listeners:
                    listener(spec, task, step, dict(zip(CURVES, values, strict=True)))
        self.told[spec.name] = len(record.curves), step


class TensorBoard:
    """A listener that writes one event file, with one tag per run and scalar."""

    def __init__(self, folder: Path) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise InputError("TensorBoard logs need the extra: install '.[tensorboard]'") from None
        suffix = f".{os.getpid()}"  # Several shards may write into one folder.
        self.open = lambda: SummaryWriter(str(folder), flush_secs=5, filename_suffix=suffix)
        self.writer: SummaryWriter | None = None

    def __call__(self, spec: RunSpec, task: int, step: int, scalars: dict[str, float]) -> None:
        self.writer = self.writer or self.open()  # It opens late, so bad input writes nothing.
        for name, value in {**scalars, "task": task}.items():
            self.writer.add_scalar(f"{name}/{spec.name}", value, step)

    def close(self) -> None:
        if self.writer:
            self.writer.close()
