"""Fig. 2: the average accuracy of five models on three sequences of four tasks.

    python -m experiments.dendrites.fig2_average_accuracy
    adn run experiments/dendrites/fig2_average_accuracy.py

Training takes about 131 core-minutes, most of them for Modular Addition. `adn run` trains the five
models on both parities.

Published, after the last task:

                        U_U              MLP      C_C
    Parity1             0.951 ± 0.008    0.667    0.622
    Parity2             0.903 ± 0.034    0.620    0.622
    Modular Addition                     0.412    0.622 ± 0.001
"""

from collections.abc import Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.drawing import FLOOR, LAST_TASK_ONLY, accuracy_panels
from experiments.common.files import FIGURES
from experiments.common.measures import WEIGHTS_PROBE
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

PUBLISHED = {
    "parity1": {"u_u": 0.951, "mlp": 0.667, "c_c": 0.622},
    "parity2": {"u_u": 0.903, "mlp": 0.620, "c_c": 0.622},
    "addition": {"mlp": 0.412, "c_c": 0.622},
}
PUBLISHED_DEVIATION = {"parity1": 0.008, "parity2": 0.034, "addition": 0.001}

PARITIES = ("parity1", "parity2")
ADNS = ("u_u", "u_c", "c_u", "c_c")
MODELS = ("mlp", *ADNS)

# Other figures read the same runs, and need these recordings.
PROBED = {"record.probes": ("activations", "gates", "movement"), "record.weights": True}
WEIGHED = {"record.probes": ("activations", "gates", WEIGHTS_PROBE), "record.weights": True}

PARITY_ADNS = {
    name: Arm(
        f"dendrites/fig2_{name}_adns", f"paper_{name}", {"variants": ADNS, "seeds": 5} | PROBED
    )
    for name in PARITIES
}
PARITY_MLP = {
    name: Arm(f"dendrites/fig2_{name}_mlp", f"paper_{name}", {"variants": "mlp", "seeds": 5})
    for name in PARITIES
}
ADDITION = {
    variant: Arm(
        f"dendrites/fig2_addition_{variant}",
        "paper_addition",
        {"variants": variant} | (WEIGHED if variant == "u_u" else {}),
    )
    for variant in MODELS
}
ARMS = [*PARITY_ADNS.values(), *PARITY_MLP.values(), *ADDITION.values()]


def get_config() -> ConfigDict:
    sequences = [
        {"name": "parity1", "task.supports": "disjoint"},
        {"name": "parity2", "task.supports": "sliding"},
    ]
    return adn.preset("paper_parity1", {"variants": MODELS, "seeds": 5, "sweep": sequences})


def runs_of(sequence: str) -> list[Run]:
    if sequence == "addition":
        return [run for arm in ADDITION.values() for run in arm.runs()]
    return PARITY_MLP[sequence].runs() + PARITY_ADNS[sequence].runs()


def ends_as_published(sequence: str, runs: Runs, variant: str) -> Check:
    """Checks a model's final accuracy. The paper gives a deviation only for the best ADN."""
    deviation = 0 if variant == "mlp" else PUBLISHED_DEVIATION[sequence]
    ours = final_accuracy(by_variant(runs)[variant])
    return near(f"{variant.upper()} ends", ours, PUBLISHED[sequence][variant], deviation)


def gap_as_published(sequence: str, runs: Runs) -> Check:
    c_c, mlp = (final_accuracy(by_variant(runs)[variant]) for variant in ("c_c", "mlp"))
    published = round(PUBLISHED[sequence]["c_c"] - PUBLISHED[sequence]["mlp"], 3)
    return near("C_C minus MLP is", c_c - mlp, published)


def parity_checks(sequence: str, runs: Runs) -> Iterator[Check]:
    yield ends_as_published(sequence, runs, "u_u")
    yield ends_as_published(sequence, runs, "mlp")
    yield gap_as_published(sequence, runs)


def learns_the_first_task(runs: Runs) -> Check:
    least = min(run["accuracy"][0][0] for run in runs)
    return Check("every run reaches 0.98 on the first task", f"least {least:.3f}", least >= 0.98)


def a1() -> Iterator[Check]:
    yield from parity_checks("parity1", runs_of("parity1"))
    yield learns_the_first_task(runs_of("parity1"))


def a2() -> Iterator[Check]:
    yield from parity_checks("parity2", runs_of("parity2"))


def a3() -> Iterator[Check]:
    runs = runs_of("addition")
    total, missed = 4 * len(runs), tasks_missed(runs)
    yield Check("every run generalises on every task", f"{total - missed} of {total}", not missed)
    yield ends_as_published("addition", runs, "c_c")
    yield ends_as_published("addition", runs, "mlp")
    best = max(final_accuracy(ADDITION[variant].runs()).mean() for variant in ADNS)
    yield Check("no ADN ends above 0.7", f"best {best:.3f}", best <= 0.7)


CLAIMS = (
    Claim("A1", "On parities of separate bits, U_U remembers; the MLP and C_C forget.", a1),
    Claim("A2", "The same holds where neighbouring parities share bits.", a2),
    Claim("A3", "On Modular Addition all models forget, the MLP more than C_C.", a3),
)


def last_task_only_accuracy(primes: Sequence[int]) -> float:
    """Returns the average accuracy of a net that always gives the last task's answer."""
    a, b = np.indices((primes[-1], primes[-1]))
    right = [(a + b) % prime == (a + b) % primes[-1] for prime in primes]
    return float(np.mean(np.sum(right, axis=(1, 2)) / np.square(primes)))


def final_table() -> list[list[str]]:
    table = [["Model", *(sequence.title() for sequence in PUBLISHED)]]
    for variant in MODELS:
        row = [variant.upper()]
        for sequence, published in PUBLISHED.items():
            ours = final_accuracy_text(by_variant(runs_of(sequence))[variant])
            row.append(f"{ours} ({published[variant]:.3f})" if variant in published else ours)
        table.append(row)
    return table


def tables() -> Tables:
    return {"final accuracy": final_table()} | check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    figure, axes = accuracy_panels({name: runs_of(name) for name in PUBLISHED}, PUBLISHED)
    primes = adn.preset("paper_addition").task.primes
    floor = [last_task_only_accuracy(primes[: task + 1]) for task in range(len(primes))]
    axes[-1].plot(floor, label=LAST_TASK_ONLY, **FLOOR)
    axes[-1].set_title("Modular Addition")
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "fig2_average_accuracy")
    print_tables(tables())


if __name__ == "__main__":
    main()
