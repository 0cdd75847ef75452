"""Runs a study: opens its folder, and hands this process's runs to the workers."""

import dataclasses
import logging
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from adn_jax import kernels
from adn_jax.config.loading import load_config
from adn_jax.config.making import Config, flatten, is_mapping, make_config
from adn_jax.errors import InputError, Interrupted
from adn_jax.store.content import Entry
from adn_jax.store.results import Results
from adn_jax.sweep import hosts
from adn_jax.sweep.assignment import Assignment, prepare
from adn_jax.sweep.crew import Crew
from adn_jax.sweep.options import Folder, Options, local_folder
from adn_jax.sweep.pooling import pooled
from adn_jax.sweep.progress import Progress, TensorBoard, log_to_stderr
from adn_jax.sweep.signals import deferring, interrupting
from adn_jax.sweep.team import Team
from adn_jax.sweep.workers import Workers

log = logging.getLogger("adn_jax")


def _as_config(config: Config | str) -> Config:
    """A copy, which later changes to the user's config do not reach."""
    config = load_config(config) if isinstance(config, str) else config
    return make_config(flatten(config)) if is_mapping(config) else config


def dry_run(config: Config | str, out: Folder | None = None, **options: Any) -> list[str]:
    """Checks all that `run` would, and describes its plan. Compiles and writes nothing."""
    team = hosts.team()
    with team.together():
        chosen = Options.of(options, team.size > 1)
        log_to_stderr(chosen.quiet)
        job = prepare(_as_config(config), None if out is None else local_folder(out), chosen, team)
    done = job.size - sum(len(job.pending(share)) for share in job.shares)
    total = f"{job.size} run(s), {done} already done, in {len(job.shares)} compilation(s)"
    return [total, *(share.summary(job.machine) for share in job.shares)]


def run(config: Config | str, out: Folder | None = None, **options: Any) -> Results:
    """Trains every run of `config` that the folder `out` lacks, and returns all that it holds.

    Args:
        config: a `ConfigDict`, a preset's name or a config file.
        out: the run folder. Without one, nothing outlives the results that are returned.
        options: `devices`, `runs_per_device`, `memory_gb`, `checkpoint_seconds`, `shard`,
            `quiet`, `tensorboard` and `on_scalars`.

    >>> import adn_jax as adn
    >>> small = {"task.num_samples": 200, "model.hidden": 32, "train.target_accuracy": None}
    >>> config = adn.preset("demo", small | {"variants": "mlp", "train.max_epochs": 2})
    >>> [run["epochs"] for run in adn.run(config, quiet=True).select(seed=0)]
    [[2, 2, 2, 2]]
    """
    team = hosts.team()
    with interrupting(), team.together():
        chosen = Options.of(options, team.size > 1)
        chosen = dataclasses.replace(chosen, quiet=chosen.quiet or not team.is_leader)
        config = _as_config(config)
        keeper = None
        if out is None:
            if chosen.shard or chosen.tensorboard:
                raise InputError("shard and tensorboard need a run folder; give one as out")
            keeper = tempfile.TemporaryDirectory(prefix="adn-jax-")
            chosen = dataclasses.replace(chosen, checkpoint_seconds=math.inf)
        path = Path(keeper.name) if keeper else local_folder(out or "")
        log_to_stderr(chosen.quiet)
        suffix = f".{os.getpid()}"
        board = TensorBoard(path / "tensorboard", suffix) if chosen.tensorboard else None
        job = prepare(config, path, chosen, team)
        try:
            (_run_joined if team.size > 1 else _run_alone)(job, chosen, board, team)
        except Interrupted as stop:
            raise Interrupted(stop.signal_number, is_saved=keeper is None) from None
        content = team.from_leader(job.folder.content)
    return dataclasses.replace(Results.from_json(content, path), given_config=config, keeper=keeper)


def _run_alone(job: Assignment, options: Options, board: TensorBoard | None, team: Team) -> None:
    has_work = any(job.pending(share) for share in job.shares)
    if job.finished and not has_work and not job.folder.has_loose_ends():
        log.info("all %d run(s) are already done", job.size)
        return
    with job.folder.opened(job.shard) as finished:
        job = dataclasses.replace(job, finished=finished)
        _train(job, options, board, team, lambda entries: None)


def _run_joined(job: Assignment, options: Options, board: TensorBoard | None, team: Team) -> None:
    with pooled(job, team) as (job, deliver):
        _train(job, options, board, team, deliver)


def _train(
    job: Assignment,
    options: Options,
    board: TensorBoard | None,
    team: Team,
    on_stored: Callable[[Sequence[Entry]], None],
) -> None:
    crew = Crew(job.machine.devices, job.machine.host_bytes)
    pending = [job.pending(share) for share in job.shares]
    for share, runs in zip(job.shares, pending, strict=True):
        if runs:
            kernels.load_soon(share.group.traits.engine)
    job.folder.checkpoints.remove_leftovers({run.name for runs in pending for run in runs})
    resumable = job.folder.checkpoints.names()
    listeners = [listener for listener in (options.on_scalars, board) if listener]
    progress = Progress(sum(map(len, pending)), options.quiet, listeners)
    workers = Workers(
        job.study,
        job.survey.read,
        job.folder,
        job.machine,
        progress,
        crew,
        options.checkpoint_seconds,
        on_stored,
    )
    with deferring(crew.stopping) as signals, team.watching(crew.stopping):
        try:
            crew.work_off(
                wave
                for share, runs in zip(job.shares, pending, strict=True)
                for wave in workers.jobs(share, runs, resumable)
            )
        finally:
            crew.stopping.set()
            progress.bar.close()
            if board:
                board.close()
        if signals:
            raise Interrupted(signals[0])
