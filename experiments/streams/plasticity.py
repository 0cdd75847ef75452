"""Whether a net goes on learning, over 200 permuted MNIST tasks of 5,000 rows each.

    MNIST=FOLDER python -m experiments.streams.plasticity
    MNIST=FOLDER adn run experiments/streams/plasticity.py

Training takes about 56 core-minutes. `adn run` trains the MLP.

The tasks and the 300-150 net are those of Elsayed and Mahmood (2024), but the batches have 16 rows
and not one. Each method gets the rate with the best online accuracy on seed 100.
"""

import re
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.files import FIGURES, ROOT
from experiments.common.runs import Run, best_settings, percent
from experiments.common.tables import Tables, print_tables
from experiments.streams.data import MNIST

PRESET = "stream_permuted"
STREAM = MNIST | {
    "task.num_tasks": 200,
    "task.visit_rows": 5000,
    "model.hidden": (300, 150),
    "train.batch_size": 16,
    "train.weight_decay": 0.0,
    "train.strategy": "none",
}
RATES = {"train.learning_rate": (1e-4, 3e-4, 1e-3, 3e-3)}
READINGS = {
    "dead_units_1": "share of dead units, layer 1",
    "effective_rank_1": "effective rank, layer 1",
    "weight_size_0": "mean weight size, layer 0",
}
ENDS = 20  # The table compares the first and the last so many tasks.


def continual_backprop() -> adn.Strategy:
    """Runs the manual's own code, so that the figures are those that its readers get."""
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names: dict[str, Any] = {}
    exec(blocks[0] + next(own for own in blocks if "def continual_backprop" in own), names)
    return names["continual_backprop"]()


METHODS = {
    "MLP": ("mlp", {"variants": "mlp"}),
    "MLP with continual backprop": (
        "backprop",
        {"variants": "mlp", "train.strategy": continual_backprop()},
    ),
    "ADN": ("adn", {"model.kappa": 0.1}),
}


def readings(results: adn.Results, run: Run) -> dict[str, Any]:
    arrays = results.arrays(run)
    return {name: arrays[f"epoch/{name}"][1:] for name in READINGS}


def arms_of(name: str, changes: dict[str, Any]) -> tuple[Arm, Arm]:
    stem, changes = f"streams/plasticity_{name}", STREAM | changes
    grid = changes | {"first_seed": 100, "seeds": 1, "sweep": RATES}
    search = Arm(f"{stem}_search", PRESET, grid, keep=("online_accuracy",))

    def tuned() -> dict[str, Any]:
        best, _ = best_settings(search.runs(), lambda run: run["online_accuracy"])
        return changes | best | {"record.probes": "plasticity"}

    return search, Arm(stem, PRESET, tuned, readings, ("online_accuracy", "online_by_task"))


PAIRS = {label: arms_of(*method) for label, method in METHODS.items()}
ARMS = [arm for pair in PAIRS.values() for arm in pair]


def get_config() -> ConfigDict:
    return PAIRS["MLP"][1].config()


def tables() -> Tables:
    ends = [f"First {ENDS} tasks, %", f"Last {ENDS}, %"]
    table: list[list[object]] = [["Method", "Rate", *ends, "Dead units", "Effective rank"]]
    for label, (_, arm) in PAIRS.items():
        runs, row = arm.runs(), [label, f"{arm.config().train.learning_rate:g}"]
        for part in (slice(ENDS), slice(-ENDS, None)):
            row.append(percent([{"final": np.mean(own["online_by_task"][part])} for own in runs]))
        for name, form in (("dead_units_1", ".0%"), ("effective_rank_1", ".0f")):
            curve = np.mean([run[name] for run in runs], axis=0)
            row.append(f"{curve[:ENDS].mean():{form}} to {curve[-ENDS:].mean():{form}}")
        table.append([*row])
    return {"plasticity": table}


def main() -> None:
    train_missing(ARMS)
    figure, axes = adn.report.panels(2, 2, size=(3.6, 2.7), sharex=True)
    curves = {"online_by_task": "online accuracy"} | READINGS
    for ax, (name, title) in zip(axes.flat, curves.items(), strict=True):
        for label, style in adn.report.styles(PAIRS).items():
            mean = np.mean([run[name] for run in PAIRS[label][1].runs()], axis=0)
            ax.plot(mean, label=label, **style | {"markevery": 40, "markersize": 4, "linewidth": 1})
        ax.set_ylabel(title)
    for ax in axes[-1]:
        ax.set_xlabel("task")
    figure.suptitle("200 permuted MNIST tasks in one pass (mean of 3 seeds)", size=10)
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "plasticity")
    print_tables(tables())


if __name__ == "__main__":
    main()
