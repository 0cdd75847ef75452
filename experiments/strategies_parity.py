"""Strategies against forgetting on Parity1, each with one setting tuned."""

from typing import Any

import adn_jax as adn
from experiments.harness import Study
from experiments.output import publish
from experiments.runs import final_accuracy_text

# Narrower and shorter than the preset, since penalties need the dense engine.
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


def search_and_study(variant: str, strategy: str) -> tuple[Study, Study]:
    """The best of four values of one setting, by final test accuracy on seed 100."""
    key, values = METHODS[variant, strategy]
    name = f"strategies_parity_{variant}_{strategy.replace(',', '_')}"
    base = PARITY | {"variants": variant, "train.strategy": strategy}
    grid = {"first_seed": 100, "seeds": 1, "sweep": {key: values}}
    search = Study(f"{name}_search", "parity1", base | grid, keep=("average_accuracy",))

    def chosen() -> dict[str, Any]:
        best = max(search.runs(), key=lambda run: run["average_accuracy"][-1] or 0)
        return base | best["overrides"]

    kept = ("average_accuracy", "forgetting", "live_parameters", "generalised")
    return search, Study(name, "parity1", chosen, keep=kept)


TUNED = {method: search_and_study(*method) for method in METHODS}
STUDIES = [study for pair in TUNED.values() for study in pair]


def parity_table() -> list[list[object]]:
    table: list[list[object]] = [["Method", "Chosen", "Final AA", "Forgetting", "Live parameters"]]
    for (variant, strategy), (key, _) in METHODS.items():
        _, study = TUNED[variant, strategy]
        runs = study.runs()
        setting = key.removeprefix("train.")
        model = "MLP" if variant == "mlp" else "ADN"
        table.append(
            [
                model if strategy == "none" else f"{model} + `{strategy}`",
                f"{setting} {study.config().train[setting]:g}",
                final_accuracy_text(runs),
                adn.report.plus_minus([run["forgetting"] for run in runs]),
                f"{runs[0]['live_parameters']:,}",
            ]
        )
    return table


def main() -> None:
    publish("strategies", "parity", parity_table())


if __name__ == "__main__":
    main()
