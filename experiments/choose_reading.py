"""Chooses among the readings of what the dendrite paper leaves open, on seeds 100 to 102.

The rule: from `START`, try each of `CHANGES` alone, and count the rules that it meets on four and
on ten parity tasks. Take every change that meets more than `START` does. The result must also take
C_C through the four Modular Addition tasks on seed 100. If it does not, take fixed masks back, and
then the lower target, until it does.

Without the reset an ADN needs the dense engine, at twenty times the cost. That change is tried on
U_U and the MLP with four tasks, and compared with `START` on the rules that those runs decide.
"""

from typing import Any

from experiments import measures
from experiments.harness import Study, publish
from experiments.verdicts import Check, parity

START = {
    "model.masks": "initial",
    "model.context_density": 0.05,
    "task.baseline_vectors": "u",
    "train.target_accuracy": 0.99,
    "train.reset_optimizer": True,
}
CHANGES = {
    "start": {},
    "fixed_masks": {"model.masks": "fixed"},
    "context_density_1": {"model.context_density": 1.0},
    "mlp_c_vectors": {"task.baseline_vectors": "c"},
    "target_0.98": {"train.target_accuracy": 0.98},
    "no_reset": {"train.reset_optimizer": False},
}
ONLY_ADNS_READ = {"model.masks", "model.context_density"}
ONLY_THE_MLP_READS = {"task.baseline_vectors"}
PARTS: dict[str, dict[str, Any]] = {
    "adns": {"variants": ("u_u", "u_c", "c_u", "c_c"), "record.probes": measures.SUBNET_PROBES},
    "ten_tasks": {"variants": "u_u", "task.num_tasks": 10, "model.kappa": 0.025},
    "mlp": {"variants": "mlp"},
}


def study_of(change: str, sequence: str, part: str) -> Study:
    """A part that does not read the changed key shares the start's runs."""
    unread = ONLY_ADNS_READ if part == "mlp" else ONLY_THE_MLP_READS
    if CHANGES[change].keys() <= unread:
        change = "start"
    reading = {key: value for key, value in (START | CHANGES[change]).items() if key not in unread}
    if change == "no_reset" and part == "adns":
        reading["variants"] = "u_u"
    return Study(
        f"reading_{change}_{sequence}_{part}",
        sequence,
        PARTS[part] | reading | {"first_seed": 100, "seeds": 3},
        measures.subnets if part == "adns" else None,
    )


STUDIES = [
    study_of(change, sequence, part)
    for change in CHANGES
    for sequence in parity.SEQUENCES
    for part in PARTS
    if (change, part) != ("no_reset", "ten_tasks")
]


def checks(change: str) -> list[Check]:
    found, runs = [], {}
    for sequence in parity.SEQUENCES:
        adns, ten_tasks, mlp = (study_of(change, sequence, part).runs() for part in PARTS)
        runs[sequence] = adns + mlp
        found += parity.four_tasks(sequence, runs[sequence])
        found.append(parity.ten_tasks_remembered(sequence, ten_tasks))
    parity1, parity2 = runs.values()
    return [
        *found,
        parity.first_task(parity1),
        *parity.overlaps(parity1, parity2),
        *parity.gates(parity1, parity2),
        *parity.movement(parity1),
        *parity.later_tasks(parity1, parity2),
    ]


def main() -> None:
    table = [["Reading", "Rules met"]]
    for change in CHANGES:
        found = checks(change)
        table.append([change, f"{sum(check.holds for check in found)} of {len(found)}"])
    publish("reproduction", "readings", table)


if __name__ == "__main__":
    main()
