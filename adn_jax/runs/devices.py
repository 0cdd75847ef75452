"""The machine: its devices, their memory, and where compiled programs are kept."""

import contextlib
import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

import jax
import psutil

CACHE_BYTES = 2**30
MEMORY_SHARE = 0.8


def cpu_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def use_cpu_devices(count: int | None = None) -> None:
    """Makes each core a device, unless the user chose a number or JAX has already started."""
    chosen = "force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count or cpu_cores())


def cache_folder() -> Path | None:
    """`ADN_JAX_CACHE` or the user's cache folder; None where that is `off` or not writable."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = os.environ.get("ADN_JAX_CACHE") or os.path.join(home, "adn-jax")
    if name == "off":
        return None
    with contextlib.suppress(OSError):
        os.makedirs(name, exist_ok=True)
    return Path(name) if os.access(name, os.W_OK) else None


def use_compilation_cache() -> None:
    """Keeps compiled programs between commands, unless the user has set up JAX's cache."""
    folder = cache_folder()
    if folder and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(folder / "programs"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def memory_budget() -> float:
    """The bytes that runs may use: of one accelerator, or of the host for all CPU devices."""
    if stats := jax.local_devices()[0].memory_stats():
        return MEMORY_SHARE * stats["bytes_limit"]
    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # A container's, if any.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return MEMORY_SHARE * min(limits)


def environment() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for name in ("adn-jax", "jax", "jaxlib", "flax", "optax", "numpy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    devices = [device.device_kind for device in jax.devices()]
    return {"versions": versions, "devices": devices, "processes": jax.process_count()}
