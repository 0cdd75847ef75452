"""Networks that hold several tasks without mixing them up, in JAX."""

import importlib
from typing import Any

from adn_jax import interop, layers, models, probes, tasks
from adn_jax.errors import InputError, Interrupted, RunError
from adn_jax.runs.hosts import join_hosts
from adn_jax.runs.presets import preset
from adn_jax.runs.results import Results, load_run
from adn_jax.runs.runner import dry_run, run
from adn_jax.training import strategies
from adn_jax.training.recording import Probe, Snapshot
from adn_jax.training.strategies import Strategy

__all__ = [
    "InputError",
    "Interrupted",
    "Probe",
    "Results",
    "RunError",
    "Snapshot",
    "Strategy",
    "dry_run",
    "interop",
    "join_hosts",
    "layers",
    "load_run",
    "models",
    "preset",
    "probes",
    "run",
    "strategies",
    "tasks",
]


def __getattr__(name: str) -> Any:
    if name == "report":  # Imported on first use, since Matplotlib is slow to load.
        return importlib.import_module("adn_jax.report")
    raise AttributeError(f"module 'adn_jax' has no attribute '{name}'")
