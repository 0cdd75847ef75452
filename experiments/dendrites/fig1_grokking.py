"""Fig. 1: on a single task, generalisation comes long after the fit ("grokking").

    python -m experiments.dendrites.fig1_grokking
    adn run experiments/dendrites/fig1_grokking.py

Training takes about 106 core-minutes. `adn run` trains the Parity1 half.

Published: the ADN and the MLP both grok parity at weight decays of 0.01 and 0.001, and Modular
Addition at a decay of 1. Neither groks Modular Addition at 0.005.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.drawing import FLOOR
from experiments.common.files import FIGURES
from experiments.common.runs import Run, Runs, by_variant
from experiments.common.tables import Table, Tables, print_tables
from experiments.common.verdicts import Check, Claim, check_tables

# This says whether the paper's nets grok, by task and weight decay.
PUBLISHED = {
    ("parity1", 0.01): True,
    ("parity1", 0.001): True,
    ("addition", 1.0): True,
    ("addition", 0.005): False,
}
VARIANTS = ("mlp", "u_u")
ONE_TASK = {"task.num_tasks": 1, "model.segments": 4}
SETTINGS = {
    # Merrill et al. (2023), whom the paper cites, use 1,000 training rows and plain SGD.
    "parity1": {
        "task.num_samples": 2000,
        "task.train_fraction": 0.5,
        "train.optimizer": "sgd",
        "train.learning_rate": 0.1,
        "train.max_epochs": 300,
    },
    "addition": {"train.max_epochs": 1500},
}
CURVE_POINTS = 80
DELAY_COLUMNS = ("Fits at epoch", "Generalises at", "Last validation accuracy")


def get_config() -> ConfigDict:
    decays = [decay for task, decay in PUBLISHED if task == "parity1"]
    runs = {"variants": VARIANTS, "sweep": {"train.weight_decay": decays}}
    return adn.preset("paper_parity1", ONE_TASK | SETTINGS["parity1"] | runs)


def curves(results: adn.Results, run: Run) -> dict[str, Any]:
    """Samples the learning curves at epochs that are spaced evenly on a log scale."""
    epochs = np.unique(np.geomspace(1, run["epochs"][0], CURVE_POINTS).round().astype(int))
    arrays = results.arrays(run)
    return {
        "curve_epochs": epochs,
        "train_curve": arrays["curves/train_accuracy"][0, epochs - 1],
        "validation_curve": arrays["curves/validation_accuracy"][0, epochs - 1],
    }


@functools.cache
def arm_of(task: str, decay: float, variant: str) -> Arm:
    changes = ONE_TASK | SETTINGS[task] | {"train.weight_decay": decay, "variants": variant}
    return Arm(
        f"dendrites/fig1_{task}_{decay:g}_{variant}", f"paper_{task}", changes, curves, ("epochs",)
    )


ARMS = [arm_of(task, decay, variant) for task, decay in PUBLISHED for variant in VARIANTS]


def runs_of(task: str, decay: float) -> dict[str, list[Run]]:
    arms = [arm_of(task, decay, variant) for variant in VARIANTS]
    return by_variant([run for arm in arms for run in arm.runs()])


def epoch_of_success(run: Run, split: str) -> int | None:
    """Returns the first saved epoch with an accuracy of at least 0.95."""
    reached = np.array(run[f"{split}_curve"], float) >= 0.95
    return int(run["curve_epochs"][reached.argmax()]) if reached.any() else None


def groks(run: Run) -> bool:
    fits, generalises = epoch_of_success(run, "train"), epoch_of_success(run, "validation")
    return fits is not None and generalises is not None and generalises >= 1.5 * fits


def most_seeds_grok(runs: Runs) -> Check:
    grokked = sum(map(groks, runs))
    return Check("most seeds grok", f"{grokked} of {len(runs)}", grokked > len(runs) / 2)


def a6() -> Iterator[Check]:
    for (task, decay), should_grok in PUBLISHED.items():
        variants = runs_of(task, decay)
        checks = {variant: most_seeds_grok(runs) for variant, runs in variants.items()}
        ours = ", ".join(f"{variant.upper()} {check.ours}" for variant, check in checks.items())
        case = f"{task.title()}, decay {decay:g}"
        if should_grok:
            holds = all(check.holds for check in checks.values())
            yield Check(f"{case}: most seeds of both models grok", ours, holds)
        else:
            holds = not any(groks(run) for runs in variants.values() for run in runs)
            yield Check(f"{case}: no seed groks", ours, holds)


CLAIMS = (Claim("A6", "With enough weight decay, both nets generalise long after they fit.", a6),)


def delay_cells(runs: Runs) -> list[str]:
    """Fills `DELAY_COLUMNS`, with one value per seed in each."""
    epochs = [
        ", ".join(str(epoch_of_success(run, split) or "–") for run in runs)
        for split in ("train", "validation")
    ]
    return [*epochs, ", ".join(f"{run['validation_curve'][-1]:.2f}" for run in runs)]


def delays_table() -> Table:
    table = [["Task", "Decay", "Model", *DELAY_COLUMNS]]
    for task, decay in PUBLISHED:
        for variant, runs in runs_of(task, decay).items():
            table.append([task.title(), f"{decay:g}", variant.upper(), *delay_cells(runs)])
    return table


def draw_curves(ax: Axes, variants: dict[str, list[Run]]) -> None:
    for variant, style in adn.report.styles(variants).items():
        for run in variants[variant]:
            for split, line in (("train", ":"), ("validation", "-")):
                look = {"color": style["color"], "linewidth": 1.1, "label": f"{variant}, {split}"}
                ax.plot(run["curve_epochs"], run[f"{split}_curve"], line, **look)
    ax.set(xscale="log", xlabel="epoch", ylabel="accuracy (a line per seed)")


def tables() -> Tables:
    return {"grokking": delays_table()} | check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    figure, axes = adn.report.panels(2, 2, size=(4.2, 2.9), sharey="row")
    for ax, (task, decay) in zip(axes.flat, PUBLISHED, strict=True):
        draw_curves(ax, runs_of(task, decay))
        ax.axhline(0.5 if task == "parity1" else 1 / 113, label="guessing", **FLOOR)
        ax.set_title(f"{task.title()}, first task, decay {decay:g}")
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "fig1_grokking")
    print_tables(tables())


if __name__ == "__main__":
    main()
