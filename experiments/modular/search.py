"""Searches for the settings with the best validation accuracy, at which the comparison runs.

    python -m experiments.modular.search
    adn run experiments/modular/search.py

Training takes about 27 core-minutes. `adn run` trains the three models' grids on tasks 1 and 2.
"""

import itertools
from collections.abc import Iterable
from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.runs import best_settings
from experiments.common.tables import Tables, print_tables

PRESETS = ("boolean_12", "boolean_13", "boolean_123")
MODELS = ("dense", "modular", "shared")
FRACTION = "task.train_fraction"
RATE, DECAY = "train.learning_rate", "train.weight_decay"
INPUT_RATE, MODULE_RATE = "train.selection_rate", "train.module_selection_rate"

RATES = (0.001, 0.003, 0.01, 0.03, 0.1)
SELECTION_RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
DECAYS = (1e-6, 1e-5, 1e-4, 1e-3)
GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "dense": {RATE: RATES, DECAY: (1e-4, 3e-4, 1e-3, 3e-3, 0.01)},
    "modular": {RATE: RATES, INPUT_RATE: SELECTION_RATES, DECAY: DECAYS},
    "shared": {RATE: RATES, INPUT_RATE: SELECTION_RATES, DECAY: (*DECAYS, 3e-3, 0.01)},
}
MODULE_RATES = {MODULE_RATE: (0.001, *SELECTION_RATES, 3.0, 10.0, 30.0)}
TUNING = {"first_seed": 300, "seeds": 12, FRACTION: 0.5}
VALIDATION = ("validation_accuracy",)


def get_config() -> ConfigDict:
    grids = [{"name": model, "variants": model, "sweep": grid} for model, grid in GRIDS.items()]
    return adn.preset("boolean_12", TUNING | {"sweep": grids})


def best_of(search: Arm) -> tuple[dict[str, float], float]:
    return best_settings(search.runs(), lambda run: run["validation_accuracy"] or 0)


def searches(preset: str, model: str) -> list[Arm]:
    """Returns the grid's arm. The shared net then also searches its rate of module selection."""
    name, base = f"modular/{preset}_search_{model}", TUNING | {"variants": model}
    grid = Arm(name, preset, base | {"sweep": GRIDS[model]}, keep=VALIDATION)
    if model != "shared":
        return [grid]

    def at_the_best() -> dict[str, Any]:
        return base | best_of(grid)[0] | {"seeds": 32, "sweep": MODULE_RATES}

    return [grid, Arm(f"{name}_modules", preset, at_the_best, keep=VALIDATION)]


SEARCHES = {pair: searches(*pair) for pair in itertools.product(PRESETS, MODELS)}
ARMS = [arm for arms in SEARCHES.values() for arm in arms]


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


def setting_cells(values: dict[str, Any], keys: Iterable[str]) -> list[str]:
    return [f"{values[key]:g}" if key in values else "" for key in keys]


def tables() -> Tables:
    table = [["Tasks of", "Model", *COLUMNS, "Validation accuracy"]]
    for (preset, model), arms in SEARCHES.items():
        cells = setting_cells(chosen(preset, model), COLUMNS.values())
        _, accuracy = best_of(arms[-1])
        table.append([preset, model, *cells, f"{accuracy:.3f}"])
    return {"search": table}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
