"""Networks that hold several tasks without mixing them up, in JAX."""

import importlib
from types import ModuleType

from adn_jax import interop, layers, models, probes, strategies, tasks
from adn_jax.config.presets import preset
from adn_jax.core import Learner, learner
from adn_jax.errors import InputError, Interrupted, RunError
from adn_jax.losses import Loss
from adn_jax.results.comparison import Choice, Difference
from adn_jax.results.predictor import Predictor
from adn_jax.results.results import Results, load_run
from adn_jax.strategies import Strategy
from adn_jax.sweep.hosts import join_hosts
from adn_jax.sweep.runner import dry_run, run
from adn_jax.training.anatomy import anatomy
from adn_jax.training.recording import Probe, Snapshot
from adn_jax.training.state import EpochInfo, History, State, StepInfo

__all__ = [
    "Choice",
    "Difference",
    "EpochInfo",
    "History",
    "InputError",
    "Interrupted",
    "Learner",
    "Loss",
    "Predictor",
    "Probe",
    "Results",
    "RunError",
    "Snapshot",
    "State",
    "StepInfo",
    "Strategy",
    "anatomy",
    "dry_run",
    "interop",
    "join_hosts",
    "layers",
    "learner",
    "load_run",
    "models",
    "preset",
    "probes",
    "run",
    "strategies",
    "tasks",
]


def __getattr__(name: str) -> ModuleType:
    if name == "report":  # It is imported on first use, since Matplotlib is slow to load.
        return importlib.import_module("adn_jax.report")
    raise AttributeError(f"module 'adn_jax' has no attribute '{name}'")
