"""Strategies on Parity1, and the ADN with and without `protect` on ten permuted MNIST tasks."""

from adn_jax.report.tables import plus_minus
from experiments.drawing import final_text
from experiments.harness import publish
from experiments.studies.strategies import METHODS, MNIST, PROTECT_MNIST, TUNED, TUNED_PROTECT_MNIST

# Iyer et al.'s final accuracy on ten permuted MNIST tasks, and their epochs a task.
PUBLISHED = {"ADN": (94.6, 3), "ADN + SI": (97.2, 20), "SI + gating": (97.95, 20)}


def parity_table() -> list[list[object]]:
    table: list[list[object]] = [["Method", "Chosen", "Final AA", "Forgetting", "Live parameters"]]
    for (variant, strategy), (key, _) in METHODS.items():
        study = TUNED[variant, strategy]
        runs = study.runs()
        model = "MLP" if variant == "mlp" else "ADN"
        table.append(
            [
                model if strategy == "none" else f"{model} + `{strategy}`",
                f"{key.removeprefix('train.')} {study.setting(key):g}",
                final_text(runs),
                plus_minus([run["forgetting"] for run in runs]),
                f"{runs[0]['live_parameters']:,}",
            ]
        )
    return table


def mnist_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Method", "From", "Epochs a task", "Final AA, %", "Forgetting, %"]
    ]
    ours = {
        "ADN": MNIST,
        "ADN + `protect`": PROTECT_MNIST,
        "ADN + `protect`, tuned": TUNED_PROTECT_MNIST,
    }
    for label, study in ours.items():
        for run in study.runs():
            final = 100 * run["average_accuracy"][-1]
            forgetting = 100 * run["forgetting"]
            source = f"our seed {run['seed']}"
            table.append([label, source, max(run["epochs"]), f"{final:.2f}", f"{forgetting:.2f}"])
    for label, (final, epochs) in PUBLISHED.items():
        table.append([label, "Iyer et al.", epochs, final, ""])
    return table


def main() -> None:
    publish("strategies", "parity", parity_table())
    publish("strategies", "mnist", mnist_table())
    wrong = sum(run["wrong_contexts"] for run in TUNED_PROTECT_MNIST.runs())
    print(f"Test rows that lie nearest to another task's mean: {wrong}")


if __name__ == "__main__":
    main()
