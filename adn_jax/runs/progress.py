"""What the user sees while runs train: a bar on a terminal, log lines elsewhere, live scalars."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from adn_jax.errors import InputError
from adn_jax.runs.config import RunSpec
from adn_jax.runs.wave import Wave
from adn_jax.training.loop import CURVES

# run, task, epochs since the run began, scalars by name
OnScalars = Callable[[RunSpec, int, int, dict[str, float]], None]
LOG_SECONDS = 5.0
log = logging.getLogger("adn_jax")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def log_to_stderr(quiet: bool) -> None:
    """Warnings always show. A user's own handler on the `adn_jax` logger replaces ours."""
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    if not log.handlers:
        log.addHandler(_AboveTheBar())
        log.propagate = False


def _neuron_shortage(result: dict[str, Any], capped: Sequence[int]) -> str | None:
    """Under `protect`, a task stalls well before the last free neuron is taken."""
    if short := [task for task, count in enumerate(result.get("short_of_neurons", ())) if count]:
        return f"ran out of free neurons on task {short[0]}"
    free = result.get("free_neurons") if result["status"] == "done" else None
    if free and capped and free[capped[-1]] < free[0] / 2:
        return f"may be running out of free neurons: {free[capped[-1]]:.0f} after task {capped[-1]}"
    return None


class Progress:
    def __init__(self, total: int, quiet: bool, listeners: Sequence[OnScalars]) -> None:
        self.total, self.done, self.listeners = total, 0, listeners
        self.logged_at = -np.inf
        self.reported: dict[str, int] = {}
        self.bar = tqdm(
            total=total,
            file=sys.stderr,
            disable=quiet or not sys.stderr.isatty(),
            bar_format="{percentage:3.0f}%|{bar:20}| {elapsed} {desc}",
            leave=False,
        )

    def update(self, specs: Sequence[RunSpec], wave: Wave) -> None:
        trained = ~np.isnan(wave.curves[..., CURVES.index("train_accuracy")])
        for spec, curves, mask in zip(specs, wave.curves, trained, strict=True):
            self._tell_listeners(spec, curves, mask)
        run, stages = int(np.argmin(wave.position.paused)), wave.curves.shape[1]
        stage, epoch = np.argwhere(trained[run])[-1]
        status = (
            f"{self.done}/{self.total} runs done; {specs[run].variant} seed {specs[run].seed}, "
            + (f"task {stage + 1}/{stages}, " if stages > 1 else "")
            + f"epoch {epoch + 1}, validation accuracy {wave.curves[run, stage, epoch, -1]:.3f}"
        )
        if not self.bar.disable:
            self.bar.n = self.done + float(np.sum(wave.position.stage)) / stages
            self.bar.set_description_str(status)
        elif time.monotonic() - self.logged_at >= LOG_SECONDS:
            self.logged_at = time.monotonic()
            log.info(status)

    def finish(self, results: Sequence[dict[str, Any]]) -> None:
        self.done += len(results)
        for result in results:
            name = RunSpec.of(result).name
            capped = [t for t, ok in enumerate(result.get("generalised", ())) if ok is False]
            if result["status"] == "diverged":
                log.warning("warning: %s diverged; try a lower train.learning_rate", name)
            elif capped:
                tasks = ", ".join(map(str, capped))
                log.warning("warning: %s hit the cap of epochs on task(s) %s", name, tasks)
            if shortage := _neuron_shortage(result, capped):
                fix = "widen model.hidden, or lower train.protect_neurons"
                log.warning("warning: %s %s; %s", name, shortage, fix)

    def _tell_listeners(self, spec: RunSpec, curves: np.ndarray, trained: np.ndarray) -> None:
        if not self.listeners:
            return
        epochs = np.argwhere(trained)
        for step in range(self.reported.get(spec.name, 0), len(epochs)):
            scalars = dict(zip(CURVES, curves[tuple(epochs[step])].tolist(), strict=True))
            for listener in self.listeners:
                listener(spec, int(epochs[step][0]), step + 1, scalars)
        self.reported[spec.name] = len(epochs)


class TensorBoard:
    """A listener that writes one event file, with one tag per run and scalar."""

    def __init__(self, folder: Path) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise InputError("TensorBoard logs need the extra: install '.[tensorboard]'") from None
        self.open = lambda: SummaryWriter(str(folder), flush_secs=5)
        self.writer: Any = None

    def __call__(self, spec: RunSpec, task: int, step: int, scalars: dict[str, float]) -> None:
        self.writer = self.writer or self.open()  # Late, so that bad input writes nothing.
        for name, value in {**scalars, "task": task}.items():
            self.writer.add_scalar(f"{name}/{spec.name}", value, step)

    def close(self) -> None:
        if self.writer:
            self.writer.close()
