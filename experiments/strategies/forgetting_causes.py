"""Finds the weights whose movement causes the forgetting that remains with dendrites.

    python -m experiments.strategies.forgetting_causes
    adn run experiments/strategies/forgetting_causes.py

Training and measuring take about 38 core-seconds. `adn run` trains U_U on Parity1, and records its
weights after each task.
"""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.drawing import draw_restored
from experiments.common.files import FIGURES
from experiments.common.measures import WEIGHTS_PROBE, tester, weights_after
from experiments.common.runs import Run

BITS = 40
OLD_TASKS = range(3)
# Each group names the arrays to put back, and which of their rows.
GROUPS = {
    "nothing": {},
    "dendrites": {"dendrites_0/segments": ..., "dendrites_1/segments": ...},
    "task-vector weights": {"linear_0/kernel": slice(BITS, None)},
    "biases": {"linear_0/bias": ..., "linear_1/bias": ..., "head/bias": ...},
    "head weights": {"head/kernel": ...},
    "layer 1 weights": {"linear_1/kernel": ...},
    "layer 0 input weights": {"linear_0/kernel": slice(BITS)},
    "both layers' weights": {"linear_0/kernel": slice(BITS), "linear_1/kernel": ...},
}


def restored_accuracy(results: adn.Results, run: Run) -> dict[str, Any]:
    """Tests each old task with one group of weights put back as it was at that task's end."""
    arrays, accuracy = results.arrays(run), tester(results, run)

    def restored(group: dict[str, Any], task: int) -> float:
        final, then = weights_after(arrays, 3), weights_after(arrays, task)
        for name, rows in group.items():
            final[name][rows] = then[name][rows]
        return accuracy(final)[task]

    means = {
        label: np.mean([restored(group, task) for task in OLD_TASKS])
        for label, group in GROUPS.items()
    }
    means["everything"] = np.mean([run["accuracy"][task][task] for task in OLD_TASKS])
    return {"restored": means}


ARM = Arm(
    "strategies/forgetting_causes",
    "parity1",
    {"variants": "u_u", "seeds": 5, "record.weights": True, "record.probes": WEIGHTS_PROBE},
    restored_accuracy,
    keep=("accuracy",),
)
ARMS = [ARM]


def get_config() -> ConfigDict:
    return ARM.config()


def main() -> None:
    train_missing(ARMS)
    runs = ARM.runs()
    figure, ((ax,),) = adn.report.panels(size=(6.5, 3.6))
    draw_restored(ax, runs)
    ax.set_title(f"U_U on Parity1, {len(runs)} seeds")
    adn.report.save_figure(figure, FIGURES / "forgetting_causes")


if __name__ == "__main__":
    main()
