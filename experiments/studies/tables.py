"""Whole truth tables: how many single starts fit each exactly, and what the preset then gives."""

from statistics import fmean
from typing import Any

import adn_jax as adn
from adn_jax.store.conditions import grouped
from adn_jax.store.content import Entry
from experiments.harness import ROOT, prober, study

FILES = {
    "2-bit adder": "adder.csv",
    "majority of five": "majority.truth",
    "6-input multiplexer": "multiplexer.pla",
    "count of five bits": "count.truth",
}
GRID = {
    "train.selection_rate": (0.001, 0.003, 0.01, 0.03, 0.1),
    "train.weight_decay": (0.0, 1e-6, 1e-5, 1e-4),
}
_SEARCH = {"first_seed": 100, "seeds": 32, "train.restarts": 1, "sweep": GRID}
# The preset carries what the search chose, which is no part of the search.
_NO_PRESET_VALUES = {key: values[0] for key, values in GRID.items()}


def _table(file: str) -> dict[str, Any]:
    return {"task.files": str(ROOT / "experiments" / "tables" / file)}


def _circuit(results: adn.Results, run: Entry) -> dict[str, int]:
    probe = prober(results.path)
    circuits = probe(run)["circuits"]
    (agreement,) = probe.agreements(run, circuits)
    return agreement._asdict() | {"gates": len(circuits[0].logic.gates)}


SEARCH = {
    name: study(
        f"table_{file.partition('.')[0]}_search",
        "truth_table",
        _table(file) | _SEARCH | _NO_PRESET_VALUES,
        keep=("train_accuracy",),
    )
    for name, file in FILES.items()
}
FITTED = {
    name: study(
        f"table_{file.partition('.')[0]}",
        "truth_table",
        _table(file) | {"seeds": 5, "record.weights": True},
        _circuit,
        ("train_accuracy",),
    )
    for name, file in FILES.items()
}


def exact_shares(name: str) -> dict[tuple[float, ...], float]:
    """By the grid's values, the share of single starts that get every row right."""
    points = grouped(SEARCH[name].runs(), lambda run: tuple(run["overrides"][key] for key in GRID))
    return {key: fmean(run["train_accuracy"] == 1 for run in runs) for key, runs in points.items()}


def chosen() -> dict[str, float]:
    """The values under which 64 starts would fit the most tables."""
    shares = [exact_shares(name) for name in FILES]
    best = max(shares[0], key=lambda key: sum(1 - (1 - own[key]) ** 64 for own in shares))
    return dict(zip(GRID, best, strict=True))
