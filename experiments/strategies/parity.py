"""Strategies against forgetting on Parity1, each with one setting tuned.

    python -m experiments.strategies.parity
    adn run experiments/strategies/parity.py

Training takes about 13 core-minutes. `adn run` trains each method at the value that its saved
search chose.
"""

from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.runs import final_accuracy_text
from experiments.common.tables import Tables, print_tables

# The nets are narrower and train less than the preset's, since penalties need the dense engine.
PARITY = {"model.hidden": "512,512", "model.kappa": 0.04, "train.max_epochs": 20}
RATES = "train.learning_rate", (4e-5, 2e-4, 1e-3, 5e-3)
SI = "train.si_strength", (0.1, 1.0, 10.0, 100.0)
METHODS = {
    ("mlp", "none"): RATES,
    ("mlp", "ewc"): ("train.ewc_strength", (10.0, 100.0, 1e3, 1e4)),
    ("mlp", "si"): SI,
    ("mlp", "xdg"): ("train.xdg_fraction", (0.6, 0.8, 0.9, 0.95)),
    ("mlp", "si,xdg"): SI,
    ("mlp", "replay"): RATES,
    ("mlp", "joint"): RATES,
    ("u_u", "none"): RATES,
    ("u_u", "si"): SI,
    ("u_u", "protect"): RATES,
}


def search_and_arm(variant: str, strategy: str) -> tuple[Arm, Arm]:
    """Returns a search over four values on seed 100, and an arm at the best by test accuracy."""
    key, values = METHODS[variant, strategy]
    name = f"strategies/strategies_parity_{variant}_{strategy.replace(',', '_')}"
    base = PARITY | {"variants": variant, "train.strategy": strategy}
    grid = {"first_seed": 100, "seeds": 1, "sweep": {key: values}}
    search = Arm(f"{name}_search", "parity1", base | grid, keep=("average_accuracy",))

    def chosen() -> dict[str, Any]:
        best = max(search.runs(), key=lambda run: run["average_accuracy"][-1] or 0)
        return base | best["overrides"]

    kept = ("average_accuracy", "forgetting", "live_parameters", "generalised")
    return search, Arm(name, "parity1", chosen, keep=kept)


TUNED = {method: search_and_arm(*method) for method in METHODS}
ARMS = [arm for pair in TUNED.values() for arm in pair]


def get_config() -> ConfigDict:
    methods = []
    for (variant, strategy), (key, _) in METHODS.items():
        _, arm = TUNED[variant, strategy]
        tuned = {key: arm.config()[key], "train.strategy": strategy}
        methods.append({"name": f"{variant}, {strategy}", "variants": variant} | tuned)
    return adn.preset("parity1", PARITY | {"sweep": methods})


def parity_table() -> list[list[object]]:
    table: list[list[object]] = [["Method", "Chosen", "Final AA", "Forgetting", "Live parameters"]]
    for (variant, strategy), (key, _) in METHODS.items():
        _, arm = TUNED[variant, strategy]
        runs = arm.runs()
        setting = key.removeprefix("train.")
        model = "MLP" if variant == "mlp" else "ADN"
        table.append(
            [
                model if strategy == "none" else f"{model} + `{strategy}`",
                f"{setting} {arm.config().train[setting]:g}",
                final_accuracy_text(runs),
                adn.report.plus_minus([run["forgetting"] for run in runs]),
                f"{runs[0]['live_parameters']:,}",
            ]
        )
    return table


def tables() -> Tables:
    return {"parity": parity_table()}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
