"""The modular study: accuracy and operations against the training fraction.

Published: both modular nets beat the dense one, with far fewer operations.
"""

from typing import Any

import adn_jax as adn
from experiments.boolean_search import FRACTION, MODELS, PRESETS, chosen
from experiments.harness import Study
from experiments.output import save

SCORES = ("split", "test_accuracy", "train_accuracy", "validation_accuracy")
KEPT = (*SCORES, "operations", "operations_picked_only", "learned")


def tuned(name: str, preset: str, changes: dict[str, Any]) -> dict[str, Study]:
    """A study for each model, at what its search on `preset` chose."""

    def of_model(model: str) -> Study:
        return Study(f"{name}_{model}", preset, lambda: chosen(preset, model) | changes, keep=KEPT)

    return {model: of_model(model) for model in MODELS}


# Seeds and splits that no search has used.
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
STUDIES = [study for studies in SETTINGS.values() for study in studies.values()]


def main() -> None:
    _, outputs = adn.tasks.STUDY_GRAPHS["1"].truth_table()
    floor = {"constant_accuracy": [1 - outputs.mean()]}
    figure, axes = adn.report.panels(2, len(SETTINGS), size=(3.7, 3.1), sharey="row")
    for column, (title, studies) in zip(axes.T, SETTINGS.items(), strict=True):
        runs = [run | floor for study in studies.values() for run in study.runs()]
        for ax, key in zip(column, ("test_accuracy", "operations"), strict=True):
            adn.report.draw_multi_task(ax, runs, key)
            ax.set_title(title)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    save(figure, "boolean_study")


if __name__ == "__main__":
    main()
