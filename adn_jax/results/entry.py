"""A run's entry in the results, and what is read from one entry."""

from typing import Any, Literal, Required, TypedDict

import numpy as np

Scores = list[Any]  # A value that does not exist, as after a divergence, is None.


class Entry(TypedDict, total=False):
    """One run's results, as results.json holds them. docs/usage.md defines each key.

    Whatever a strategy reports is added under its own names.
    """

    variant: Required[str]
    seed: Required[int]
    overrides: Required[dict[str, Any]]
    status: Required[Literal["done", "diverged"]]
    engine: str
    split: int
    identity_given: bool
    live_parameters: int
    score: str
    environment: dict[str, Any]
    test_rows: list[int]
    accuracy_over_rows: float | None

    # These are there where they apply.
    condition: str
    name: str
    classes: list[str]
    task_names: list[str]
    balanced_accuracy: float | None
    unequal_classes: bool
    unread: list[str]
    outdated: list[str]  # Only a report's copy has this.
    init_from: dict[str, str]
    clusters: Scores
    max_clusters: int
    room_is_full: bool

    # Under the continual protocol these have a value for each task, and otherwise one value.
    epochs: Any
    validation_accuracy: Any

    # The continual protocol has these, and a stream with test rows all but the last three.
    accuracy: list[Scores]
    validation_matrix: list[Scores]
    task_inference: list[Scores]
    untrained_accuracy: Scores
    average_accuracy: Scores
    forgetting: float | None
    generalised: list[bool | None]
    backward_transfer: float | None
    forward_transfer: float | None

    # Classes in turn have these too.
    incremental_accuracy: float | None
    incremental_curve: Scores

    # A stream has these. Its matrices have a row for each test, not for each task.
    steps: list[int]
    online_accuracy: float | None
    online_curve: Scores
    online_by_task: Scores
    last_label_accuracy: float | None
    stretch_starts: list[int]
    stretch_tasks: list[int]
    delays: list[int | None]

    # The multi-task protocol has these.
    train_accuracy: float | None
    test_accuracy: float | None
    task_accuracy: Scores
    constant_accuracy: Scores
    best_epoch: int | None
    best_start: int | None
    learned: bool
    epochs_charged: int
    operations: int | None
    operations_picked_only: int | None


def is_whole(run: Entry) -> bool:
    """Whether a run trained on all rows, and so has a training or online score alone."""
    if "steps" in run:
        return "accuracy" not in run
    return run.get("train_accuracy") is not None and run["test_accuracy"] is None


def protocol_of(run: Entry) -> Literal["continual", "multi_task", "stream"]:
    """Tells a run's protocol by the keys that it has."""
    if "steps" in run:
        return "stream"
    return "continual" if "average_accuracy" in run else "multi_task"


def final_by_task(run: Entry) -> Scores:
    """Returns each task's final test score, or its online score if no row was held out."""
    if "steps" in run and is_whole(run):
        return run["online_by_task"]
    return run["task_accuracy"] if "task_accuracy" in run else run["accuracy"][-1]


def of_tested(run: Entry, scores: Scores) -> Scores:
    """Leaves out the scores of a warm start's old tasks that were not listed."""
    rows = run.get("test_rows", [1] * len(scores))
    return [score for score, count in zip(scores, rows, strict=False) if count]


def final_scores(run: Entry) -> dict[Literal["train", "validation", "test"], Any]:
    """Returns the final scores that a run has recorded by split, for each task or as their mean."""
    if is_whole(run):
        return {"train": run["train_accuracy"]} if "train_accuracy" in run else {}
    test, validation = final_by_task(run), final_validation(run)
    return {"test": test} if validation is None else {"test": test, "validation": validation}


def final_test(run: Entry) -> float | None:
    """Returns the final mean over all tasks; None if the run diverged, or had no test rows."""
    return run["average_accuracy"][-1] if "average_accuracy" in run else run.get("test_accuracy")


def final_validation(run: Entry) -> float | None:
    """Returns the final validation score over all tasks, or else the training or online one."""
    if protocol_of(run) == "stream" and is_whole(run):
        return run["online_accuracy"]
    if protocol_of(run) == "multi_task":
        return run["train_accuracy" if is_whole(run) else "validation_accuracy"]
    last = of_tested(run, run.get("validation_matrix", [[None]])[-1])
    return None if None in last else float(np.mean(last))
