"""Builds a condition's learner and probes."""

import dataclasses
from collections.abc import Iterator

import optax

from adn_jax.config.builder import Builder, Settings
from adn_jax.config.optimizers import build_optimizer, optimizer_builder
from adn_jax.config.strategies import strategy_builders
from adn_jax.core import Learner, learner
from adn_jax.errors import InputError
from adn_jax.losses import Loss
from adn_jax.strategies import Strategy, combine
from adn_jax.tasks import Inference, subspaces
from adn_jax.training.loop import variables_at_start
from adn_jax.training.protocols import PROTOCOLS
from adn_jax.training.recording import PROBES, SCORES, Probe, Readings, Snapshot

INFERENCES = ("mean", "subspaces")
_OF_SUBSPACES = ("task.subspace_centres", "task.subspace_directions")
INFERENCE_KEYS = ("task.inference", "task.inference_on", *_OF_SUBSPACES)
_OF_TASKS_IN_TURN = (
    "train.max_epochs",
    "train.target_accuracy",
    "train.reset_optimizer",
    "train.stop_at_zero_loss",
)


def _may_infer(settings: Settings) -> bool:
    return settings["task.scenario"] in ("domain", "class")


def _inference(settings: Settings) -> Inference | None:
    """Returns the rule, or None for the nearest mean, which is the learner's default."""
    rule = settings["task.inference"]
    if not _may_infer(settings) or rule == "mean":
        return None
    return subspaces(*(settings[key] for key in _OF_SUBSPACES)) if rule == "subspaces" else rule


def _learner(
    settings: Settings, model: object, optimizer: optax.GradientTransformation, strategy: Strategy
) -> Learner:
    has_classes_in_turn = settings["task.scenario"] == "class"
    return learner(
        model,
        optimizer,
        strategy,
        batch_size=settings["train.batch_size"],
        max_epochs=settings["train.max_epochs"],
        target_accuracy=settings["train.target_accuracy"],
        loss=settings["train.loss"],
        protocol=settings["train.protocol"],
        engine=settings["train.engine"],
        reset_optimizer=settings["train.reset_optimizer"],
        input_noise=settings["task.input_noise"],
        precision=settings["train.precision"],
        schedule=settings["train.schedule"],
        hide_unseen_classes=has_classes_in_turn and settings["task.unseen_classes"] == "hide",
        first_task=settings["train.first_task"] or 0,
        restarts=settings["train.restarts"],
        keep_epoch=settings["train.keep_epoch"] or "fit",
        stop_at_zero_loss=settings["train.stop_at_zero_loss"],
        inference=_inference(settings),
        inference_on=settings["task.inference_on"] if _may_infer(settings) else "inputs",
        evaluate=settings["record.evaluate"],
        test_every=settings["record.test_every"],
    )


def _is_stream(settings: Settings) -> bool:
    return settings["train.protocol"] == "stream"


def _unused_by_learner(settings: Settings, *_: object) -> Iterator[str]:
    # The scenario reaches the program through the tasks, unless it hides classes.
    yield "task.scenario"
    if settings["task.scenario"] != "class":
        yield "task.unseen_classes"
    if settings["task.inference"] != "subspaces":
        yield from _OF_SUBSPACES
    yield from _OF_TASKS_IN_TURN if _is_stream(settings) else ["record.test_every"]
    yield "record.evaluate" if settings["train.protocol"] == "multi_task" else "train.keep_epoch"


def _probes(settings: Settings) -> list[Probe]:
    named = settings["record.probes"]
    scores = SCORES._replace(when=PROTOCOLS[settings["train.protocol"]].scored_after)
    return [scores, *(PROBES[probe] if isinstance(probe, str) else probe for probe in named)]


def _unused_by_probes(settings: Settings, *_: object) -> list[str]:
    is_read = epochs_between_readings(settings) and not _is_stream(settings)
    return [] if is_read else ["record.every"]


_LEARNER = Builder(
    _learner,
    static=(
        "train.optimizer",
        "train.clip_norm",
        "train.strategy",
        "train.batch_size",
        "train.max_epochs",
        "train.loss",
        "train.protocol",
        "train.engine",
        "train.reset_optimizer",
        "train.precision",
        "train.schedule",
        "train.first_task",
        "train.restarts",
        "train.keep_epoch",
        "train.stop_at_zero_loss",
        "task.input_noise",
        "task.scenario",
        "task.unseen_classes",
        *INFERENCE_KEYS,
        "record.evaluate",
        "record.test_every",
    ),
    traced=("train.target_accuracy",),
    ignores=_unused_by_learner,
)
_PROBES = Builder(
    _probes, static=("record.probes", "record.every", "train.protocol"), ignores=_unused_by_probes
)


def build_probes(settings: Settings) -> list[Probe]:
    """Builds the probe of the scores, and then those of `record.probes`."""
    scores, *probes = _PROBES(settings)
    if settings["train.restarts"] > 1 and settings["train.init_from"] is None:
        probes = map(_from_own_start, probes)
    return [scores, *probes]


def _from_own_start(probe: Probe) -> Probe:
    """Gives a probe the reference of the start that it reads, where a run keeps start 0's."""

    def read(snapshot: Snapshot) -> Readings:
        reference = probe.reference(variables_at_start(snapshot.setup, snapshot.state))
        return probe.read(dataclasses.replace(snapshot, reference=reference))

    return probe._replace(read=read)


def learner_builders(settings: Settings) -> list[Builder]:
    """Returns every builder that has a part in a condition's learner or probes."""
    return [_LEARNER, optimizer_builder(settings), *strategy_builders(settings), _PROBES]


def build_learner(settings: Settings, model: object, traced: Settings) -> Learner:
    """Builds the learner. The values of `traced` replace those of their keys."""
    _check_targets(settings)
    values = {**settings, **traced}
    strategy = combine(*(builder(values) for builder in strategy_builders(settings)))
    return _LEARNER(values, model, build_optimizer(settings, traced), strategy)


def _check_targets(settings: Settings) -> None:
    """Refuses a target above 1, which only a user's own score can reach."""
    loss = settings["train.loss"]
    if isinstance(loss, Loss) and loss.score is not None:
        return
    for key in ("train.target_accuracy", "train.learned_accuracy"):
        if (settings[key] or 0) > 1:
            raise InputError(
                f"{key} must be at most 1, as an accuracy or R² is, not {settings[key]:g}"
            )


def epochs_between_readings(settings: Settings) -> int | None:
    """Returns `record.every`, or None if no probe is read during a task."""
    if all(probe.when == "task" for probe in _probes(settings)):
        return None
    return 1 if _is_stream(settings) else settings["record.every"]
