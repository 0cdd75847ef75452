"""Fig. B.7: ten parity tasks, at κ = 2.5%.

    python -m experiments.dendrites.figB7_ten_tasks
    adn run experiments/dendrites/figB7_ten_tasks.py

Training takes about 36 core-minutes. `adn run` trains all of it.

Published: U_U ends at 0.85 ± 0.02 on Parity1 and 0.80 ± 0.015 on Parity2. The MLP and C_C tend to
0.5.
"""

from collections.abc import Iterator

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.drawing import u_u_against_published
from experiments.common.files import FIGURES
from experiments.common.runs import Runs, by_variant, final_accuracy, final_accuracy_text
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check, Claim, check_tables, near

PUBLISHED = {"parity1": (0.85, 0.02), "parity2": (0.80, 0.015)}

TEN_TASKS = {"task.num_tasks": 10, "model.kappa": 0.025}
SEQUENCES = {name: Arm(f"dendrites/figB7_{name}", f"paper_{name}", TEN_TASKS) for name in PUBLISHED}
ARMS = list(SEQUENCES.values())


def get_config() -> ConfigDict:
    sequences = [
        {"name": "parity1", "task.supports": "disjoint"},
        {"name": "parity2", "task.supports": "sliding"},
    ]
    return adn.preset("paper_parity1", TEN_TASKS | {"sweep": sequences})


def u_u_remembers(sequence: str, runs: Runs) -> Check:
    ours = final_accuracy(by_variant(runs)["u_u"])
    return near(f"{sequence.title()}: U_U ends", ours, *PUBLISHED[sequence])


def a4() -> Iterator[Check]:
    for sequence, arm in SEQUENCES.items():
        yield u_u_remembers(sequence, arm.runs())
        both = [by_variant(arm.runs())[variant] for variant in ("mlp", "c_c")]
        yield Check(
            f"{sequence.title()}: MLP and C_C end at 0.6 or less",
            "; ".join(map(final_accuracy_text, both)),
            all(final_accuracy(runs).mean() <= 0.6 for runs in both),
        )


CLAIMS = (Claim("A4", "Over ten parities U_U keeps 0.80 to 0.85; MLP and C_C near chance.", a4),)


def tables() -> Tables:
    return check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    runs = {name: arm.runs() for name, arm in SEQUENCES.items()}
    figure = u_u_against_published(runs, PUBLISHED)
    adn.report.save_figure(figure, FIGURES / "figB7_ten_tasks")
    print_tables(tables())


if __name__ == "__main__":
    main()
