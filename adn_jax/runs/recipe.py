"""What the runs of one compiled program have in common, and how to build a run's parts."""

import dataclasses
import json
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from adn_jax.errors import InputError
from adn_jax.runs.architectures import build_model, with_temperature
from adn_jax.runs.config import RunSpec, Settings, Study
from adn_jax.runs.data import DataSource
from adn_jax.runs.engines import build_engine, choose_engine, cue_sizes
from adn_jax.runs.fingerprint import describe
from adn_jax.runs.settings import SETTINGS
from adn_jax.training import strategies
from adn_jax.training.learner import Hyper, Learner, Run
from adn_jax.training.loop import Loop
from adn_jax.training.optimizers import named_optimizer
from adn_jax.training.protocols import PROTOCOLS
from adn_jax.training.recording import PROBES, SCORES, Probe
from adn_jax.training.strategies import Strategy

TRACED = tuple(key for key, setting in SETTINGS.items() if setting.traced)
_STRATEGIES: dict[str, Callable[[Settings], Strategy]] = {
    "none": lambda s: Strategy(),
    "si": lambda s: strategies.si(s["train.si_strength"], s["train.si_damping"]),
    "ewc": lambda s: strategies.ewc(s["train.ewc_strength"], s["train.ewc_rows"]),
    "replay": lambda s: strategies.replay(s["train.replay_capacity"]),
    "xdg": lambda s: strategies.xdg(s["train.xdg_fraction"]),
    "joint": lambda s: strategies.joint(),
    "protect": lambda s: strategies.protect(s["model.kappa"], s["train.protect_neurons"]),
}


def build_run(study: Study, spec: RunSpec, source: DataSource) -> Run:
    settings = study.settings_of(spec)
    with np.errstate(over="ignore"):  # No target is one that cannot be reached.
        hyper = {k: np.float32(math.inf if settings[k] is None else settings[k]) for k in TRACED}
    return Run(np.uint32(spec.seed), hyper, source.tasks(settings, spec.variant, spec.seed))


def shapes(tree: Any) -> str:
    leaves, structure = jax.tree.flatten(tree)
    return f"{structure} {[(np.shape(leaf), str(leaf.dtype)) for leaf in leaves]}"


def build_strategy(settings: Settings) -> Strategy:
    names = settings["train.strategy"]
    return strategies.combine(*(_STRATEGIES[s](settings) if type(s) is str else s for s in names))


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The static part of a run. Runs with the same `signature` share a compilation."""

    model: nn.Module
    settings: Settings  # Of any one of those runs; its traced values are not used.
    batch_size: int
    engine: str
    signature: str

    @property
    def loop(self) -> Loop:
        protocol = PROTOCOLS[self.settings["train.protocol"]]
        epochs, reset = self.settings["train.max_epochs"], self.settings["train.reset_optimizer"]
        return Loop(self.learner, protocol, epochs, reset)

    @property
    def probes(self) -> list[Probe]:
        own = self.settings["record.probes"]
        return [SCORES, *(PROBES[probe] if type(probe) is str else probe for probe in own)]

    def learner(self, run: Run) -> Learner:
        return Learner(
            run,
            with_temperature(self.model, run.hyper["model.temperature"]),
            self._optimizer(run.hyper),
            build_strategy(self.settings | run.hyper),
            build_engine(self.engine, self.settings | run.hyper),
            self.batch_size,
            self.settings["task.input_noise"],
        )

    def _optimizer(self, hyper: Hyper) -> optax.GradientTransformation:
        optimizer, rate = self.settings["train.optimizer"], hyper["train.learning_rate"]
        if isinstance(optimizer, optax.GradientTransformation):
            return optimizer
        if not isinstance(optimizer, str):
            return optimizer(rate)
        decay, betas = hyper["train.weight_decay"], self.settings["train.betas"]
        return named_optimizer(optimizer, rate, decay, betas, hyper["train.selection_rate"])


def build_recipe(study: Study, spec: RunSpec, run: Run, source: DataSource) -> Recipe:
    """Checks the settings against each other and against the data."""
    settings, tasks = study.settings_of(spec), run.tasks
    model = build_model(settings, spec.variant, tasks, source.functions(settings), study.models)
    pooled = settings["train.protocol"] == "multi_task"
    if pooled and settings["train.strategy"] != ("none",):
        raise InputError("strategies need one task after another; set train.protocol=continual")
    rows = tasks.train.capacity * (tasks.num_tasks if pooled else 1)
    batch_size = min(settings["train.batch_size"] or rows, rows)
    engine = choose_engine(settings, model, build_strategy(settings))
    static = {
        key: value
        for key, value in settings.items()
        if key.startswith(("train.", "record.", "task.input_noise")) and key not in TRACED
    }
    parts = [describe(model), describe(static), engine, cue_sizes(settings), shapes(run)]
    signature = json.dumps(parts)
    return Recipe(model, settings, batch_size, engine, signature)
