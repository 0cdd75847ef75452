"""The settings with the best validation accuracy, at which the modular study runs."""

import itertools
from typing import Any

from experiments.harness import Study
from experiments.output import publish
from experiments.runs import best_settings

PRESETS = ("boolean_12", "boolean_13", "boolean_123")
MODELS = ("dense", "modular", "shared")
FRACTION = "task.train_fraction"
RATE, DECAY = "train.learning_rate", "train.weight_decay"
INPUT_RATE, MODULE_RATE = "train.selection_rate", "train.module_selection_rate"

RATES = (0.001, 0.003, 0.01, 0.03, 0.1)
SELECTION_RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
DECAYS = (1e-6, 1e-5, 1e-4, 1e-3)
GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "dense": {RATE: (3e-4, *RATES, 0.3), DECAY: (1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03)},
    "modular": {RATE: RATES, INPUT_RATE: SELECTION_RATES, DECAY: DECAYS},
    "shared": {RATE: RATES, INPUT_RATE: SELECTION_RATES, DECAY: (*DECAYS, 3e-3, 0.01)},
}
MODULE_RATES = {MODULE_RATE: (0.001, *SELECTION_RATES, 3.0, 10.0, 30.0)}
TUNING = {"first_seed": 100, "seeds": 8, FRACTION: 0.5}
VALIDATION = ("validation_accuracy",)


def best_of(search: Study) -> tuple[dict[str, float], float]:
    return best_settings(search.runs(), lambda run: run["validation_accuracy"] or 0)


def searches(preset: str, model: str) -> list[Study]:
    """The grid; and for the shared net, its module selection's own rate at the grid's best."""
    name, base = f"{preset}_search_{model}", TUNING | {"variants": model}
    grid = Study(name, preset, base | {"sweep": GRIDS[model]}, keep=VALIDATION)
    if model != "shared":
        return [grid]

    def at_the_best() -> dict[str, Any]:
        return base | best_of(grid)[0] | {"seeds": 32, "sweep": MODULE_RATES}

    return [grid, Study(f"{name}_modules", preset, at_the_best, keep=VALIDATION)]


SEARCHES = {pair: searches(*pair) for pair in itertools.product(PRESETS, MODELS)}
STUDIES = [study for studies in SEARCHES.values() for study in studies]


def chosen(preset: str, model: str) -> dict[str, Any]:
    values: dict[str, Any] = {"variants": model}
    for search in SEARCHES[preset, model]:
        values |= best_of(search)[0]
    return values


COLUMNS = {
    "Rate": RATE,
    "Input selection": INPUT_RATE,
    "Module selection": MODULE_RATE,
    "Decay": DECAY,
}


def main() -> None:
    table = [["Tasks of", "Model", *COLUMNS, "Validation accuracy"]]
    for (preset, model), studies in SEARCHES.items():
        values = chosen(preset, model)
        cells = [f"{values[key]:g}" if key in values else "" for key in COLUMNS.values()]
        _, accuracy = best_of(studies[-1])
        table.append([preset, model, *cells, f"{accuracy:.3f}"])
    publish("modular", "search", table)


if __name__ == "__main__":
    main()
