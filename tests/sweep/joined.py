"""Hosts for tests: threads or processes that meet over loopback."""

import contextlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import adn_jax as adn
from adn_jax.sweep import hosts
from tests.helpers import TINY

_UNREAD = ("model.dendrite_sparsity", "model.kappa", "task.context_size")
# Dense, since it is the quickest to trace. All tests of hosts share this one compilation.
SWEEP = {key: value for key, value in TINY.items() if key not in _UNREAD}
SWEEP |= {"variants": "mlp", "seeds": 4, "train.engine": "dense"}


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


def on_hosts(*actions):
    """Runs each action as one process of a joined job. Returns each one's result, or its error."""
    address = free_address()
    local = threading.local()

    def host(number):
        local.team = hosts.meet(hosts.find_place(address, len(actions), number, None))
        with contextlib.closing(local.team):
            return actions[number]()

    with mock.patch.object(hosts, "team", lambda: local.team), ThreadPoolExecutor(8) as threads:
        futures = [threads.submit(host, number) for number in range(len(actions))]
        return [future.exception() or future.result() for future in futures]
