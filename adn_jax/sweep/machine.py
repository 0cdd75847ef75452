"""The cores, devices and memory that this process may use, within its container or Slurm job."""

import importlib.metadata
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import jax
import psutil

from adn_jax.arithmetic import divide_up
from adn_jax.array_types import Device
from adn_jax.errors import InputError

MEMORY_SHARE = 0.8
JAX_POOL = 0.75  # JAX takes this fraction of a GPU's memory by default.
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_MOUNT = Path("/sys/fs/cgroup")
DEVICE_FILES = Path("/dev")
_POOL_VARIABLES = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")
_MEBIBYTE = 2**20
_VISIBLE_GPUS = ("jax_cuda_visible_devices", "jax_rocm_visible_devices")
log = logging.getLogger("adn_jax")


class Machine(NamedTuple):
    devices: list[Device]  # Each worker has one. On a CPU they all have the same.
    device_bytes: float | None  # The budget of each accelerator; None on a CPU.
    host_bytes: float  # The budget of all workers together.
    cores: int

    @property
    def platform(self) -> str:
        return self.devices[0].platform


def this_machine(workers: int | None, memory_gb: float | None) -> Machine:
    """Finds the workers and their budgets. `memory_gb` is each accelerator's, or the host's."""
    use_own_gpus()
    devices = jax.local_devices()
    cores = cpu_cores()
    on_cpu = devices[0].platform == "cpu"
    # A user who has split the CPU into devices has chosen the number of workers.
    is_split = len(devices) > 1 or jax.config.values["jax_num_cpu_devices"] > 0
    is_limit = not on_cpu or is_split
    if is_limit and (workers or 0) > len(devices):
        raise InputError(f"--devices={workers}, but JAX has {len(devices)}; ask for fewer")
    workers = workers or (len(devices) if is_limit else cores)
    host_bytes = MEMORY_SHARE * host_memory()
    chosen_bytes = 1e9 * memory_gb if memory_gb else None
    if on_cpu:  # Threads that call one program run side by side, so it is compiled only once.
        _warn_of_unused_plugin()
        return Machine(devices[:1] * workers, None, chosen_bytes or host_bytes, cores)
    pools = [(device.memory_stats() or {}).get("bytes_limit") for device in devices[:workers]]
    pool = min(filter(None, pools), default=None)
    if pool and chosen_bytes and chosen_bytes > pool:
        raise InputError(
            f"--memory-gb={memory_gb:g}, but JAX has {pool / 1e9:.1f} GB of each device; ask for "
            f"less or, on a GPU, raise {_POOL_VARIABLES[0]}"
        )
    device_bytes = chosen_bytes or MEMORY_SHARE * (pool or host_memory())
    return Machine(devices[:workers], device_bytes, host_bytes, cores)


def _warn_of_unused_plugin() -> None:
    """Warns if JAX has a GPU plugin, but fell back to the CPU without being told to."""
    if jax.config.values["jax_platforms"]:
        return
    plugins = importlib.metadata.entry_points(group="jax_plugins").names
    if for_gpus := sorted(name for name in plugins if re.search("cuda|rocm", name)):
        log.warning(
            "warning: JAX's plugin %s found no GPU that it can use, so this trains on the CPU; "
            "check the driver (CUDA 13 needs 580 or later, and compute capability 7.5), or set "
            "JAX_PLATFORMS=cpu",
            ", ".join(for_gpus),
        )


def cpu_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    allowed = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([allowed, *_cgroup_core_limits(), *_slurm_core_limits()])


def host_memory() -> int:
    """Returns this process's bytes. The tasks of a Slurm job get equal parts of a node's."""
    shared = [psutil.virtual_memory().total, *_slurm_memory_limits()]
    own = []
    for group, limit in _cgroup_memory_limits().items():
        if re.fullmatch(r"task_\d+", group.name):  # Slurm makes such a group for each task.
            own.append(limit)
        else:
            shared.append(limit)
    return min([min(shared) // _tasks_on_node(), *own])


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroups(controller: str) -> Iterator[Path]:
    """Yields this process's control group and all above it, since a limit on any applies."""
    try:
        lines = CGROUP_MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:  # Version 2 has one tree for all.
            root = CGROUP_MOUNT
        elif controller in controllers.split(","):
            root = CGROUP_MOUNT / controller
        else:
            continue
        own = PurePosixPath(name.lstrip("/"))
        yield from (root / group for group in (own, *own.parents))


def _cgroup_memory_limits() -> dict[Path, int]:
    """Returns the limit in bytes of each control group that has one."""
    limits = {}
    for group in _cgroups("memory"):
        words = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if words and words[0].isdigit():  # Without a limit, it is "max".
            limits[group] = int(words[0])
    return limits


def _cgroup_core_limits() -> Iterator[int]:
    """Yields each quota of CPU time, as the number of cores that it can keep busy."""
    for group in _cgroups("cpu"):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        words = _words(group / "cpu.max") or version_1
        if len(words) == 2 and words[0].isdigit():  # Without a limit, it is "max" or -1.
            quota, period = map(int, words)
            yield divide_up(quota, period)


def _slurm_number(name: str) -> int:
    """Returns one of Slurm's variables, or 0 where it is not set, as outside a job."""
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else 0


def _tasks_on_node() -> int:
    """Counts this `srun`'s tasks on this node. A script that does not call it is one task."""
    counts = []
    # "2(x3),1" is two tasks on each of three nodes, and one on the fourth.
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        counts += [int(tasks)] * int(nodes or 1)
    node = _slurm_number("SLURM_NODEID")
    return max(counts[node], 1) if node < len(counts) else 1


def _slurm_core_limits() -> Iterator[int]:
    on_node = _slurm_number("SLURM_CPUS_ON_NODE")
    if per_task := _slurm_number("SLURM_CPUS_PER_TASK"):
        yield per_task
    elif on_node:
        yield max(on_node // _tasks_on_node(), 1)


def _slurm_memory_limits() -> list[int]:
    """Returns the bytes of all tasks on this node. Not every cluster sets a cgroup for them."""
    asked = [
        _slurm_number("SLURM_MEM_PER_NODE"),  # 0 asks for all of it.
        _slurm_number("SLURM_MEM_PER_CPU") * _slurm_number("SLURM_CPUS_ON_NODE"),
        _slurm_number("SLURM_MEM_PER_GPU") * _slurm_number("SLURM_GPUS_ON_NODE"),
    ]
    return [size * _MEBIBYTE for size in asked if size]


def _binds_own_gpus() -> bool:
    """Whether Slurm shows each task GPUs that no other sees. Other bindings may overlap."""
    binding = os.environ.get("SLURM_GPU_BIND") or os.environ.get("SLURM_TRES_BIND")
    if binding:
        return "per_task" in binding
    return "SLURM_GPUS_PER_TASK" in os.environ or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", "")


def _own_gpus() -> tuple[list[int] | None, int]:
    """Returns this task's places among the GPUs that it sees, and how many tasks use each.

    The places are None if the task uses all that it sees.
    """
    tasks, task = _tasks_on_node(), _slurm_number("SLURM_LOCALID")
    if tasks == 1 or _binds_own_gpus():
        return None, 1
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    # Without that variable, this Slurm does not manage GPUs.
    count = len(visible.split(",") if visible else list(DEVICE_FILES.glob("nvidia[0-9]*")))
    if not count:
        return [task], 1
    on_node = _slurm_number("SLURM_GPUS_ON_NODE")
    if count < on_node:  # They are divided already, and nothing says which tasks see the same.
        return None, divide_up(tasks * count, on_node)
    return list(range(task % count, count, tasks)), len(range(task % count, tasks, count))


def use_own_gpus() -> None:
    """Gives JAX only this task's GPUs, and its part of their memory.

    What the user has chosen stays, and nothing changes once JAX has started.
    """
    chosen = os.environ.get("JAX_LOCAL_DEVICE_IDS")
    if not chosen:
        places, users = _own_gpus()
        chosen = ",".join(map(str, places or ()))
        if users > 1 and not any(map(os.environ.get, _POOL_VARIABLES)):
            os.environ[_POOL_VARIABLES[0]] = f"{JAX_POOL / users:.4f}"
    for option in _VISIBLE_GPUS:
        if chosen and jax.config.values[option] == "all":
            jax.config.update(option, chosen)
