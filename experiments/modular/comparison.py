"""Dense, modular and shared nets: accuracy and operations, at seven training fractions.

    python -m experiments.modular.comparison
    adn run experiments/modular/comparison.py

Training takes about 5 core-minutes. The settings come from the saved results of `search`. `adn run`
trains the three models on tasks 1 and 2.

Published: both modular nets beat the dense one, with far fewer operations.
"""

from typing import Any

from matplotlib.figure import Figure
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.files import FIGURES
from experiments.modular.search import FRACTION, MODELS, PRESETS, chosen

SCORES = ("split", "test_accuracy", "train_accuracy", "validation_accuracy")
KEPT = (*SCORES, "operations", "operations_picked_only", "learned")


def tuned(name: str, preset: str, changes: dict[str, Any]) -> dict[str, Arm]:
    """Returns an arm for each model, at the settings that its search on `preset` chose."""

    def of_model(model: str) -> Arm:
        return Arm(
            f"modular/{name}_{model}", preset, lambda: chosen(preset, model) | changes, keep=KEPT
        )

    return {model: of_model(model) for model in MODELS}


# No search has used these seeds and splits.
FRACTIONS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
REPEATS = {
    "first_seed": 200,
    "seeds": 5,
    "sweep": {FRACTION: FRACTIONS, "task.split_seed": range(200, 205)},
}
COMPARISON = {preset: tuned(preset, preset, REPEATS) for preset in PRESETS}
ONE_TASK = tuned("boolean_1", "boolean_12", REPEATS | {"task.graphs": "1"})
SETTINGS = {
    "tasks 1, 2": COMPARISON["boolean_12"],
    "tasks 1, 3": COMPARISON["boolean_13"],
    "tasks 1, 2, 3": COMPARISON["boolean_123"],
    "task 1 alone": ONE_TASK,
}
ARMS = [arm for arms in SETTINGS.values() for arm in arms.values()]


def get_config() -> ConfigDict:
    seeds = {key: REPEATS[key] for key in ("first_seed", "seeds")}
    models = [
        {"name": model, "sweep": REPEATS["sweep"]} | chosen("boolean_12", model) for model in MODELS
    ]
    return adn.preset("boolean_12", seeds | {"sweep": models})


def graphs_figure() -> Figure:
    graphs = adn.tasks.STUDY_GRAPHS
    circuits = {f"task {name}": adn.probes.graph_circuit(graph) for name, graph in graphs.items()}
    return adn.report.circuit_diagrams(circuits)


def scores_figure() -> Figure:
    _, outputs = adn.tasks.STUDY_GRAPHS["1"].truth_table()
    floor = {"constant_accuracy": [1 - outputs.mean()]}
    figure, axes = adn.report.panels(2, len(SETTINGS), size=(3.7, 3.1), sharey="row")
    for column, (title, arms) in zip(axes.T, SETTINGS.items(), strict=True):
        runs = [run | floor for arm in arms.values() for run in arm.runs()]
        for ax, key in zip(column, ("test_accuracy", "operations"), strict=True):
            adn.report.draw_multi_task(ax, runs, key)
            ax.set_title(title)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def main() -> None:
    train_missing(ARMS)
    adn.report.save_figure(graphs_figure(), FIGURES / "boolean_graphs")
    adn.report.save_figure(scores_figure(), FIGURES / "boolean_study")


if __name__ == "__main__":
    main()
