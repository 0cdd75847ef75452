"""How often a single start finds an exact net, with and without annealed picks.

    python -m experiments.modular.annealing
    adn run experiments/modular/annealing.py

Training takes about 6 core-minutes. `adn run` trains both nets with annealing, on the fresh seeds.

The nets learn three tasks from half their rows, on seeds 400 to 463. An exact net is right on every
row. Settings come from the validation rows of seeds 100 to 115.
"""

from statistics import fmean
from typing import Any, NamedTuple

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.tables import Tables, print_tables
from experiments.modular import search
from experiments.modular.comparison import SCORES
from experiments.modular.restarts import is_exact

PRESET = "boolean_123"
HALF = {search.FRACTION: 0.5}
CYCLE = {"model.annealing_steps": 600}  # With half the rows of three tasks, these are 100 epochs.
ANNEALED = HALF | CYCLE
GRID = {search.RATE: (0.003, 0.01), search.INPUT_RATE: (0.1, 0.3), search.DECAY: (3e-5, 1e-4)}
FRESH = {"first_seed": 400, "seeds": 64}


class Arms(NamedTuple):
    """The arms of one model."""

    search: Arm
    annealed: Arm
    hard: Arm


def arms_of(model: str) -> Arms:
    name, base = f"modular/annealing_{model}", ANNEALED | {"variants": model}
    tuning = {"first_seed": 100, "seeds": 16, "sweep": GRID}
    grid = Arm(f"{name}_search", PRESET, base | tuning, keep=search.VALIDATION)
    return Arms(
        grid,
        Arm(name, PRESET, lambda: base | search.best_of(grid)[0] | FRESH, keep=SCORES),
        Arm(
            f"{name}_hard", PRESET, lambda: search.chosen(PRESET, model) | HALF | FRESH, keep=SCORES
        ),
    )


MODELS = {model: arms_of(model) for model in ("modular", "shared")}
ARMS = [arm for arms in MODELS.values() for arm in arms]


def get_config() -> ConfigDict:
    models: list[dict[str, Any]] = [
        {"name": model, "variants": model} | search.best_of(arms.search)[0]
        for model, arms in MODELS.items()
    ]
    return adn.preset(PRESET, ANNEALED | FRESH | {"sweep": models})


def tables() -> Tables:
    header = ["Model", "Exact with hard picks", "With annealing"]
    table = [[*header, "Its rate, selection rate and decay"]]
    for model, arms in MODELS.items():
        hard, annealed = (list(map(is_exact, arm.runs())) for arm in (arms.hard, arms.annealed))
        shares = [f"{sum(own)} of {len(own)} ({fmean(own):.1%})" for own in (hard, annealed)]
        best, _ = search.best_of(arms.search)
        settings = ", ".join(f"{best[key]:g}" for key in GRID)
        table.append([model, *shares, settings])
    return {"annealing": table}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
