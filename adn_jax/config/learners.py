"""From a condition's settings to the learner and the probes of its runs."""

import math
from collections.abc import Sequence

import numpy as np

from adn_jax.config import format_1
from adn_jax.config.optimizers import build_optimizer
from adn_jax.config.schema import SETTINGS
from adn_jax.config.settings import Settings
from adn_jax.config.strategies import build_strategy
from adn_jax.training.learner import Learner, learner
from adn_jax.training.recording import PROBES, SCORES, Probe

TRACED = tuple(key for key, setting in SETTINGS.items() if setting.traced)


def traced_values(settings: Settings, keys: Sequence[str]) -> dict[str, np.float32]:
    """The numbers that a compiled program takes as data. None is infinite, as for a target."""
    values = {key: settings.peek(key) for key in keys}
    with np.errstate(over="ignore"):
        return {key: np.float32(math.inf if v is None else v) for key, v in values.items()}


def neutral(settings: Settings, keys: Sequence[str] = TRACED) -> Settings:
    """With one fixed number for each traced key: what is then built, runs have in common."""
    return settings.tracing(dict.fromkeys(keys, 0.5))


def _engine(settings: Settings, model: object) -> str:
    wanted = settings["train.engine"]
    return format_1.engine(wanted, model) if settings.format_1 else wanted


def build_learner(settings: Settings, model: object, engine: str | None = None) -> Learner:
    has_classes_in_turn = settings.peek("task.scenario") == "class"
    return learner(
        model,
        build_optimizer(settings),
        build_strategy(settings),
        batch_size=settings["train.batch_size"],
        max_epochs=settings["train.max_epochs"],
        target_accuracy=settings["train.target_accuracy"],
        loss=settings["train.loss"],
        protocol=settings["train.protocol"],
        engine=engine or _engine(settings, model),
        reset_optimizer=settings["train.reset_optimizer"],
        input_noise=settings["task.input_noise"],
        precision=settings["train.precision"],
        schedule=settings["train.schedule"],
        hide_unseen_classes=has_classes_in_turn and settings["task.unseen_classes"] == "hide",
        first_task=settings["train.first_task"] or 0,
        restarts=settings["train.restarts"],
        stop_at_zero_loss=settings["train.stop_at_zero_loss"],
    )


def build_probes(settings: Settings) -> list[Probe]:
    """The scores, and then those of `record.probes`."""
    named = settings["record.probes"]
    return [SCORES, *(PROBES[probe] if isinstance(probe, str) else probe for probe in named)]


def epochs_between_readings(settings: Settings) -> int | None:
    """None if no probe is read during a task."""
    if all(probe.when == "task" for probe in build_probes(settings)):
        return None
    return settings["record.every"]
