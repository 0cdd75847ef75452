"""Runs a study: checks and plans it, takes its folder, and hands it to the trainer."""

import contextlib
import dataclasses
import logging
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from adn_jax.errors import InputError
from adn_jax.runs import devices as machine
from adn_jax.runs.config import Study, check_config
from adn_jax.runs.data import DataSource, file_digests
from adn_jax.runs.folder import RESULTS, RunFolder, read_results
from adn_jax.runs.hosts import is_leader, on_leader
from adn_jax.runs.plan import Group, make_plan
from adn_jax.runs.presets import load_config
from adn_jax.runs.progress import OnScalars, Progress, TensorBoard, log_to_stderr
from adn_jax.runs.results import Results
from adn_jax.runs.trainer import Trainer

log = logging.getLogger("adn_jax")


@dataclasses.dataclass(frozen=True)
class Options:
    """How a study is run. None of it is part of the config, so it may change on a resume."""

    devices: int | None = None  # Per host; by default all, and on CPU one per core.
    runs_per_device: int | None = None
    memory_gb: float | None = None  # Per accelerator, or per host on CPU.
    checkpoint_seconds: float = 60.0
    quiet: bool = False
    tensorboard: bool = False
    on_scalars: OnScalars | None = None

    def __post_init__(self) -> None:
        for name in ("devices", "runs_per_device", "memory_gb"):
            if (value := getattr(self, name)) is not None and not 0 < value < np.inf:
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}")
        if not self.checkpoint_seconds >= 0:
            raise InputError("--checkpoint-seconds must be 0 or more")


def _prepare(
    config: Any, out: Path, options: Options
) -> tuple[Study, DataSource, list[Group], RunFolder, set[str]]:
    study = check_config(load_config(config) if isinstance(config, str) else config)
    machine.use_cpu_devices(options.devices)
    machine.use_compilation_cache()
    local = len(jax.local_devices())
    if (options.devices or 0) > local:
        raise InputError(f"--devices={options.devices}, but JAX has {local}; ask for fewer")
    devices = jax.devices()[: options.devices] if jax.process_count() == 1 else jax.devices()
    budget = 1e9 * options.memory_gb if options.memory_gb else on_leader(machine.memory_budget)
    source = DataSource()
    groups = make_plan(study, source, devices, budget, options.runs_per_device)
    header = {
        "config": study.to_json(),
        "file_digests": file_digests(study.settings),
        "environment": machine.environment(),
    }
    folder = RunFolder(out, header)
    return study, source, groups, folder, set(on_leader(folder.finished))


def dry_run(config: Any, out: str | os.PathLike[str], **options: Any) -> list[str]:
    """Checks all that `run` would, and describes its plan. Compiles and writes nothing."""
    study, _, groups, _, finished = _prepare(config, Path(out), Options(**options))
    done = sum(spec.name in finished for spec in study.runs())
    total = f"{len(study.runs())} run(s), {done} already done, in {len(groups)} compilation(s)"
    return [total, *(group.summary() for group in groups)]


def run(config: Any, out: str | os.PathLike[str], **options: Any) -> Results:
    """Trains every run of `config` that the folder `out` lacks, and returns all that it holds.

    `config` is a `ConfigDict`, a preset's name or a config file. `options` are those of `Options`.
    """
    path, chosen = Path(out), Options(**options)
    board = TensorBoard(path / "tensorboard") if chosen.tensorboard else None
    study, source, groups, folder, finished = _prepare(config, path, chosen)
    quiet = chosen.quiet or not is_leader()
    log_to_stderr(quiet)
    if all(spec.name in finished for spec in study.runs()):
        log.info("all %d run(s) are already done", len(study.runs()))
    else:
        with contextlib.ExitStack() as stack:
            signals = stack.enter_context(_deferred_signals())
            on_leader(lambda: stack.enter_context(folder.locked()))
            finished = set(on_leader(folder.finished))
            listeners = [f for f in (chosen.on_scalars, board) if f and is_leader()]
            pending = sum(spec.name not in finished for spec in study.runs())
            progress = Progress(pending, quiet, listeners)
            stack.callback(progress.bar.close)
            if board:
                stack.callback(board.close)
            trainer = Trainer(
                study, source, folder, finished, chosen.checkpoint_seconds, progress, signals
            )
            for group in groups:
                trainer.train(group)
    return Results.from_json(on_leader(lambda: read_results(path / RESULTS)), path)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C for the end of the chunk. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
