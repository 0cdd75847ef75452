"""What results record of the software and hardware that made them."""

import contextlib
import functools
import importlib.metadata
import platform

import jax

from adn_jax import kernels
from adn_jax.config.objects import Json


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("adn-jax", "jax", "jaxlib", "flax", "optax", "numpy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def environment(processes: int = 1) -> Json:
    """Of the latest command that wrote to a folder."""
    devices = [device.device_kind for device in jax.local_devices()]
    return {"versions": versions(), "devices": devices, "processes": processes}


def run_environment(engine: str) -> Json:
    """Of one run. It says nothing of the workers, which have no part in a result."""
    return {
        "versions": versions(),
        "device": jax.local_devices()[0].device_kind,
        "kernels": kernels.has_kernels(engine),
    }
