"""Test-then-train on the Electricity file, beside repeating the last label.

    ELECTRICITY=FILE python -m experiments.streams.drift
    ELECTRICITY=FILE adn run experiments/streams/drift.py

The file is `elec.csv` from github.com/scikit-multiflow/streaming-datasets (Harries, 1999). Training
takes about 97 core-seconds. Nothing is tuned: the settings are those of `own_data`.
"""

import os

from ml_collections import ConfigDict

from experiments.common.arms import Arm, train_missing
from experiments.common.runs import by_swept, by_variant
from experiments.common.tables import Tables, print_tables
from experiments.streams import controls

STREAM = {
    "task.files": os.environ.get("ELECTRICITY", "elec.csv"),
    "task.label_column": "class",
    "task.train_fraction": 1.0,
    "train.protocol": "stream",
    "sweep": {"train.batch_size": (32, 1)},
}
KEPT = ("online_accuracy", "last_label_accuracy", "clusters", "room_is_full")
DRIFT = Arm("streams/drift", "own_data", STREAM, keep=KEPT)
ARMS = [DRIFT]


def get_config() -> ConfigDict:
    return DRIFT.config()


def tables() -> Tables:
    table: list[list[object]] = [["Model", "Online accuracy at batch 32, %", "At batch 1, %"]]
    runs = DRIFT.runs()
    for variant, members in by_variant(runs).items():
        by_batch = by_swept(members, "train.batch_size")
        table.append([f"`{variant}`", controls.online(by_batch[32]), controls.online(by_batch[1])])
    table.append(["Repeating the last label", "", f"{100 * runs[0]['last_label_accuracy']:.2f}"])
    return {"drift": table}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
