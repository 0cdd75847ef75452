"""Joins several processes into one job with `jax.distributed`, and gathers values among them."""

import atexit
import contextlib
import functools
import importlib.util
import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import jax
import msgpack
import numpy as np

from adn_jax.errors import InputError, Interrupted, RunError
from adn_jax.sweep.machine import use_own_gpus

CLUSTERS = {"slurm": "slurm", "tpu": "gcetpu"}  # The values are JAX's names for them.
JOIN_SECONDS = 300
# A host that loses power closes no connection. After this silence, the others save and stop.
SILENCE_SECONDS = 60
# JAX aborts every process when process 0 ends, so after a loss that one waits for their saves.
_LINGER_SECONDS = SILENCE_SECONDS + 30
# JAX also aborts every process once a lost one has been silent for so long.
_HEARTBEAT_SECONDS = _LINGER_SECONDS + 90
# A value travels in pieces of the first of these sizes that holds it, since each is compiled.
PIECE_BYTES = (2**12, 2**17, 2**23)
_RESUME = "what was trained is saved, so run the same command again"
Result = TypeVar("Result")
log = logging.getLogger("adn_jax")


def join_hosts(
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    cluster: str | None = None,
    cpu_devices: int | None = None,
) -> int:
    """Joins this process to the others. Call it on every host, before any other use of JAX.

    Each later `run` is then divided among the hosts. It returns this process's number in the job;
    process 0 collects the results.

    Args:
        coordinator: `HOST:PORT`, an address of process 0.
        num_processes: how many processes join.
        process_id: which of them this one is, from 0.
        cluster: `slurm` or `tpu`, to let JAX find those three.
        cpu_devices: this host's number of workers on a CPU. By default it has one for each core.

    >>> join_hosts("node1:1234", num_processes=2, process_id=0)  # doctest: +SKIP
    """
    _check_place(coordinator, num_processes, process_id, cluster)

    def join() -> None:
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            local_device_ids=[],  # JAX would give a Slurm task only one of its GPUs.
            cluster_detection_method=CLUSTERS[cluster] if cluster else "deactivate",
            # JAX aborts at its own deadline, so ours comes first.
            initialization_timeout=JOIN_SECONDS + 60,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            coordinator_bind_address=coordinator,
        )

    try:
        _configure_jax(cpu_devices)
        _in_a_thread(join, JOIN_SECONDS)
    except TimeoutError:
        _skip_shutdown()
        raise RunError(
            f"the hosts did not all join within {JOIN_SECONDS} s; start the same command on each, "
            "with the same --num-processes and its own --process-id, and check the address"
        ) from None
    except KeyboardInterrupt as stop:
        _skip_shutdown(128 + _signal_of(stop))
        raise
    except RuntimeError as error:
        raise RunError(
            f"could not join the other hosts; call join_hosts once, before using JAX ({error})"
        ) from error
    return current_hosts().number


def _check_place(
    coordinator: str | None, size: int | None, number: int | None, cluster: str | None
) -> None:
    if cluster is not None and cluster not in CLUSTERS:
        raise InputError(f"unknown cluster '{cluster}'; use {' or '.join(CLUSTERS)}")
    if cluster == "slurm" and "SLURM_STEP_NODELIST" not in os.environ:
        raise InputError(
            "--cluster slurm works only in a task that srun has started; or use --coordinator"
        )
    if cluster == "tpu" and not importlib.util.find_spec("libtpu"):
        raise InputError(
            "--cluster tpu works only on a Cloud TPU VM, with the tpu extra installed; "
            "or use --coordinator"
        )
    if cluster and coordinator is None:
        return
    host, _, port = (coordinator or "").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator must be HOST:PORT, not '{coordinator or ''}'")
    if not cluster and (size is None or number is None or not 0 <= number < size):
        raise InputError("--coordinator needs --num-processes N and --process-id 0 to N-1")
    if number == 0:
        _check_can_listen(host.strip("[]"), int(port))


def _check_can_listen(host: str, port: int) -> None:
    """Tries the address first, since JAX crashes on one that it cannot use."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]
        raise InputError(
            f"process 0 cannot listen on {host}:{port}: {reason}; "
            "give --coordinator an address of its host, and a free port"
        ) from None
    # Debian gives a host's own name the address 127.0.1.1.
    if ipaddress.ip_address(address[0]).is_loopback and host not in (address[0], "localhost"):
        log.warning("warning: %s is %s here, which other hosts cannot reach", host, address[0])


def _configure_jax(cpu_devices: int | None) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    if cpu_devices and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms:  # The processes talk through their CPUs.
        jax.config.update("jax_platforms", f"{platforms},cpu")
    use_own_gpus()


class Hosts:
    """The processes of one job. A lone process is a job of one, and needs no collective.

    Every process must call `all_gather` the same number of times, inside `together`.

    Args:
        number, size: this process's number, and how many there are.
        collective: takes this process's bytes, and returns those of all.
    """

    def __init__(
        self,
        number: int = 0,
        size: int = 1,
        collective: Callable[[bytes], Sequence[bytes | bytearray]] = lambda data: [data],
    ) -> None:
        self.number = number
        self.size = size
        self._collective = collective
        self._turn = threading.Lock()
        self._is_inside = False
        # Whether the others will answer. They do not once any has failed or left `together`.
        self._is_open = False
        self._is_lost = False

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Raises an error of any process in all of them, at their next `all_gather` or here."""
        if self._is_inside or self.size == 1:
            yield
            return
        self._is_inside = self._is_open = True
        try:
            yield
            self.all_gather(None, is_last=True)
        except BaseException as error:
            self._announce(error)
            raise
        finally:
            self._is_inside = False

    def all_gather(
        self, value: Any, seconds: float | None = None, is_last: bool = False
    ) -> list[Any]:
        """Returns every process's value, which may be JSON data or hold bytes.

        A process that does not answer within `seconds` counts as lost.
        """
        if self.size == 1:
            return [value]
        messages = self._exchange({"value": value}, seconds, is_last)
        for number, message in enumerate(messages):
            if "signal" in message:
                raise Interrupted(message["signal"])
            if "error" in message:
                kind = InputError if message["is_bad_input"] else RunError
                raise kind(f"process {number} failed: {message['error']}")
        return [message["value"] for message in messages]

    def _announce(self, error: BaseException) -> None:
        text = " ".join(str(error).split())
        if not isinstance(error, InputError | RunError):
            text = f"{type(error).__name__}: {text:.300}; {_RESUME}"
        message = {"error": text, "is_bad_input": isinstance(error, InputError)}
        if isinstance(error, KeyboardInterrupt):
            message = {"signal": _signal_of(error)}
        try:
            with contextlib.suppress(RunError):  # This process's own error is the one to report.
                self._exchange(message, None, is_last=True)
        except KeyboardInterrupt as stop:
            self._lose(128 + _signal_of(stop))
            raise

    def _exchange(self, message: Any, seconds: float | None, is_last: bool) -> list[Any]:
        packed: Any = msgpack.packb(message)

        def exchange() -> list[Any] | None:
            with self._turn:
                if not self._is_open:
                    return None
                messages = list(map(msgpack.unpackb, self._collective(packed)))
                self._is_open = not is_last and all("value" in other for other in messages)
                return messages

        try:
            messages = None if self._is_lost else _in_a_thread(exchange, seconds)
        except Exception as error:
            self._lose()
            raise RunError(
                f"another process has gone (killed, out of memory or cut off); {_RESUME}"
            ) from error
        if messages is None:
            raise RunError(f"the other processes have stopped; {_RESUME}")
        return messages

    def _lose(self, exit_code: int = 1) -> None:
        self._is_lost = True
        others_are_saving = self.number == 0 and self.size > 2
        _skip_shutdown(exit_code, _LINGER_SECONDS if others_are_saving else 0)


def current_hosts() -> Hosts:
    """Returns this process's job. A script may also have called `jax.distributed` itself."""
    return _joined() if jax.distributed.is_initialized() else Hosts()


@functools.cache
def _joined() -> Hosts:
    try:
        # The CPU backend has the job's numbers. On a TPU pod, the default one has the slice's.
        hosts = Hosts(jax.process_index("cpu"), jax.process_count("cpu"), _all_gather_bytes)
        if hosts.size > 1:
            with _without_stdout():  # Gloo prints a line as it connects.
                _in_a_thread(lambda: _all_gather_bytes(b""), JOIN_SECONDS)
    except Exception as error:
        _skip_shutdown()
        raise RunError(
            "the hosts could not connect; give each the same --num-processes, and a host name "
            f"that resolves to an address that the others can reach ({error!s:.200})"
        ) from error
    return hosts


@functools.cache
def _all_gather_rows() -> Callable[[np.ndarray], np.ndarray]:
    """Returns the collective, which runs on one CPU device of each process."""
    devices = {device.process_index: device for device in jax.devices("cpu")}
    mesh = jax.sharding.Mesh(np.array([devices[number] for number in sorted(devices)]), "process")
    by_process = jax.NamedSharding(mesh, jax.P("process"))
    replicate = jax.jit(lambda rows: rows, out_shardings=jax.NamedSharding(mesh, jax.P()))

    def all_gather(row: np.ndarray) -> np.ndarray:
        return np.asarray(replicate(jax.make_array_from_process_local_data(by_process, row[None])))

    return all_gather


def _all_gather_bytes(data: bytes) -> list[bytearray]:
    all_gather = _all_gather_rows()
    sizes = all_gather(np.array(len(data), np.uint32)).tolist()
    piece_bytes = next((size for size in PIECE_BYTES if size >= max(sizes)), PIECE_BYTES[-1])
    gathered = [bytearray() for _ in sizes]
    for start in range(0, max(sizes), piece_bytes):
        own = data[start : start + piece_bytes].ljust(piece_bytes, b"\0")
        pieces = all_gather(np.frombuffer(own, np.uint8))
        for whole, piece, size in zip(gathered, pieces, sizes, strict=True):
            whole += piece[: size - len(whole)].data
    return gathered


def _in_a_thread(function: Callable[[], Result], seconds: float | None) -> Result:
    """Calls a function that blocks inside JAX, where no signal or deadline could reach it."""
    outcome: Future[Result] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome.result(seconds)


def _skip_shutdown(exit_code: int = 1, linger_seconds: float = 0) -> None:
    """Ends the process before JAX's exit handler, which waits for the absent and then aborts."""

    @atexit.register
    def leave() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(linger_seconds)
        os._exit(exit_code)


def _signal_of(stop: KeyboardInterrupt) -> int:
    return int(getattr(stop, "signal_number", signal.SIGINT))


@contextlib.contextmanager
def _without_stdout() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
