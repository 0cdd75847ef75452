"""Controls that test the likeliest cause of our misses on claims A1, A3, A5, A6 and A10.

    python -m experiments.dendrites.open_claims
    adn run experiments/dendrites/open_claims.py

Training takes about 267 core-minutes. `adn run` trains the MLP's sweep on Parity1.

Each control changes one guess of ours about the paper, and applies the claim's own rule to the
result. If the rule is then met, that guess *can* explain the miss. No control changes a verdict or
a preset, since a setting that is chosen after a miss is no test of the claim.
"""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.runs import Runs, by_swept, tasks_missed
from experiments.common.tables import Table, Tables, print_tables
from experiments.common.verdicts import Check
from experiments.dendrites import ablations, functional_subnet
from experiments.dendrites import fig1_grokking as fig1
from experiments.dendrites import fig2_average_accuracy as fig2
from experiments.dendrites import figB8_eighty_bits as figB8
from experiments.dendrites.ablations import CORRELATION, KEPT

EPOCHS, PRIMES = "train.max_epochs", "task.primes"
WHOLE_BUDGET = {"variants": "u_u", "train.target_accuracy": None, "train.stop_at_zero_loss": False}


def control(name: str, preset: str, changes: dict[str, Any], **options: Any) -> Arm:
    return Arm(f"dendrites/control_{name}", preset, changes, keep=KEPT, **options)


def cell(check: Check) -> str:
    """Shows our number, in bold if it meets the rule."""
    return f"**{check.ours}**" if check.holds else check.ours


# A1: the paper does not say how alike the MLP's task vectors are.
COSINES = (0, 0.25, 0.5, 0.75, 0.9)
MLP_SWEEPS = {
    sequence: control(
        f"{sequence}_mlp_correlation",
        f"paper_{sequence}",
        {"variants": "mlp", "sweep": {CORRELATION: COSINES}},
    )
    for sequence in fig2.PARITIES
}


def correlation_table() -> Table:
    parity1, parity2 = (by_swept(arm.runs(), CORRELATION) for arm in MLP_SWEEPS.values())
    c_c = by_swept(ablations.SWEEPS[CORRELATION].runs(), CORRELATION)
    table = [["Cosine", "Parity1: MLP (0.667)", "C_C minus MLP (-0.045)", "Parity2: MLP (0.620)"]]
    for cosine in COSINES:
        checks = [
            fig2.ends_as_published("parity1", parity1[cosine], "mlp"),
            fig2.gap_as_published("parity1", [*parity1[cosine], *c_c[cosine]]),
            fig2.ends_as_published("parity2", parity2[cosine], "mlp"),
        ]
        table.append([f"{cosine:g}", *map(cell, checks)])
    return table


# A3: the paper's C_C ends where a net that knows only the last task would, if the primes ascended.
ASCENDING = {PRIMES: (101, 103, 107, 113)}
MLP_WITH_U = {"variants": "mlp", "task.baseline_vectors": "u"}
ADDITION_CONTROLS = [
    control("ascending_c_c", "paper_addition", ASCENDING | {"variants": "c_c"}),
    control("descending_mlp_u", "paper_addition", MLP_WITH_U),
    control("ascending_mlp_u", "paper_addition", ASCENDING | MLP_WITH_U),
]


def addition_row(arm: Arm) -> list[object]:
    runs, task = arm.runs(), arm.config().task
    variant = runs[0]["variant"]
    return [
        "C_C" if variant == "c_c" else f"MLP, {task.baseline_vectors.upper()} vectors",
        "ascend" if task.primes[0] < task.primes[-1] else "descend",
        cell(fig2.ends_as_published("addition", runs, variant)),
        fig2.PUBLISHED["addition"][variant],
        f"{fig2.last_task_only_accuracy(task.primes):.3f}",
        tasks_missed(runs),
    ]


def addition_table() -> Table:
    c_c, *mlps = ADDITION_CONTROLS
    arms = [fig2.ADDITION["c_c"], c_c, fig2.ADDITION["mlp"], *mlps]
    header = ["Model", "The primes", "Final AA", "Published", "Last task alone", "Tasks at the cap"]
    return [header, *map(addition_row, arms)]


# A5: our Parity2 tasks end after about two epochs, which leaves them little time to interfere.
EIGHTY_BITS = control(
    "eighty_bits_epochs",
    "paper_parity2",
    figB8.EIGHTY_BITS | figB8.ADN_CHANGES | WHOLE_BUDGET | {"sweep": {EPOCHS: (15, 30, 60)}},
)


def eighty_bits_table() -> Table:
    budgets = {"until it generalises": figB8.arm_of("parity2", "u_u").runs()}
    budgets |= by_swept(EIGHTY_BITS.runs(), EPOCHS)
    table: list[list[object]] = [["Epochs a task", "Parity2: U_U (0.80)"]]
    for epochs, runs in budgets.items():
        table.append([epochs, cell(figB8.ends_as_published("parity2", runs))])
    return table


# A6: the paper cites Chughtai et al., who train on half as many pairs as we do, at a lower rate.
CHUGHTAI = {"task.train_fraction": 0.3, "train.learning_rate": 1e-3, "train.weight_decay": 1.0}
# At this rate an epoch of the MLP takes two seconds, so it runs only until its delay shows.
CAPS = {"mlp": 400, "u_u": 10_000}
GROKKING = {
    variant: control(
        f"few_pairs_{variant}",
        "paper_addition",
        fig1.ONE_TASK | CHUGHTAI | {"variants": variant, EPOCHS: cap},
        measure=fig1.curves,
    )
    for variant, cap in CAPS.items()
}


def grokking_table() -> Table:
    table = [["Model", "Cap on epochs", *fig1.DELAY_COLUMNS, "Seeds that grok"]]
    for variant, arm in GROKKING.items():
        runs = arm.runs()
        grokked = cell(fig1.most_seeds_grok(runs))
        table.append([variant.upper(), f"{CAPS[variant]:,}", *fig1.delay_cells(runs), grokked])
    return table


# A10: after our five or so epochs a task, layer 1 still spreads its wins over many neurons.
LONGER = control(
    "subnet_epochs",
    "paper_parity1",
    WHOLE_BUDGET
    | {"record.probes": ("activations",), "record.weights": True, "sweep": {EPOCHS: (10, 30, 100)}},
    measure=functional_subnet.subnet_accuracy,
)


def subnet_row(epochs: object, runs: Runs) -> list[object]:
    return [
        epochs,
        adn.report.plus_minus([run["whole"] for run in runs]),
        f"{np.mean([run['neurons_that_win'][1] for run in runs]):.0f}",
        *map(cell, functional_subnet.subnet_checks(runs)),
    ]


def subnet_table() -> Table:
    budgets = {"until it generalises": functional_subnet.ARM.runs()}
    budgets |= by_swept(LONGER.runs(), EPOCHS)
    kept = ["The top 1% keep (90%)", "The top 5% keep (all)"]
    header = ["Epochs a task", "Final AA", "Neurons that win in layer 1", *kept]
    return [header, *(subnet_row(*budget) for budget in budgets.items())]


ARMS = [*MLP_SWEEPS.values(), *ADDITION_CONTROLS, EIGHTY_BITS, *GROKKING.values(), LONGER]


def get_config() -> ConfigDict:
    return MLP_SWEEPS["parity1"].config()


def tables() -> Tables:
    return {
        "A1 control": correlation_table(),
        "A3 control": addition_table(),
        "A5 control": eighty_bits_table(),
        "A6 control": grokking_table(),
        "A10 control": subnet_table(),
    }


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
