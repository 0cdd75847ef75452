"""Fig. B.8: four parities among 80 bits, at κ = 2.5%.

    python -m experiments.dendrites.figB8_eighty_bits
    adn run experiments/dendrites/figB8_eighty_bits.py

Training takes about 59 core-minutes. `adn run` trains all of it.

Published: U_U ends at 0.81 ± 0.02 on Parity1 and 0.80 ± 0.008 on Parity2.
"""

import functools
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.drawing import u_u_against_published
from experiments.common.files import FIGURES
from experiments.common.runs import (
    Run,
    Runs,
    by_variant,
    final_accuracy,
    final_accuracy_text,
    tasks_missed,
)
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check, Claim, check_tables, near
from experiments.dendrites.fig2_average_accuracy import ADNS, MODELS

PUBLISHED = {"parity1": (0.81, 0.02), "parity2": (0.80, 0.008)}

# A net can fit the training rows before it generalises. Its hinge loss is then zero, and no further
# epoch changes it. So a task goes on until one or the other; the cap is only a safeguard.
EIGHTY_BITS = {
    "task.num_bits": 80,
    "train.stop_at_zero_loss": True,
    "train.max_epochs": 2000,
}
ADN_CHANGES = {"model.kappa": 0.025}
MLP_CHANGES = {"train.engine": "sparse"}  # Over so many epochs, it is faster for the MLP too.


def get_config() -> ConfigDict:
    sequences = {"task.supports": ("disjoint", "sliding")}
    models = [
        {"name": "MLP", "variants": "mlp", "sweep": sequences} | MLP_CHANGES,
        {"name": "ADN", "variants": ADNS, "sweep": sequences} | ADN_CHANGES,
    ]
    return adn.preset("paper_parity1", EIGHTY_BITS | {"sweep": models})


@functools.cache
def arm_of(sequence: str, variant: str) -> Arm:
    own = MLP_CHANGES if variant == "mlp" else ADN_CHANGES
    changes = EIGHTY_BITS | own | {"variants": variant}
    return Arm(f"dendrites/figB8_{sequence}_{variant}", f"paper_{sequence}", changes)


ARMS = [arm_of(sequence, variant) for sequence in PUBLISHED for variant in MODELS]


def runs_of(sequence: str) -> list[Run]:
    return [run for variant in MODELS for run in arm_of(sequence, variant).runs()]


def ends_as_published(sequence: str, runs: Runs) -> Check:
    return near(f"{sequence.title()}: U_U ends", final_accuracy(runs), *PUBLISHED[sequence])


def a5() -> Iterator[Check]:
    for sequence in PUBLISHED:
        yield ends_as_published(sequence, arm_of(sequence, "u_u").runs())


CLAIMS = (Claim("A5", "With 80 input bits instead of 40, U_U keeps about 0.80.", a5),)


def epochs_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Sequence", "Model", "Final AA", "Epochs a task: median", "Most", "Tasks short of 0.99"]
    ]
    for sequence in PUBLISHED:
        for variant, runs in by_variant(runs_of(sequence)).items():
            epochs = np.array([run["epochs"] for run in runs])
            missed = f"{tasks_missed(runs)} of {epochs.size}"
            numbers = [final_accuracy_text(runs), f"{np.median(epochs):g}", epochs.max(), missed]
            table.append([sequence.title(), variant.upper(), *numbers])
    return table


def tables() -> Tables:
    return {"eighty bits": epochs_table()} | check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    runs = {name: runs_of(name) for name in PUBLISHED}
    figure = u_u_against_published(runs, PUBLISHED)
    adn.report.save_figure(figure, FIGURES / "figB8_eighty_bits")
    print_tables(tables())


if __name__ == "__main__":
    main()
