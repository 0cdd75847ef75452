"""From a finished run's curves and recordings to its entry in the results."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np

from adn_jax import probes
from adn_jax.models import Variables
from adn_jax.probes.operations import forward_operations, live_sizes, training_operations
from adn_jax.runs.checkpoints import Arrays
from adn_jax.runs.config import Settings
from adn_jax.runs.data import split_seed
from adn_jax.runs.storage import plain
from adn_jax.tasks import Tasks


def summarise(
    settings: Settings,
    seed: int,
    model: nn.Module,
    variables: Variables,
    tasks: Tasks,
    arrays: Arrays,
) -> dict[str, Any]:
    cued = tasks.contexts is not None or tasks.task_vectors is not None or tasks.head_per_task
    common = {
        "split": split_seed(settings, seed),
        "identity_given": tasks.means is None and (cued or "xdg" in settings["train.strategy"]),
        "live_parameters": sum(live_sizes(variables).values()),
    }
    if settings["train.protocol"] == "continual":
        return plain(common | _continual(settings, arrays))
    forward = forward_operations(model, variables, tasks.x.shape[1])
    return plain(common | _multi_task(settings, tasks, arrays, forward))


def _after_each_stage(arrays: Arrays, name: str) -> np.ndarray:
    """A per-task recording, with NaN for the stages that a diverged run did not finish."""
    recorded = arrays[f"task/{name}"][1:]
    full = np.full((len(arrays["curves/loss"]), *recorded.shape[1:]), np.nan, np.float32)
    full[: len(recorded)] = recorded
    return full


def _epochs(arrays: Arrays) -> np.ndarray:
    return np.sum(~np.isnan(arrays["curves/train_accuracy"]), axis=1)


@jax.jit
def _metrics(accuracy: jax.Array, untrained: jax.Array) -> dict[str, Any]:
    return {
        "average_accuracy": probes.average_accuracy(accuracy),
        "forgetting": probes.forgetting(accuracy),
        "backward_transfer": probes.backward_transfer(accuracy),
        "forward_transfer": probes.forward_transfer(accuracy, untrained),
    }


def _continual(settings: Settings, arrays: Arrays) -> dict[str, Any]:
    accuracy, untrained = _after_each_stage(arrays, "accuracy"), arrays["task/accuracy"][0]
    target, epochs = settings["train.target_accuracy"], _epochs(arrays)
    last = arrays["curves/validation_accuracy"][np.arange(len(epochs)), epochs - 1]
    reached = (last >= np.float32(target or 0)) & ~np.isnan(accuracy[:, 0])
    extras = [name.removeprefix("task/") for name in arrays if name.startswith("task/")]
    return {
        "accuracy": accuracy,
        "untrained_accuracy": untrained,
        "epochs": epochs,
        "generalised": [None] * len(epochs) if target is None else reached,
        "validation_accuracy": last,
        **_metrics(accuracy, untrained),
    } | {
        name.removeprefix("strategy/"): _after_each_stage(arrays, name)
        for name in sorted(extras)
        if name == "task_inference" or name.startswith("strategy/")
    }


def _multi_task(settings: Settings, tasks: Tasks, arrays: Arrays, forward: int) -> dict[str, Any]:
    accuracy, epochs = _after_each_stage(arrays, "accuracy")[0], int(_epochs(arrays)[0])
    curve = np.nan_to_num(arrays["curves/validation_accuracy"][0])
    reached = np.flatnonzero(curve >= np.float32(settings["train.learned_accuracy"]))
    spent = int(reached[0]) + 1 if reached.size else epochs
    operations = training_operations(forward, int(tasks.train.counts.sum()), spent)
    diverged = np.isnan(accuracy).any()
    return {
        "test_accuracy": accuracy.mean(),
        "task_accuracy": accuracy,
        "constant_accuracy": [_constant_accuracy(tasks, task) for task in range(tasks.num_tasks)],
        "validation_accuracy": None if diverged else curve.max(),
        "best_epoch": None if diverged else curve.argmax() + 1,
        "epochs": epochs,
        "learned": bool(reached.size and not diverged),
        "operations": None if diverged else operations,
    }


def _constant_accuracy(tasks: Tasks, task: int) -> float:
    """What the best constant answer scores on all rows of a task."""
    splits = (tasks.train, tasks.validation, tasks.test)
    labels = np.concatenate([split.labels[task, : split.counts[task]] for split in splits])
    if labels.ndim == 1:
        return np.bincount(labels).max() / len(labels)
    return float(np.mean(np.maximum(labels.mean(axis=0), 1 - labels.mean(axis=0))))
