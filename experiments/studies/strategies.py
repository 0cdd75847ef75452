"""Every strategy, each tuned over four values of one setting on a seed of its own."""

import os
from typing import Any

from experiments.harness import Study, study

FASHION = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
# Narrower and shorter than the presets, since penalties need the dense engine.
BENCHMARKS: dict[str, tuple[str, dict[str, Any]]] = {
    "parity": ("parity1", {"model.hidden": "512,512", "model.kappa": 0.04, "train.max_epochs": 20}),
    "fashion": (
        "permuted_mnist",
        {
            "task.files": FASHION,
            "model.hidden": "256,256",
            "train.learning_rate": 1e-3,
            "train.max_epochs": 2,
        },
    ),
}
_RATES = "train.learning_rate", (4e-5, 2e-4, 1e-3, 5e-3)
_SI = "train.si_strength", (0.1, 1.0, 10.0, 100.0)
METHODS = {
    ("mlp", "none"): _RATES,
    ("mlp", "ewc"): ("train.ewc_strength", (10.0, 100.0, 1e3, 1e4)),
    ("mlp", "si"): _SI,
    ("mlp", "xdg"): ("train.xdg_fraction", (0.6, 0.8, 0.9, 0.95)),
    ("mlp", "si,xdg"): _SI,
    ("mlp", "replay"): _RATES,
    ("mlp", "joint"): _RATES,
    ("u_u", "none"): _RATES,
    ("u_u", "si"): _SI,
    ("u_u", "protect"): _RATES,
}


def tuned(benchmark: str, variant: str, strategy: str) -> Study:
    (preset, sizes), (key, values) = BENCHMARKS[benchmark], METHODS[variant, strategy]
    name = f"strategies_{benchmark}_{variant}_{strategy.replace(',', '_')}"
    base = sizes | {"variants": variant, "train.strategy": strategy}
    grid = {"first_seed": 100, "seeds": 1, "sweep": {key: values}}
    search = study(f"{name}_search", preset, base | grid, keep=("average_accuracy",))

    def chosen() -> dict[str, Any]:
        best = max(search.runs(), key=lambda run: run["average_accuracy"][-1] or 0)
        return base | best["overrides"]

    kept = ("average_accuracy", "forgetting", "live_parameters", "generalised", "task_inference")
    return study(name, preset, chosen, keep=kept)


TUNED = {(name, *method): tuned(name, *method) for name in BENCHMARKS for method in METHODS}
# At Iyer et al.'s size and settings. No system package has these files, so name their folder.
MNIST = study(
    "permuted_mnist",
    "permuted_mnist",
    {"variants": "u_u", "seeds": 1, "task.files": os.environ.get("MNIST", "mnist")},
)
