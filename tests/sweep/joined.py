"""Hosts for tests: threads that gather in memory, or processes that meet over loopback."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import adn_jax as adn
from adn_jax.sweep import delivery, hosts, runner
from tests.helpers import ROOT, TINY

PATIENCE_SECONDS = 240  # This only keeps a failure from hanging.
_UNREAD = ("model.dendrite_sparsity", "model.kappa", "task.context_size")
# The dense engine is the quickest to trace. All tests of hosts share this one compilation.
SWEEP = {key: value for key, value in TINY.items() if key not in _UNREAD}
SWEEP |= {"variants": "mlp", "seeds": 4, "train.engine": "dense"}

# The `adn` command. While the folder `paused` exists, each worker leaves a file there with its
# process's number and id after its first chunk, and then waits until it is stopped.
PAUSING_COMMAND = f"""
import os, pathlib, sys, time
sys.path.insert(0, {str(ROOT)!r})
from adn_jax import cli
from adn_jax.sweep import hosts
from adn_jax.sweep.workers import Workers

def pause(workers, function):
    pathlib.Path("paused", f"{{workers.plan.shard.number}}-{{os.getpid()}}").touch()
    workers.stopping.wait()
    time.sleep(1)  # It is like a large save, which the others must leave time for.

if os.path.exists("paused"):
    Workers.in_callers_thread = pause
hosts._LINGER_SECONDS = 6
sys.exit(cli.main())
"""


def sweep(changes=None):
    return adn.preset("demo", SWEEP | (changes or {}))


def sweep_flags(changes=None):
    return ["demo", *(f"--config.{k}={v}" for k, v in (SWEEP | (changes or {})).items())]


def free_address():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{free.getsockname()[1]}"


def without_proxies():
    return {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def paused_ids(folder):
    """The ids of the paused processes, in the order of their numbers."""
    return [int(name.split("-")[1]) for name in sorted(os.listdir(folder / "paused"))]


def on_hosts(*actions):
    """Runs each action as one process of a joined job. Returns each one's result, or its error."""
    local, given = threading.local(), [b""] * len(actions)
    barrier = threading.Barrier(len(actions), timeout=PATIENCE_SECONDS)

    def host(number):
        def all_gather(data):
            given[number] = data
            barrier.wait()
            gathered = list(given)
            barrier.wait()
            return gathered

        local.hosts = hosts.Hosts(number, len(actions), all_gather)
        return actions[number]()

    with (
        mock.patch.object(hosts, "current_hosts", lambda: local.hosts),
        mock.patch.object(runner, "current_hosts", lambda: local.hosts),
        mock.patch.object(hosts, "join_hosts", lambda *_, **__: None),
        mock.patch.object(hosts, "_skip_shutdown", lambda *_: None),
        mock.patch.object(delivery, "ROUND_SECONDS", 0.05),
        ThreadPoolExecutor(8) as threads,
    ):
        futures = [threads.submit(host, number) for number in range(len(actions))]
        return [future.exception() or future.result() for future in futures]
