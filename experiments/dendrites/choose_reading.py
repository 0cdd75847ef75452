"""Chooses among the readings of what the dendrite paper leaves open, on seeds 100 to 102.

    python -m experiments.dendrites.choose_reading
    adn run experiments/dendrites/choose_reading.py

Training takes about 69 core-minutes. `adn run` trains U_U on Parity1 under the start, and under
each change that an ADN reads.

From `START`, each of `CHANGES` is tried alone, and we count the rules that it meets on four and on
ten parity tasks. Every change that meets more than `START` does is taken. The result must also take
C_C through the four Modular Addition tasks on seed 100. If it does not, fixed masks are taken back,
and then the lower target, until it does.

Without the reset an ADN needs the dense engine, at twenty times the cost. That change is tried on
U_U and the MLP with four tasks, and compared with `START` on the rules that those runs decide.
"""

import functools
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, Changes, train_missing
from experiments.common.runs import Run, by_variant, final_accuracy
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check
from experiments.dendrites import fig2_average_accuracy as fig2
from experiments.dendrites import (
    fig3_4_gates,
    fig5_dendrite_movement,
    fig6_task_correlation,
    figB7_ten_tasks,
)
from experiments.dendrites import tableC1_overlap as table_c1

START = {
    "model.masks": "initial",
    "model.context_density": 0.05,
    "task.baseline_vectors": "u",
    "train.target_accuracy": 0.99,
    "train.reset_optimizer": True,
}
CHANGES: dict[str, Changes] = {
    "start": {},
    "fixed_masks": {"model.masks": "fixed"},
    "context_density_1": {"model.context_density": 1.0},
    "mlp_c_vectors": {"task.baseline_vectors": "c"},
    "target_0.98": {"train.target_accuracy": 0.98},
    "no_reset": {"train.reset_optimizer": False},
}
ONLY_ADNS_READ = {"model.masks", "model.context_density"}
ONLY_THE_MLP_READS = {"task.baseline_vectors"}
PARTS: dict[str, Changes] = {
    "adns": {"variants": fig2.ADNS, "record.probes": fig2.PROBED["record.probes"]},
    "mlp": {"variants": "mlp"},
    "ten_tasks": {"variants": "u_u"} | figB7_ten_tasks.TEN_TASKS,
}
TUNING_SEEDS = {"first_seed": 100, "seeds": 3}


def get_config() -> ConfigDict:
    readings = [
        {"name": name} | change
        for name, change in CHANGES.items()
        if not change.keys() & ONLY_THE_MLP_READS
    ]
    start = {key: value for key, value in START.items() if key not in ONLY_THE_MLP_READS}
    return adn.preset("parity1", start | TUNING_SEEDS | {"variants": "u_u", "sweep": readings})


def subnets(results: adn.Results, run: Run) -> dict[str, Any]:
    """Measures what the rules on overlaps, gates and movement need."""
    movement = fig5_dendrite_movement.movement(results, run)
    return table_c1.overlap(results, run) | {
        "gates_after": fig3_4_gates.gates(results, run)["gates_after"],
        "dwm": movement["dwm"],
        "dam": movement["dam"],
    }


@functools.cache
def arm_of(change: str, sequence: str, part: str) -> Arm:
    """Returns the arm of one part. If it does not read the changed key, that is the start's."""
    unread = ONLY_ADNS_READ if part == "mlp" else ONLY_THE_MLP_READS
    if change != "start" and CHANGES[change].keys() <= unread:
        return arm_of("start", sequence, part)
    reading = {key: value for key, value in (START | CHANGES[change]).items() if key not in unread}
    if change == "no_reset" and part == "adns":
        reading["variants"] = "u_u"
    return Arm(
        f"dendrites/reading_{change}_{sequence}_{part}",
        sequence,
        PARTS[part] | reading | TUNING_SEEDS,
        subnets if part == "adns" else None,
        keep=("accuracy", "average_accuracy", "epochs", "generalised"),
    )


def four_tasks(change: str, sequence: str) -> list[Run]:
    return arm_of(change, sequence, "adns").runs() + arm_of(change, sequence, "mlp").runs()


def checks_of_u_u_and_mlp(change: str) -> Iterator[Check]:
    for sequence in fig2.PARITIES:
        for variant in ("u_u", "mlp"):
            yield fig2.ends_as_published(sequence, four_tasks(change, sequence), variant)
    yield from fig6_task_correlation.parity_checks(
        *(four_tasks(change, sequence) for sequence in fig2.PARITIES)
    )


def all_checks(change: str) -> Iterator[Check]:
    for sequence in fig2.PARITIES:
        yield from fig2.parity_checks(sequence, four_tasks(change, sequence))
        ten_tasks = arm_of(change, sequence, "ten_tasks").runs()
        yield figB7_ten_tasks.u_u_remembers(sequence, ten_tasks)
    parity1, parity2 = (four_tasks(change, sequence) for sequence in fig2.PARITIES)
    yield fig2.learns_the_first_task(parity1)
    yield from table_c1.overlap_checks(parity1, parity2)
    yield from fig3_4_gates.gate_checks(parity1, parity2)
    yield from fig5_dendrite_movement.movement_checks(parity1)
    yield from fig6_task_correlation.parity_checks(parity1, parity2)


def rules_met(change: str) -> tuple[int, int, int]:
    """Counts the rules that the change meets, those that the start meets, and all of them."""
    checks = checks_of_u_u_and_mlp if change == "no_reset" else all_checks
    changed, start = ([bool(check.holds) for check in checks(name)] for name in (change, "start"))
    return sum(changed), sum(start), len(start)


def gains(change: str) -> bool:
    changed, start, _ = rules_met(change)
    return changed > start


def chosen() -> Changes:
    reading = dict(START)
    for change in filter(gains, CHANGES):
        reading |= CHANGES[change]
    return reading


ADDITION = Arm(
    "dendrites/reading_addition",
    "paper_addition",
    {"variants": "c_c", "first_seed": 100, "seeds": 1},
)
ARMS = [
    ADDITION,
    *(
        arm_of(change, sequence, part)
        for change in CHANGES
        for sequence in fig2.PARITIES
        for part in PARTS
        if (change, part) != ("no_reset", "ten_tasks")
    ),
]


def row_of(change: str) -> list[str]:
    def both_parities(part: str, variant: str) -> str:
        if (change, part) == ("no_reset", "ten_tasks"):
            return ""
        arms = [arm_of(change, sequence, part) for sequence in fig2.PARITIES]
        means = [final_accuracy(by_variant(arm.runs())[variant]).mean() for arm in arms]
        return "{:.3f}, {:.3f}".format(*means)

    label = ", ".join(f"`{key}={value}`".lower() for key, value in CHANGES[change].items())
    changed, start, total = rules_met(change)
    outcome = "**taken**" if gains(change) else "not taken"
    return [
        label or "the start",
        both_parities("adns", "u_u"),
        both_parities("mlp", "mlp"),
        both_parities("ten_tasks", "u_u"),
        f"{changed} of {total}",
        f"{outcome} ({changed - start:+})" if label else "",
    ]


def tables() -> Tables:
    header = ["Reading", "U_U", "MLP", "U_U, ten tasks", "Rules met", "Against the start"]
    return {"readings": [header, *map(row_of, CHANGES)]}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())
    (run,) = ADDITION.runs()
    print(f"Modular Addition: generalised {run['generalised']} after {run['epochs']} epochs")


if __name__ == "__main__":
    main()
