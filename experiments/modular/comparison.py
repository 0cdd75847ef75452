"""Dense, modular and shared nets: accuracy and operations, at seven training fractions.

    python -m experiments.modular.comparison
    adn run experiments/modular/comparison.py

Training takes about 29 core-minutes. The settings come from the saved results of `search`.
`adn run` trains single starts of the three models on tasks 1 and 2.

Published: both modular nets beat the dense one, with far fewer operations.

Every seed has its own split, so the seeds are independent. A run has *fitted* at the first epoch
whose training accuracy reaches `FITTED`. That threshold was chosen on seeds 100 to 131, on which
over 80% of the modular and the shared nets reach it, while few generalise from few rows.
"""

import math
from statistics import fmean, median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.files import FIGURES
from experiments.common.runs import Run, Runs, by_swept
from experiments.modular.search import FRACTION, MODELS, chosen

Arms = dict[str, Arm]  # The keys are the models.
FITTED = 0.9
SCORES = ("split", "test_accuracy", "train_accuracy", "validation_accuracy")
CONVENTIONS = {"operations": "the whole pool", "operations_picked_only": "the picked module"}
FRACTIONS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
# No search has used these seeds.
FRESH = {"first_seed": 400, "sweep": {FRACTION: FRACTIONS}}
ONE_START, BEST_OF_FIVE = "One start", "Best of five starts"
ATTEMPTS = {
    ONE_START: ("", FRESH | {"seeds": 32}),
    BEST_OF_FIVE: ("_five_starts", FRESH | {"seeds": 12, "train.restarts": 5}),
}
TASK_SETS = {"tasks 1, 2": "boolean_12", "tasks 1, 3": "boolean_13", "tasks 1, 2, 3": "boolean_123"}


def cost_to_fit(results: adn.Results, run: Run) -> dict[str, float]:
    """Counts the operations until the run has fitted. They are infinite if it never does."""
    (curve,) = results.arrays(run)["curves/train_accuracy"]
    epochs = min(np.flatnonzero(curve >= FITTED) + 1, default=math.inf)
    return {f"{key}_to_fit": run[key] / run["epochs_charged"] * epochs for key in CONVENTIONS}


def median_cost(runs: Runs, key: str = "operations") -> float:
    """Returns the median operations to fit. Runs that never fit count as the dearest."""
    return median(run[f"{key}_to_fit"] or math.inf for run in runs)


def never_fit(runs: Runs) -> float:
    return fmean(run["operations_to_fit"] is None for run in runs)


def arm_of(attempt: str, tasks: str, model: str) -> Arm:
    (suffix, repeats), preset = ATTEMPTS[attempt], TASK_SETS[tasks]
    return Arm(
        f"modular/{preset}_{model}{suffix}",
        preset,
        lambda: chosen(preset, model) | repeats,
        cost_to_fit,
        keep=(*SCORES, "learned", "operations"),
    )


STUDY: dict[str, dict[str, Arms]] = {
    attempt: {
        tasks: {model: arm_of(attempt, tasks, model) for model in MODELS} for tasks in TASK_SETS
    }
    for attempt in ATTEMPTS
}
ARMS = [arm for sets in STUDY.values() for arms in sets.values() for arm in arms.values()]


def get_config() -> ConfigDict:
    models: list[dict[str, Any]] = [
        {"name": model, "sweep": FRESH["sweep"]} | chosen("boolean_12", model) for model in MODELS
    ]
    _, repeats = ATTEMPTS[ONE_START]
    return adn.preset("boolean_12", repeats | {"sweep": models})


def graphs_figure() -> Figure:
    graphs = adn.tasks.STUDY_GRAPHS
    circuits = {f"task {name}": adn.probes.graph_circuit(graph) for name, graph in graphs.items()}
    return adn.report.circuit_diagrams(circuits)


def draw_costs(operations: Axes, failures: Axes, arms: Arms) -> None:
    for model, style in adn.report.styles(MODELS).items():
        points = by_swept(arms[model].runs(), FRACTION)
        for ax, measure in ((operations, median_cost), (failures, never_fit)):
            ax.plot(list(points), list(map(measure, points.values())), markersize=4.5, **style)
    operations.set(yscale="log", ylabel="median operations to fit")
    failures.set(ylim=(-0.03, 1), ylabel="share of runs that never fit")
    failures.set_xlabel("share of the rows that train")


def draw_accuracy(ax: Axes, tasks: str, arms: Arms) -> None:
    _, outputs = adn.tasks.STUDY_GRAPHS["1"].truth_table()
    floor = {"constant_accuracy": [1 - outputs.mean()]}
    runs = [run | floor for arm in arms.values() for run in arm.runs()]
    adn.report.draw_multi_task(ax, runs, "test_accuracy")
    ax.set_title(tasks)


def scores_figure() -> Figure:
    figure, axes = adn.report.panels(3, len(TASK_SETS), (3.2, 2.5), sharex=True, sharey="row")
    for (accuracy, *costs), (tasks, arms) in zip(axes.T, STUDY[ONE_START].items(), strict=True):
        draw_accuracy(accuracy, tasks, arms)
        draw_costs(*costs, arms)
    for ax in axes.flat:
        ax.label_outer()
    figure.suptitle(f"Single starts. A run has fitted at a training accuracy of {FITTED}")
    adn.report.legend_beside(figure)
    return figure


def main() -> None:
    train_missing(ARMS)
    adn.report.save_figure(graphs_figure(), FIGURES / "boolean_graphs")
    adn.report.save_figure(scores_figure(), FIGURES / "boolean_study")


if __name__ == "__main__":
    main()
