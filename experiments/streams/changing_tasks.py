"""Streams whose tasks come back, differ in length, fade into each other, or overfill the room.

    python -m experiments.streams.changing_tasks
    adn run experiments/streams/changing_tasks.py

Training takes about 10 core-minutes. The settings are those of `stream_classes`, on Fashion-MNIST
with seeds 0 to 2. `adn run` trains the stream with the slowest changes.
"""

import numpy as np
from ml_collections import ConfigDict

from experiments.common.arms import Arm, train_missing
from experiments.common.runs import percent
from experiments.common.tables import Tables, print_tables
from experiments.streams import controls
from experiments.streams.data import FASHION

BACK = {
    "task.visits": (0, 1, 2, 0, 3, 1, 4, 2),
    "task.visit_rows": (3000, 8000, 5000, 8000, 11_000, 3000, 11_000, 6000),
}
STREAMS = {
    "back": ("Eight visits of 3,000 to 11,000 rows", BACK),
    "quick_fade": ("The same, fading over 500 rows", BACK | {"task.fade": 500}),
    "slow_fade": ("The same, fading over 2,000 rows", BACK | {"task.fade": 2000}),
    "full": ("Five in turn, with room for three", {"task.max_clusters": 3}),
}
KEPT = ("average_accuracy", "accuracy", "clusters", "delays", "stretch_tasks", "free_neurons")
ARMS = [
    Arm(f"streams/changing_{name}", "stream_classes", FASHION | changes | {"seeds": 3}, keep=KEPT)
    for name, (_, changes) in STREAMS.items()
]


def get_config() -> ConfigDict:
    return ARMS[2].config()


def tables() -> Tables:
    header = [
        "Stream",
        "Final accuracy, %",
        "By task, %",
        "Tasks found",
        "Changes seen",
        "Delay, rows",
    ]
    table: list[list[object]] = [[*header]]
    for (label, _), arm in zip(STREAMS.values(), ARMS, strict=True):
        runs = arm.runs()
        by_task = controls.listed(100 * np.mean([run["accuracy"][-1] for run in runs], 0), ".0f")
        found = controls.listed([run["clusters"][-1] for run in runs], ".0f")
        seen = controls.changes_seen(runs), controls.delays(runs)
        table.append([label, percent(runs), by_task, found, *seen])
    return {"changing tasks": table}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
