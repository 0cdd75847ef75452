"""Section B.1: U_U on Parity1 against weight decay and κ, and without some of its parts.

    python -m experiments.dendrites.ablations
    adn run experiments/dendrites/ablations.py

Training takes about 13 core-minutes. `adn run` trains the sweep of κ.

Published: a weight decay of 1 takes the average accuracy from 0.95 to about 0.5, and a larger κ
lowers it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.drawing import FLOOR, LAST_TASK_ONLY, mean_line, parity_floor
from experiments.common.files import FIGURES
from experiments.common.runs import by_swept, final_accuracy, final_accuracy_text
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check, Claim, check_tables

DECAY, KAPPA, CORRELATION = "train.weight_decay", "model.kappa", "task.correlation"
KEPT = ("average_accuracy", "epochs", "generalised")


def changed(name: str, changes: dict[str, Any]) -> Arm:
    return Arm(
        f"dendrites/ablation_{name}", "paper_parity1", {"variants": "u_u"} | changes, keep=KEPT
    )


SWEEPS = {
    DECAY: changed("decay", {"sweep": {DECAY: (1e-6, 1e-2, 0.1, 1.0)}}),
    KAPPA: changed("kappa", {"sweep": {KAPPA: (0.005, 0.01, 0.025, 0.05, 0.1)}}),
    CORRELATION: changed(
        "correlation", {"variants": "c_c", "sweep": {CORRELATION: (0, 0.25, 0.5, 0.75, 0.9)}}
    ),
}
AXES = {
    DECAY: {"title": "Weight decay", "xlabel": "weight decay of AdamW", "xscale": "log"},
    KAPPA: {"title": "Winners", "xlabel": "share κ of a layer that fires", "xscale": "log"},
    CORRELATION: {"title": "Correlation", "xlabel": "cosine between two tasks' vectors"},
}
WITHOUT_PARTS = {
    "κWTA without dendrites": changed("no_dendrites", {"model.segments": 0}),
    "dendrites with ReLU for κWTA": changed("relu", {"model.activation": "relu"}),
    "dendrites that never train": changed("frozen_dendrites", {"model.frozen_dendrites": True}),
}
ARMS = [*SWEEPS.values(), *WITHOUT_PARTS.values()]


def get_config() -> ConfigDict:
    return SWEEPS[KAPPA].config()


def a7() -> Iterator[Check]:
    runs = by_swept(SWEEPS[DECAY].runs(), DECAY)[1.0]
    holds = final_accuracy(runs).mean() <= 0.6
    yield Check("at a decay of 1, U_U ends at 0.6 or less", final_accuracy_text(runs), holds)


def a8() -> Iterator[Check]:
    points = by_swept(SWEEPS[KAPPA].runs(), KAPPA)
    few, many = (final_accuracy(points[kappa]).mean() for kappa in (0.01, 0.1))
    rule = "U_U ends over 0.03 lower at κ = 10% than at 1%"
    yield Check(rule, f"{many:.3f} against {few:.3f}", many < few - 0.03)


CLAIMS = (
    Claim("A7", "Strong weight decay takes U_U's memory of parities down to chance.", a7),
    Claim("A8", "With more winners per layer, U_U forgets more.", a8),
)


def parts_table() -> list[list[str]]:
    whole = by_swept(SWEEPS[KAPPA].runs(), KAPPA)[0.01]
    rows = {"the whole ADN": whole} | {label: arm.runs() for label, arm in WITHOUT_PARTS.items()}
    table = [["U_U on Parity1", "Final AA", "Change", "Epochs a task"]]
    for label, runs in rows.items():
        change = final_accuracy(runs).mean() - final_accuracy(whole).mean()
        epochs = np.mean([run["epochs"] for run in runs])
        table.append([label, final_accuracy_text(runs), f"{change:+.3f}", f"{epochs:.1f}"])
    return table


def tables() -> Tables:
    return {"ablations": parts_table()} | check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    figure, (axes,) = adn.report.panels(1, len(SWEEPS), size=(4, 3.1), sharey=True)
    for ax, (key, arm) in zip(axes, SWEEPS.items(), strict=True):
        points = by_swept(arm.runs(), key)
        accuracy = np.transpose([final_accuracy(runs) for runs in points.values()])
        mean_line(
            ax, list(points), accuracy, "the ADN on Parity1", **adn.report.styles(["u_u"])["u_u"]
        )
        ax.axhline(parity_floor(4)[-1], label=LAST_TASK_ONLY, **FLOOR)
        ax.set(**AXES[key])
    axes[0].set_ylabel("final average accuracy (mean ± s.d.)")
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "ablations")
    print_tables(tables())


if __name__ == "__main__":
    main()
