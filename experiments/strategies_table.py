"""Every strategy on Parity1 and on permuted Fashion-MNIST, and the ADN on permuted MNIST."""

import numpy as np

from adn_jax.report.tables import plus_minus
from experiments.drawing import final_text
from experiments.harness import publish
from experiments.studies.strategies import BENCHMARKS, METHODS, MNIST, TUNED

HEADER = ["Method", "Chosen", "Final AA", "Forgetting", "Core-s a run", "Live parameters"]
for benchmark in BENCHMARKS:
    table = [HEADER]
    for (variant, strategy), (key, _) in METHODS.items():
        study = TUNED[benchmark, variant, strategy]
        runs, model = study.runs(), "MLP" if variant == "mlp" else "ADN"
        table.append(
            [
                model if strategy == "none" else f"{model} + `{strategy}`",
                f"{key.removeprefix('train.')} {study.setting(key):g}",
                final_text(runs),
                plus_minus([run["forgetting"] for run in runs]),
                round((study.saved() or {})["core_seconds"] / len(runs)),
                f"{runs[0]['live_parameters']:,}",
            ]
        )
    publish("strategies", benchmark, table)

runs = MNIST.runs()
inferred = np.mean([run["task_inference"][-1] for run in runs])
row = [f"ADN, {len(runs)} seed(s)", final_text(runs), "0.946", f"{inferred:.4f}"]
publish(
    "strategies", "mnist", [["Permuted MNIST", "Final AA", "Iyer et al.", "Right context"], row]
)
