"""Makes a finished run's entry from its curves and readings."""

import dataclasses
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from adn_jax import probes
from adn_jax.config.header import versions
from adn_jax.config.settings import Settings
from adn_jax.config.sweeps import Run
from adn_jax.engines import kernels
from adn_jax.losses import DONT_CARE
from adn_jax.models import Variables
from adn_jax.probes.operations import forward_operations, live_sizes, training_operations
from adn_jax.results import streams
from adn_jax.results.entry import Entry, final_by_task
from adn_jax.store.arrays import Arrays
from adn_jax.store.files import plain
from adn_jax.tasks import Tasks
from adn_jax.training import one_pass, timetable
from adn_jax.training.setup import Setup
from adn_jax.training.state import Place

_UNEQUAL = 1.5  # Classes count as unequal where one has so many times the rows of another.


class Outcome(NamedTuple):
    """What a finished run leaves on the host."""

    variables: Variables
    arrays: Arrays  # `curves/...`, `task/...` and `epoch/...`
    epochs: np.ndarray  # [task]
    diverged: bool
    first_task: int
    place: Place | None = None


def summarise(run: Run, setup: Setup, model: object, tasks: Tasks, outcome: Outcome) -> Entry:
    """Returns the run's entry. `setup` may be that of any run with the same program."""
    settings, score, engine = run.condition.settings, setup.loss.score_name, setup.engine.name
    split = settings["task.split_seed"]
    entry: dict[str, Any] = {
        "status": "diverged" if outcome.diverged else "done",
        "engine": engine,
        "split": run.seed if split is None else split,
        "identity_given": setup.knows_task and not setup.infers_task,
        "live_parameters": sum(live_sizes(outcome.variables).values()),
        "score": score,
    }
    if tasks.classes:
        entry["classes"] = tasks.classes
    entry |= _BY_PROTOCOL[setup.protocol.name](settings, setup, model, tasks, outcome)
    if tasks.names.tasks:
        entry["task_names"] = tasks.names.tasks
    balanced = outcome.arrays.get(f"{setup.protocol.scored_after}/balanced_accuracy")
    if balanced is not None and setup.protocol.is_tested(setup):
        entry["balanced_accuracy"] = (
            None if outcome.diverged else np.mean(balanced[-1][tasks.present])
        )
        entry["unequal_classes"] = _has_unequal_classes(tasks)
    if setup.finds_tasks:
        is_full = outcome.arrays[f"{setup.protocol.scored_after}/room_is_full"][-1]
        # The room does not matter to a learner that no task changes.
        matters = one_pass.follows_tasks(setup) or setup.strategy.has_hooks
        entry |= {"max_clusters": setup.tasks.clusters, "room_is_full": bool(is_full and matters)}
    if not tasks.is_whole:
        rows = np.asarray(tasks.test.counts)
        final = np.asarray(final_by_task(cast(Entry, entry)))[tasks.present]
        over_rows = np.average(final, weights=rows[tasks.present])
        entry |= {"test_rows": rows, "accuracy_over_rows": over_rows}
    # The number of workers is left out, since it has no part in a result.
    entry["environment"] = {
        "versions": versions(),
        "device": jax.local_devices()[0].device_kind,
        "kernels": kernels.has_kernels(engine),
    }
    return plain(run.identity | entry)


def _has_unequal_classes(tasks: Tasks) -> bool:
    labels, counts = np.asarray(tasks.train.labels), np.asarray(tasks.train.counts)
    for task in tasks.present:
        for column in labels[task, : counts[task]].reshape(counts[task], -1).T:
            _, sizes = np.unique(column, return_counts=True)
            if sizes.max() >= _UNEQUAL * sizes.min():
                return True
    return False


def _after_each_task(outcome: Outcome, name: str) -> np.ndarray:
    """Returns a reading after each task. Skipped tasks end as the run began, diverged ones NaN."""
    first, *later = outcome.arrays[f"task/{name}"]
    recorded = np.reshape([first] * outcome.first_task + later, (-1, *first.shape))
    full = np.full((len(outcome.epochs), *recorded.shape[1:]), np.nan, np.float32)
    full[: len(recorded)] = recorded
    return full


@jax.jit
def _metrics(accuracy: jax.Array, untrained: jax.Array) -> dict[str, jax.Array | None]:
    return {
        "average_accuracy": probes.average_accuracy(accuracy),
        "forgetting": probes.forgetting(accuracy),
        "backward_transfer": probes.backward_transfer(accuracy),
        "forward_transfer": probes.forward_transfer(accuracy, untrained),
    }


def _continual(
    settings: Settings, setup: Setup, model: object, tasks: Tasks, outcome: Outcome
) -> dict[str, Any]:
    arrays, epochs = outcome.arrays, outcome.epochs
    accuracy = _after_each_task(outcome, "accuracy")
    untrained = arrays["task/accuracy"][0]
    last = arrays["curves/validation_accuracy"][np.arange(len(epochs)), epochs - 1]
    target = settings["train.target_accuracy"]
    if target is None:
        generalised = [None] * len(epochs)
    else:
        reached = (last >= np.float32(target)) & ~np.isnan(accuracy.diagonal())
        generalised = [None] * outcome.first_task + list(reached[outcome.first_task :])
    present = tasks.present
    metrics = _metrics(accuracy[np.ix_(present, present)], untrained[present])
    average = np.full(len(epochs), np.nan, np.float32)
    average[present] = metrics["average_accuracy"]
    entry = {
        "accuracy": accuracy,
        "validation_matrix": _after_each_task(outcome, "validation_matrix"),
        "untrained_accuracy": untrained,
        "epochs": epochs,
        "generalised": generalised,
        "validation_accuracy": last,
        **metrics | {"average_accuracy": average},
    }
    if settings["task.scenario"] == "class":
        entry |= _incremental(accuracy, np.asarray(tasks.test.counts), outcome.first_task)
    further = _further_readings(arrays, "task/")
    return entry | {key: _after_each_task(outcome, name) for key, name in further.items()}


def _incremental(accuracy: np.ndarray, rows: np.ndarray, first_task: int) -> dict[str, Any]:
    """Scores all test rows of the tasks so far after each task that trained, and takes the mean."""
    weights = np.tri(len(rows)) * rows
    right = np.sum(accuracy * weights, axis=1, where=weights > 0)
    curve = np.where(
        np.arange(len(rows)) < first_task, np.nan, right / np.maximum(weights.sum(axis=1), 1)
    )
    return {"incremental_curve": curve, "incremental_accuracy": curve[first_task:].mean()}


def _further_readings(arrays: Arrays, prefix: str) -> dict[str, str]:
    """Names the readings that only some runs have, by their keys in an entry."""
    names = sorted(name.removeprefix(prefix) for name in arrays if name.startswith(prefix))
    return {
        name.removeprefix("strategy/"): name
        for name in names
        if name in ("task_inference", "clusters") or name.startswith("strategy/")
    }


def _stream(
    settings: Settings, setup: Setup, model: object, tasks: Tasks, outcome: Outcome
) -> dict[str, Any]:
    arrays, place = outcome.arrays, outcome.place
    assert place is not None
    setup = dataclasses.replace(setup, tasks=tasks)
    steps = np.asarray(timetable.steps_after(setup, 1 + jnp.arange(outcome.epochs[0])))
    task, labels = streams.true_rows(setup)

    def at_each_test(name: str) -> np.ndarray:
        readings = np.array(arrays[f"epoch/{name}"][1:], np.float32)
        readings[-1] = np.nan if outcome.diverged else readings[-1]
        return readings

    online = streams.online_scores(setup, place, task, labels)
    if outcome.diverged:
        online |= {"online_accuracy": None, "online_by_task": [None] * tasks.num_tasks}
    entry = {"steps": steps, "online_curve": arrays["curves/train_accuracy"][0], **online}
    entry |= streams.found_stretches(setup, place)
    entry |= {key: at_each_test(name) for key, name in _further_readings(arrays, "epoch/").items()}
    if tasks.is_whole:
        return entry
    accuracy, first_rows = at_each_test("accuracy"), np.full(tasks.num_tasks, np.inf)
    present, firsts = np.unique(task, return_index=True)
    first_rows[present] = firsts
    is_begun = first_rows < steps[:, None] * setup.batch_size
    # The last task has had no time to be forgotten, nor has one that no earlier test has seen.
    best = np.fmax.reduce(np.where(is_begun, accuracy, np.nan)[:-1], initial=np.nan)
    best[task[-1]] = np.nan
    lost = (best - accuracy[-1])[~np.isnan(best)]
    return entry | {
        "accuracy": accuracy,
        "validation_matrix": at_each_test("validation_matrix"),
        "untrained_accuracy": arrays["epoch/accuracy"][0],
        "average_accuracy": accuracy.mean(axis=1, where=is_begun),
        "forgetting": lost.mean() if lost.size else None,
    }


def _multi_task(
    settings: Settings, setup: Setup, model: object, tasks: Tasks, outcome: Outcome
) -> dict[str, Any]:
    (accuracy,) = _after_each_task(outcome, "accuracy")
    test = accuracy[tasks.present].mean()
    (epochs,) = outcome.epochs.tolist()
    arrays, diverged = outcome.arrays, outcome.diverged
    curve = np.nan_to_num(arrays["curves/validation_accuracy"][0], nan=-np.inf)
    restarts = settings["train.restarts"]
    best_epoch = (
        arrays["task/best_epoch"][-1] if "task/best_epoch" in arrays else curve.argmax() + 1
    )
    train = np.nan if diverged else arrays["task/train_accuracy"][-1]
    validation = np.nan if diverged else curve[best_epoch - 1]

    # A few validation rows can be right by luck, so every split must agree.
    needed = np.float32(settings["train.learned_accuracy"])
    learned = all(value >= needed for value in (train, validation, test))
    spent = epochs
    if learned:
        reached = (curve >= needed) & (arrays["curves/train_accuracy"][0] >= needed)
        spent = int(min([best_epoch, *np.flatnonzero(reached)[:1] + 1]))

    def operations(whole_pool: bool) -> int | None:
        forward = forward_operations(model, outcome.variables, tasks.x.shape[1], whole_pool)
        rows = restarts * int(tasks.train.counts.sum())
        return None if diverged else training_operations(forward, rows, spent)

    constant = [
        _constant_score(setup.loss.score_name, tasks, task) for task in range(tasks.num_tasks)
    ]
    entry = {
        "test_accuracy": None if tasks.is_whole else test,
        "task_accuracy": [None] * len(accuracy) if tasks.is_whole else accuracy,
        "constant_accuracy": constant,
        "train_accuracy": train,
        "validation_accuracy": None if tasks.is_whole else validation,
        "best_epoch": None if diverged else best_epoch,
        "epochs": epochs,
        "learned": learned,
        "epochs_charged": spent,
        "operations": operations(whole_pool=True),
        "operations_picked_only": operations(whole_pool=False),
    }
    if restarts > 1:
        entry["best_start"] = None if diverged else arrays["task/best_start"][-1]
    return entry


_BY_PROTOCOL = {"continual": _continual, "stream": _stream, "multi_task": _multi_task}


def _constant_score(score: str, tasks: Tasks, task: int) -> float | None:
    """Returns what the best constant answer scores on all rows of a task, where that is known."""
    if score != "accuracy" or task in tasks.absent:
        return 0.0 if score == "R²" else None
    splits = (tasks.train, tasks.validation, tasks.test)
    labels = np.concatenate([split.labels[task, : split.counts[task]] for split in splits])
    if labels.ndim == 1:
        return np.bincount(labels).max() / len(labels)
    # A row's score is its mean over the bits that matter.
    matters = labels != DONT_CARE
    weights = matters / matters.sum(axis=1, keepdims=True)
    ones = (weights * labels).mean(axis=0)
    return float(np.maximum(ones, weights.mean(axis=0) - ones).sum())
