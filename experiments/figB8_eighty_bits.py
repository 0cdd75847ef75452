"""Fig. B.8: four parities among 80 bits, at κ = 2.5%.

Published: U_U ends at 0.81 ± 0.02 on Parity1 and 0.80 ± 0.008 on Parity2.
"""

from collections.abc import Iterator

import numpy as np

import adn_jax as adn
from experiments.drawing import accuracy_panels
from experiments.fig2_average_accuracy import MODELS
from experiments.harness import Study
from experiments.output import publish, save
from experiments.runs import Run, by_variant, final_accuracy, final_accuracy_text, tasks_missed
from experiments.verdicts import Check, Claim, near, publish_checks

PUBLISHED = {"parity1": (0.81, 0.02), "parity2": (0.80, 0.008)}

# A net can fit the training rows before it generalises. Its hinge loss is then zero, and no further
# epoch changes it. So a task goes on until one or the other; the cap is only a safeguard.
EIGHTY_BITS = {
    "task.num_bits": 80,
    "train.stop_at_zero_loss": True,
    "train.max_epochs": 2000,
}


def study_of(sequence: str, variant: str) -> Study:
    # Over so many epochs the sparse engine pays for the MLP too.
    own = {"train.engine": "sparse"} if variant == "mlp" else {"model.kappa": 0.025}
    changes = EIGHTY_BITS | own | {"variants": variant}
    return Study(f"figB8_{sequence}_{variant}", f"paper_{sequence}", changes)


STUDIES = [study_of(sequence, variant) for sequence in PUBLISHED for variant in MODELS]


def runs_of(sequence: str) -> list[Run]:
    return [run for variant in MODELS for run in study_of(sequence, variant).runs()]


def a5() -> Iterator[Check]:
    for sequence, published in PUBLISHED.items():
        ours = final_accuracy(study_of(sequence, "u_u").runs())
        yield near(f"{sequence.title()}: U_U ends", ours, *published)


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


def main() -> None:
    runs = {name: runs_of(name) for name in PUBLISHED}
    published = {name: {"u_u": mean} for name, (mean, _) in PUBLISHED.items()}
    figure, _ = accuracy_panels(runs, published)
    adn.report.legend_beside(figure)
    save(figure, "figB8_eighty_bits")
    publish("reproduction", "eighty bits", epochs_table())
    publish_checks(CLAIMS)


if __name__ == "__main__":
    main()
