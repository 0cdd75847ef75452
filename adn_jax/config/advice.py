"""Warnings about settings that are allowed, but will not do what they seem to."""

from collections.abc import Iterator, Mapping

from adn_jax.config.objects import describe
from adn_jax.config.study import Study
from adn_jax.config.sweeps import Condition
from adn_jax.models.calling import is_nnx_module
from adn_jax.training.setup import Setup


def unused_keys(study: Study, used: Mapping[Condition, set[str]]) -> Iterator[str]:
    """Warns of each key that the user set or swept in vain. `used` has those with an effect."""
    for key in sorted(study.given):
        unswept = [condition for condition in used if key not in condition.swept]
        if any(key in used[condition] for condition in unswept):
            continue
        labels = [condition.overrides[key] for condition in used if key in condition.swept]
        if unswept:
            yield f"{key} is set, but no run reads it, so it changes nothing"
        elif describe(study.values[key]) not in labels:
            yield f"{key} is both set and swept; only the swept values are used"
    ignoring: dict[str, dict[str, None]] = {}
    for condition, keys in used.items():
        for key in condition.swept.keys() - keys:
            ignoring.setdefault(key, {})[condition.name or condition.variant] = None
    for key, names in sorted(ignoring.items()):
        yield f"{key} is swept, but changes nothing for {', '.join(names)}: no such run reads it"


def pitfalls(study: Study, condition: Condition, setup: Setup) -> Iterator[str]:
    """Warns of combinations of settings that users are unlikely to want."""
    variant, settings, tasks = condition.variant, condition.settings, setup.tasks
    has_task_vector = (
        tasks.task_vectors is not None and study.variant(condition).task_vector != "one_hot"
    )
    if has_task_vector and setup.infers_task and settings["task.scenario"] == "class":
        yield (
            f"under task.scenario=class, {variant} gets the task vector of a guessed task, and a "
            "wrong guess costs accuracy; the usual baseline has task.task_vector=none"
        )
    if has_task_vector and len(setup.input_shape) > 1:
        yield (
            f"{variant} gets its task vector as further channels of each image; "
            "task.task_vector=none leaves it out"
        )
    if setup.restarts > 1 and settings["train.init_from"]:
        yield "with train.init_from, restarts share their weights, and differ only in their batches"
    if is_nnx_module(setup.model.source) and len(study.seeds) > 1:
        yield (
            f"every seed of {variant} starts from that module's weights; "
            "give its class, or a function of outputs and rngs, to draw them by seed"
        )
