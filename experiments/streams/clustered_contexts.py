"""Ten permuted MNIST tasks with no task label, in training either.

    MNIST=FOLDER python -m experiments.streams.clustered_contexts
    MNIST=FOLDER adn run experiments/streams/clustered_contexts.py

Training takes about 5 core-minutes. Nothing is tuned: the settings are those of `permuted_mnist`.

Published by Iyer et al.: 94.3% with contexts found by clustering, and 94.6% with labels. Ours
agrees if its final accuracy is within one point of theirs.
"""

from ml_collections import ConfigDict

from experiments.common.arms import Arm, train_missing
from experiments.common.tables import Tables, print_tables
from experiments.strategies import permuted_mnist
from experiments.streams.data import MNIST

PUBLISHED = {"clustered": 94.3, "labelled": 94.6}
TOLERANCE = 1.0
CLUSTERED = Arm(
    "streams/clustered_contexts",
    "permuted_mnist",
    MNIST | {"variants": "u_u", "seeds": 1, "task.context": "clustered", "record.evaluate": "ends"},
)
ARMS = [CLUSTERED]


def get_config() -> ConfigDict:
    return CLUSTERED.config()


def tables() -> Tables:
    table: list[list[object]] = [
        ["Contexts", "Ours, %", "Iyer et al., %", "Agrees", "Contexts kept", "Parameters"]
    ]
    arms = {"clustered": CLUSTERED, "labelled": permuted_mnist.MNIST}
    labels = {"clustered": "found by clustering", "labelled": "each task's mean, from its label"}
    for kind, arm in arms.items():
        (run,) = arm.runs()
        final = 100 * run["average_accuracy"][-1]
        agrees = "yes" if abs(final - PUBLISHED[kind]) <= TOLERANCE else "no"
        kept = int(run["clusters"][-1]) if "clusters" in run else len(run["accuracy"])
        numbers = [f"{final:.2f}", PUBLISHED[kind], agrees, kept, f"{run['live_parameters']:,}"]
        table.append([labels[kind], *numbers])
    return {"clustered": table}


def main() -> None:
    train_missing([*ARMS, permuted_mnist.MNIST])
    print_tables(tables())


if __name__ == "__main__":
    main()
