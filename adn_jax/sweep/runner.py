"""`run` and `dry_run`: from a config to a plan, and from the plan to results."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import re
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from adn_jax.cache import use_compilation_cache
from adn_jax.config.config_dicts import Config, flatten, is_mapping, make_config
from adn_jax.config.presets import load_config
from adn_jax.errors import InputError, Interrupted
from adn_jax.results.results import Results
from adn_jax.store.folder import RunFolder
from adn_jax.store.locks import Shard
from adn_jax.sweep import delivery
from adn_jax.sweep.hosts import Hosts, current_hosts
from adn_jax.sweep.machine import this_machine
from adn_jax.sweep.plan import Plan, make_plan
from adn_jax.sweep.progress import OnScalars, Progress, TensorBoard, log_to_stderr
from adn_jax.sweep.workers import Workers

Folder = str | os.PathLike[str]
log = logging.getLogger("adn_jax")


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of `run`. None of them is part of the config, so each may change on a resume."""

    devices: int | None = None
    runs_per_device: int | None = None
    memory_gb: float | None = None
    checkpoint_seconds: float | None = None
    quiet: bool = False
    tensorboard: bool = False
    on_scalars: OnScalars | None = None
    shard: str | tuple[int, int] | None = None

    @classmethod
    def checked(cls, options: dict[str, Any], is_joined: bool) -> "Options":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := options.keys() - set(known):
            raise InputError(f"unknown option '{min(unknown)}'; use {', '.join(known)}")
        for name in ("devices", "runs_per_device", "memory_gb"):
            if (value := options.get(name)) is not None and not 0 < value < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}")
        if not (options.get("checkpoint_seconds") or 0) >= 0:
            raise InputError("--checkpoint-seconds must be 0 or more")
        if is_joined and options.get("shard"):
            raise InputError("joined hosts divide the runs themselves; leave out --shard")
        Shard.parse(options.get("shard") or Shard())
        return cls(**options)


def local_folder(out: Folder) -> Path:
    # One slash is enough, since a Path keeps only one.
    if address := re.match(r"([a-z][a-z0-9+]+):/", os.fspath(out)):
        raise InputError(
            f"--out must be a folder of this machine, not a {address[1]}:// address; mount the "
            "bucket (with gcsfuse or mount-s3, say) and give the folder that it is mounted on"
        )
    return Path(out)


def dry_run(config: Config | str, out: Folder | None = None, **options: Any) -> list[str]:
    """Checks all that `run` would, and returns its plan as lines. It writes only to the cache.

    Args:
        config, out, options: as for `run`.

    >>> dry_run("demo")[0]
    '8 run(s), 0 already done, in 2 compilation(s)'
    """
    hosts = current_hosts()
    with use_compilation_cache(), hosts.together():
        chosen = Options.checked(options, hosts.size > 1)
        log_to_stderr(chosen.quiet)
        plan = _plan(_as_config(config), None if out is None else local_folder(out), chosen, hosts)
    size = sum(len(group.runs) for group in plan.groups)
    done = size - sum(len(plan.pending(group)) for group in plan.groups)
    total = f"{size} run(s), {done} already done, in {len(plan.groups)} compilation(s)"
    return [total, *(plan.describe(group, group.runs) for group in plan.groups)]


def run(config: Config | str, out: Folder | None = None, **options: Any) -> Results:
    """Trains every run of `config` that the folder `out` lacks, and returns all that it holds.

    Args:
        config: a `ConfigDict`, a preset's name or a config file.
        out: the run folder. Without one, nothing outlives the results that are returned.
        devices: this process's workers. By default it uses every accelerator, or every core.
        runs_per_device: the most runs that train side by side in one `vmap`.
        memory_gb: the budget of each accelerator, or on a CPU that of the process.
        checkpoint_seconds: the time between two saves of an unfinished run.
        shard: `"I/N"`, to train only every N-th run, starting from the I-th.
        quiet: whether to show warnings alone.
        tensorboard: whether to write each epoch's scalars to `out/tensorboard`.
        on_scalars: it is called as `on_scalars(run, task, step, scalars)` for each epoch.

    >>> import adn_jax as adn
    >>> small = {"task.num_samples": 200, "model.hidden": 32, "train.target_accuracy": None}
    >>> config = adn.preset("demo", small | {"variants": "mlp", "train.max_epochs": 2})
    >>> [run["epochs"] for run in adn.run(config, quiet=True).select(seed=0)]
    [[2, 2, 2, 2]]
    """
    hosts = current_hosts()
    with stopping_at_sigterm(), use_compilation_cache(), hosts.together():
        chosen = Options.checked(options, hosts.size > 1)
        chosen = dataclasses.replace(chosen, quiet=chosen.quiet or hosts.number > 0)
        config = _as_config(config)
        keeper = None
        if out is None:
            if chosen.shard or chosen.tensorboard:
                raise InputError("shard and tensorboard need a run folder; give one as out")
            keeper = tempfile.TemporaryDirectory(prefix="adn-jax-")
            chosen = dataclasses.replace(chosen, checkpoint_seconds=math.inf)
        path = Path(keeper.name) if keeper else local_folder(out or "")
        log_to_stderr(chosen.quiet)
        board = TensorBoard(path / "tensorboard") if chosen.tensorboard else None
        plan = _plan(config, path, chosen, hosts)
        folder = RunFolder(path, plan.header, {key: run.identity for run, key in plan.keys.items()})
        try:
            _carry_out(plan, folder, hosts, chosen, board)
        except Interrupted as stop:
            raise Interrupted(stop.signal_number, is_saved=keeper is None) from None
        hosts.all_gather(None)  # Every process has now merged its runs into results.json.
        content = hosts.all_gather(folder.content() if hosts.number == 0 else None)[0]
    return dataclasses.replace(Results.from_json(content, path), given_config=config, keeper=keeper)


def _as_config(config: Config | str) -> Config:
    """Returns a copy, which later changes to the user's config do not reach."""
    config = load_config(config) if isinstance(config, str) else config
    return make_config(flatten(config)) if is_mapping(config) else config


def _plan(config: Config, path: Path | None, options: Options, hosts: Hosts) -> Plan:
    machine = this_machine(options.devices, options.memory_gb)
    shard = Shard.parse(options.shard or (hosts.number, hosts.size))
    return make_plan(config, path, machine, hosts, shard, options.runs_per_device)


def _carry_out(
    plan: Plan, folder: RunFolder, hosts: Hosts, options: Options, board: TensorBoard | None
) -> None:
    is_done = plan.finished and not any(map(plan.pending, plan.groups))
    if plan.is_outdated or (is_done and hosts.size == 1 and not folder.has_leftovers()):
        log.info("all %d run(s) are already done", sum(len(group.runs) for group in plan.groups))
        return
    with folder.opened(plan.shard) as finished:
        plan = dataclasses.replace(plan, finished=plan.finished | finished)
        # Another host may have finished a run of which this folder still has a checkpoint.
        saved = folder.checkpoints.names()
        done = (run.name for run, key in plan.keys.items() if key in plan.finished)
        folder.checkpoints.remove(saved.intersection(done))
        listeners = [listener for listener in (options.on_scalars, board) if listener]
        total = sum(len(plan.pending(group)) for group in plan.groups)
        progress = Progress(total, options.quiet, listeners)
        workers = Workers(plan, folder, progress, options.checkpoint_seconds)
        deliver = None
        if hosts.size > 1:
            sends = not delivery.sees_first_folder(hosts, folder.path)
            deliver = functools.partial(delivery.deliver, hosts, workers, sends)
        with _deferring_signals(workers.stopping) as signals:
            try:
                workers.run(deliver)
            finally:
                workers.stopping.set()
                progress.bar.close()
                if board:
                    board.close()
        if signals:
            raise Interrupted(signals[0])


def stopping_at_sigterm() -> contextlib.AbstractContextManager[None]:
    """Makes SIGTERM stop at once, as Ctrl-C does, for as long as there is nothing to save.

    Without a handler, locks would stay behind, and a container's first process would ignore it.
    """

    def stop(number: int, frame: object) -> None:
        raise Interrupted(number)

    return _handling([signal.SIGTERM], stop)


@contextlib.contextmanager
def _deferring_signals(stopping: threading.Event) -> Iterator[list[int]]:
    """Makes SIGTERM and Ctrl-C set `stopping`, and lists them. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        stopping.set()

    with _handling([signal.SIGINT, signal.SIGTERM], note):
        yield received


@contextlib.contextmanager
def _handling(numbers: list[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # No other may set a handler.
        yield
        return
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)
