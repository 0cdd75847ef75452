"""Fig. 6: the epochs that a task needs after the tasks before it, and from a random start.

    python -m experiments.dendrites.fig6_task_correlation
    adn run experiments/dendrites/fig6_task_correlation.py

Training the random starts takes about 33 core-minutes. The tasks in sequence are the saved results
of Fig. 2. `adn run` trains the random starts on Parity1.

Published: later tasks need more epochs than the first on Parity1, and clearly fewer on Parity2.
On Modular Addition they need clearly fewer than from a random start.
"""

from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.drawing import mean_line
from experiments.common.files import FIGURES
from experiments.common.runs import Runs, by_variant
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check, Claim, check_tables
from experiments.dendrites.fig2_average_accuracy import ADDITION, PARITY_ADNS

VARIANTS = {"parity1": "u_u", "parity2": "u_u", "addition": "c_c"}
IN_SEQUENCE = PARITY_ADNS | {"addition": ADDITION["c_c"]}
LATER_TASKS = (1, 2, 3)
RANDOM_STARTS = {
    name: Arm(
        f"dendrites/fig6_{name}",
        f"paper_{name}",
        {
            "variants": variant,
            "seeds": 3 if name == "addition" else 5,
            "model.segments": 4,
            "sweep": {"task.order": LATER_TASKS},
        },
        keep=("epochs", "generalised"),
    )
    for name, variant in VARIANTS.items()
}
ARMS = list(RANDOM_STARTS.values())


def get_config() -> ConfigDict:
    return RANDOM_STARTS["parity1"].config()


def epochs_of(runs: Runs, variant: str) -> np.ndarray:
    """Returns the epochs that each task took, as `[seed, task]`."""
    return np.array([run["epochs"] for run in by_variant(runs)[variant]])


def epochs_in_sequence(sequence: str) -> np.ndarray:
    return epochs_of(IN_SEQUENCE[sequence].runs(), VARIANTS[sequence])


def epochs_from_random_starts(sequence: str) -> np.ndarray:
    """Returns the epochs as `[seed, task]`. A sequence's first task already starts at random."""
    epochs = epochs_in_sequence(sequence)
    for run in RANDOM_STARTS[sequence].runs():
        (task,) = run["overrides"]["task.order"]
        (epochs[run["seed"], task],) = run["epochs"]
    return epochs


def parity_checks(parity1: Runs, parity2: Runs) -> Iterator[Check]:
    epochs = epochs_of(parity1, "u_u")
    first, later = epochs[:, 0].mean(), epochs[:, 1:].mean()
    rule = "Parity1, U_U: later tasks take more epochs than the first"
    yield Check(rule, f"{later:.1f} against {first:.1f}", later > first)

    epochs = epochs_of(parity2, "u_u")
    first, later = epochs[:, 0].mean(), epochs[:, 1:].mean()
    rule = "Parity2, U_U: they take under 0.75 of the first's"
    yield Check(rule, f"{later:.1f} against {first:.1f}", later < 0.75 * first)


def a13() -> Iterator[Check]:
    yield from parity_checks(*(arm.runs() for arm in PARITY_ADNS.values()))
    later = epochs_in_sequence("addition")[:, 1:].mean()
    alone = epochs_from_random_starts("addition")[:, 1:].mean()
    rule = "Modular Addition, C_C: they take under 0.75 of a random start's"
    yield Check(rule, f"{later:.0f} against {alone:.0f}", later < 0.75 * alone)


CLAIMS = (Claim("A13", "Earlier tasks speed up related tasks, and slow unrelated ones.", a13),)


def tables() -> Tables:
    return check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    lines = {"in sequence": epochs_in_sequence, "from a random start": epochs_from_random_starts}
    figure, (axes,) = adn.report.panels(1, len(VARIANTS), size=(3.8, 3.1))
    for ax, (sequence, variant) in zip(axes, VARIANTS.items(), strict=True):
        for label, style in adn.report.styles(lines).items():
            mean_line(ax, range(4), lines[label](sequence), label, **style)
        ax.set(xlabel="task", xticks=range(4), title=f"{sequence.title()}, {variant}")
        ax.set_ylim(bottom=0)
    axes[0].set_ylabel("epochs to generalise (mean ± s.d.)")
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "fig6_task_correlation")
    print_tables(tables())


if __name__ == "__main__":
    main()
