"""The modular study: a search on validation rows, then the comparison on other seeds and splits."""

import itertools
from statistics import fmean
from typing import Any

import adn_jax as adn
from adn_jax.report.probing import as_json
from adn_jax.store.conditions import grouped
from adn_jax.store.content import Entry
from experiments.harness import Study, prober, study

PRESETS = ("boolean_12", "boolean_13", "boolean_123")
MODELS = ("dense", "modular", "shared")
FRACTION = "task.train_fraction"
RATE, DECAY = "train.learning_rate", "train.weight_decay"
INPUT_RATE, MODULE_RATE = "train.selection_rate", "train.module_selection_rate"

_RATES = (0.001, 0.003, 0.01, 0.03, 0.1)
_SELECTION_RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_DECAYS = (1e-6, 1e-5, 1e-4, 1e-3)
GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "dense": {RATE: (3e-4, *_RATES, 0.3), DECAY: (1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03)},
    "modular": {RATE: _RATES, INPUT_RATE: _SELECTION_RATES, DECAY: _DECAYS},
    "shared": {RATE: _RATES, INPUT_RATE: _SELECTION_RATES, DECAY: (*_DECAYS, 3e-3, 0.01)},
}
MODULE_RATES = {MODULE_RATE: (0.001, *_SELECTION_RATES, 3.0, 10.0, 30.0)}
_TUNING = {"first_seed": 100, "seeds": 8, FRACTION: 0.5}
_VALIDATION = ("validation_accuracy",)


def best_settings(search: Study) -> tuple[dict[str, float], float]:
    """The swept values with the best mean validation accuracy, and that accuracy."""
    points = grouped(search.runs(), lambda run: tuple(run["overrides"].items()))
    means = {
        key: fmean(run["validation_accuracy"] or 0 for run in own) for key, own in points.items()
    }
    best = max(means, key=lambda key: means[key])
    return dict(best), means[best]


def _searches(preset: str, model: str) -> list[Study]:
    """The grid; and for the shared net, its module selection's own rate at the grid's best."""
    name, base = f"{preset}_search_{model}", _TUNING | {"variants": model}
    grid = study(name, preset, base | {"sweep": GRIDS[model]}, keep=_VALIDATION)
    if model != "shared":
        return [grid]

    def at_the_best() -> dict[str, Any]:
        return base | best_settings(grid)[0] | {"seeds": 32, "sweep": MODULE_RATES}

    return [grid, study(f"{name}_modules", preset, at_the_best, keep=_VALIDATION)]


SEARCHES = {pair: _searches(*pair) for pair in itertools.product(PRESETS, MODELS)}


def chosen(preset: str, model: str) -> dict[str, Any]:
    found = [best_settings(search)[0] for search in SEARCHES[preset, model]]
    return {"variants": model} | {key: value for own in found for key, value in own.items()}


def _tuned(name: str, preset: str, changes: dict[str, Any], *fields: Any) -> dict[str, Study]:
    """A study for each model, at what its search on `preset` chose."""

    def of_model(model: str) -> Study:
        return study(f"{name}_{model}", preset, lambda: chosen(preset, model) | changes, *fields)

    return {model: of_model(model) for model in MODELS}


# Seeds and splits that no search, and no earlier study, has used.
FRACTIONS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_REPEATS = {
    "first_seed": 200,
    "seeds": 5,
    "sweep": {FRACTION: FRACTIONS, "task.split_seed": range(200, 205)},
}
_SCORES = ("split", "test_accuracy", "train_accuracy", "validation_accuracy")
_KEPT = (*_SCORES, "operations", "operations_picked_only", "learned")
COMPARISON = {preset: _tuned(preset, preset, _REPEATS, None, _KEPT) for preset in PRESETS}
ONE_TASK = _tuned("boolean_1", "boolean_12", _REPEATS | {"task.graphs": "1"}, None, _KEPT)

# At the presets' own settings, as `adn run` gives them. Each seed has its own split.
RESTARTS = (1, 4, 16, 64)
_RESTARTING = {"seeds": 8, "sweep": {"train.restarts": RESTARTS}}
RESTARTED = {
    fraction: study(
        f"boolean_123_restarts_{fraction}",
        "boolean_123",
        _RESTARTING | {FRACTION: fraction},
        keep=_SCORES,
    )
    for fraction in (0.5, 0.3)
}


def circuits(results: adn.Results, run: Entry) -> dict[str, Any]:
    return as_json(prober(results.path)(run))


CIRCUITS = study(
    "boolean_12_circuits",
    "boolean_12",
    {"variants": ("modular", "shared"), "train.restarts": 64, "record.weights": True},
    circuits,
    _SCORES,
)
