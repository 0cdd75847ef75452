"""Builds a condition's learner and probes."""

import dataclasses
from typing import Any

from adn_jax.config.optimizers import build_optimizer, optimizer_parts
from adn_jax.config.schema import owned
from adn_jax.config.settings import Settings, as_arguments
from adn_jax.config.strategies import named_strategy
from adn_jax.core import Learner, learner
from adn_jax.errors import InputError
from adn_jax.losses import Loss
from adn_jax.strategies import Strategy, combine
from adn_jax.tasks import Discriminant, subspaces
from adn_jax.training.loop import variables_at_start
from adn_jax.training.protocols import PROTOCOLS
from adn_jax.training.recording import PROBES, SCORES, Probe, Readings, Snapshot


def _parts_of_scenario(settings: Settings) -> tuple[str, ...]:
    if settings["task.scenario"] == "class":
        return "inference", "classes_in_turn"
    may_find = settings["train.protocol"] == "stream" or settings["task.context"] == "clustered"
    return ("inference",) if may_find or settings["task.scenario"] == "domain" else ()


def learner_parts(settings: Settings) -> tuple[str, ...]:
    """Names the owners of all keys that shape a condition's program, apart from its model's."""
    of_scenario = _parts_of_scenario(settings)
    return (
        "learner",
        "probes",
        "strategy",
        *(member for member in settings["train.strategy"] if isinstance(member, str)),
        *optimizer_parts(settings["train.optimizer"]),
        *of_scenario,
        *["lda_inference"] * ("inference" in of_scenario and settings["task.inference"] == "lda"),
    )


def build_strategies(settings: Settings) -> list[Strategy]:
    """Builds each member of `train.strategy`."""
    return [
        named_strategy(member, owned(settings, member)) if isinstance(member, str) else member
        for member in settings["train.strategy"]
    ]


def hides_classes(settings: Settings) -> bool:
    return settings["task.scenario"] == "class" and settings["task.unseen_classes"] == "hide"


def _inference_arguments(settings: Settings) -> dict[str, Any]:
    rule = settings["task.inference"]
    if rule == "subspaces":
        rule = subspaces(settings["task.subspace_centres"], settings["task.subspace_directions"])
    elif rule == "lda":
        rule = Discriminant(settings["train.lda_shrinkage"], settings["task.scenario"] == "class")
    # The nearest mean is the learner's default.
    return {
        "inference": None if rule == "mean" else rule,
        "inference_on": settings["task.inference_on"],
    }


def build_learner(settings: Settings, model: object, traced: Settings) -> Learner:
    """Builds the learner. The values of `traced` replace those of their keys."""
    _check_targets(settings)
    values = {**settings, **traced}
    of_optimizer = owned(values, *optimizer_parts(settings["train.optimizer"]))
    optimizer = build_optimizer(of_optimizer, has_decay=bool(settings["train.weight_decay"]))
    arguments = as_arguments(owned(values, "learner"))
    arguments["first_task"] = arguments["first_task"] or 0
    if "inference" in learner_parts(settings):
        arguments |= _inference_arguments(owned(values, "inference", "lda_inference", "tasks"))
    strategy = combine(*build_strategies(values))
    return learner(
        model, optimizer, strategy, hide_unseen_classes=hides_classes(settings), **arguments
    )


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


def build_probes(settings: Settings) -> list[Probe]:
    """Builds the probe of the scores, and then those of `record.probes`."""
    probes = [PROBES[own] if isinstance(own, str) else own for own in settings["record.probes"]]
    if settings["train.restarts"] > 1 and settings["train.init_from"] is None:
        probes = map(_from_own_start, probes)
    tests = PROTOCOLS[settings["train.protocol"]].scored_after
    return [own._replace(when=tests) if own.when == "test" else own for own in (SCORES, *probes)]


def _from_own_start(probe: Probe) -> Probe:
    """Gives a probe the reference of the start that it reads, where a run keeps start 0's."""

    def read(snapshot: Snapshot) -> Readings:
        reference = probe.reference(variables_at_start(snapshot.setup, snapshot.state))
        return probe.read(dataclasses.replace(snapshot, reference=reference))

    return probe._replace(read=read)


def epochs_between_readings(settings: Settings) -> int | None:
    """Returns `record.every`, or None if no probe is read during a task."""
    scores, *probes = build_probes(settings)
    if scores.when == "epoch":
        return 1
    return settings["record.every"] if any(probe.when == "epoch" for probe in probes) else None
