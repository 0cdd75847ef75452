"""Several hosts as one. Only the leader, process 0, touches the run folder."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import flax.serialization
import jax
import numpy as np
from jax.experimental import multihost_utils

from adn_jax.errors import InputError, RunError
from adn_jax.runs.devices import use_cpu_devices

T = TypeVar("T")
DETECTORS = {"slurm": "slurm", "tpu": "gcetpu"}


def join_hosts(
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    cluster: str | None = None,
    cpu_devices: int | None = None,
) -> None:
    """Joins this process to the others. Call it on every host, before any other use of JAX.

    Give all of the first three, or let JAX look for them on a `cluster`: `slurm` or `tpu`.
    """
    use_cpu_devices(cpu_devices)
    if cluster is not None:
        if cluster not in DETECTORS:
            raise InputError(f"unknown cluster '{cluster}'; use {' or '.join(DETECTORS)}")
        options: dict[str, Any] = {"cluster_detection_method": DETECTORS[cluster]}
    else:
        host, _, port = (coordinator or "").rpartition(":")
        if not (host and port.isdigit() and 0 < int(port) < 2**16):
            raise InputError(f"--coordinator must be HOST:PORT, not '{coordinator or ''}'")
        if num_processes is None or process_id is None or not 0 <= process_id < num_processes:
            raise InputError("--coordinator needs --num-processes N and --process-id 0 to N-1")
        # By default JAX would listen on every interface, and probe for a cluster.
        options = {
            "coordinator_bind_address": coordinator,
            "cluster_detection_method": "deactivate",
        }
    try:
        jax.distributed.initialize(coordinator, num_processes, process_id, **options)
    except (RuntimeError, ValueError, KeyError) as error:
        raise RunError(f"could not join the other hosts: {error}") from error


def is_leader() -> bool:
    return jax.process_index() == 0


def on_leader(action: Callable[[], T]) -> T:
    """Runs `action` on the leader, and gives every host its result (plain data) or its error."""
    if jax.process_count() == 1:
        return action()
    message = b""
    if is_leader():
        try:
            outcome: dict[str, Any] = {"result": action()}
        except (InputError, RunError) as error:
            outcome = {"error": str(error), "bad_input": isinstance(error, InputError)}
        message = flax.serialization.msgpack_serialize(outcome)
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(len(message))))
    payload = np.frombuffer(message.ljust(size + -size % 4, b"\0"), np.uint32)
    message = np.asarray(multihost_utils.broadcast_one_to_all(payload)).tobytes()[:size]
    outcome = cast(dict[str, Any], flax.serialization.msgpack_restore(message))
    if "error" in outcome:
        raise (InputError if outcome["bad_input"] else RunError)(outcome["error"])
    return outcome["result"]


def largest(*values: int) -> list[int]:
    """Each value's maximum over the hosts, so that all take the same decision."""
    if jax.process_count() == 1:
        return list(values)
    return np.max(multihost_utils.process_allgather(np.array(values, np.int32)), axis=0).tolist()
