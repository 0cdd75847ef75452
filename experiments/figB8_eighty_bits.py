"""Fig. B.8: four parities among 80 bits, at κ = 2.5%.

Published: U_U ends at 0.81 ± 0.02 on Parity1 and 0.80 ± 0.008 on Parity2.
"""

from collections.abc import Iterator

import numpy as np

import adn_jax as adn
from experiments.drawing import accuracy_panels
from experiments.harness import Study
from experiments.output import publish, save
from experiments.runs import by_variant, final_accuracy, final_accuracy_text, tasks_at_the_cap
from experiments.verdicts import Check, Claim, near, publish_checks

PUBLISHED = {"parity1": (0.81, 0.02), "parity2": (0.80, 0.008)}

EIGHTY_BITS = {"task.num_bits": 80, "model.kappa": 0.025, "train.max_epochs": 1000}
SEQUENCES = {name: Study(f"figB8_{name}", f"paper_{name}", EIGHTY_BITS) for name in PUBLISHED}
STUDIES = list(SEQUENCES.values())


def a5() -> Iterator[Check]:
    for sequence, study in SEQUENCES.items():
        ours = final_accuracy(by_variant(study.runs())["u_u"])
        yield near(f"{sequence.title()}: U_U ends", ours, *PUBLISHED[sequence])


CLAIMS = (Claim("A5", "With 80 input bits instead of 40, U_U keeps about 0.80.", a5),)


def epochs_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Sequence", "Model", "Final AA", "Epochs a task: median", "Most", "Tasks at the cap"]
    ]
    for sequence, study in SEQUENCES.items():
        for variant, runs in by_variant(study.runs()).items():
            epochs = np.array([run["epochs"] for run in runs])
            capped = f"{tasks_at_the_cap(runs)} of {epochs.size}"
            numbers = [final_accuracy_text(runs), f"{np.median(epochs):g}", epochs.max(), capped]
            table.append([sequence.title(), variant.upper(), *numbers])
    return table


def main() -> None:
    runs = {name: study.runs() for name, study in SEQUENCES.items()}
    published = {name: {"u_u": mean} for name, (mean, _) in PUBLISHED.items()}
    figure, _ = accuracy_panels(runs, published)
    adn.report.legend_beside(figure)
    save(figure, "figB8_eighty_bits")
    publish("reproduction", "eighty bits", epochs_table())
    publish_checks(CLAIMS)


if __name__ == "__main__":
    main()
