"""Fig. B.7: ten parity tasks, at κ = 2.5%.

Published: U_U ends at 0.85 ± 0.02 on Parity1 and 0.80 ± 0.015 on Parity2. The MLP and C_C tend to
0.5.
"""

from collections.abc import Iterator

import adn_jax as adn
from experiments.drawing import accuracy_panels
from experiments.harness import Study
from experiments.output import save
from experiments.runs import Runs, by_variant, final_accuracy, final_accuracy_text
from experiments.verdicts import Check, Claim, near, publish_checks

PUBLISHED = {"parity1": (0.85, 0.02), "parity2": (0.80, 0.015)}

TEN_TASKS = {"task.num_tasks": 10, "model.kappa": 0.025}
SEQUENCES = {name: Study(f"figB7_{name}", f"paper_{name}", TEN_TASKS) for name in PUBLISHED}
STUDIES = list(SEQUENCES.values())


def u_u_remembers(sequence: str, runs: Runs) -> Check:
    ours = final_accuracy(by_variant(runs)["u_u"])
    return near(f"{sequence.title()}: U_U ends", ours, *PUBLISHED[sequence])


def a4() -> Iterator[Check]:
    for sequence, study in SEQUENCES.items():
        yield u_u_remembers(sequence, study.runs())
        both = [by_variant(study.runs())[variant] for variant in ("mlp", "c_c")]
        yield Check(
            f"{sequence.title()}: MLP and C_C end at 0.6 or less",
            "; ".join(map(final_accuracy_text, both)),
            all(final_accuracy(runs).mean() <= 0.6 for runs in both),
        )


CLAIMS = (Claim("A4", "Over ten parities U_U keeps 0.80 to 0.85; MLP and C_C near chance.", a4),)


def main() -> None:
    runs = {name: study.runs() for name, study in SEQUENCES.items()}
    published = {name: {"u_u": mean} for name, (mean, _) in PUBLISHED.items()}
    figure, _ = accuracy_panels(runs, published)
    adn.report.legend_beside(figure)
    save(figure, "figB7_ten_tasks")
    publish_checks(CLAIMS)


if __name__ == "__main__":
    main()
