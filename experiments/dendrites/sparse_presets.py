"""The presets that keep their weights sparse, and two of the paper's open choices on `parity1`.

    python -m experiments.dendrites.sparse_presets
    adn run experiments/dendrites/sparse_presets.py

Training takes about 34 core-minutes. `adn run` trains the table's first row.

Published: U_U ends at 0.951 on Parity1 and 0.903 on Parity2, and C_C at 0.622 on Modular Addition.
"""

from ml_collections import ConfigDict

from experiments.common.arms import Arm, train_missing
from experiments.common.runs import by_variant, final_accuracy_text, tasks_missed
from experiments.common.tables import Tables, print_tables

U_U = {"variants": "u_u"}
PARITY = {
    "`parity1`": Arm("dendrites/parity1_u_u", "parity1", U_U | {"seeds": 10}),
    "`parity1`, with dense vectors": Arm(
        "dendrites/parity1_dense_vectors", "parity1", U_U | {"task.vector_kind": "dense"}
    ),
    "`parity1`, with coupled decay and at most 20 epochs": Arm(
        "dendrites/parity1_coupled_decay",
        "parity1",
        U_U | {"train.optimizer": "adam", "train.max_epochs": 20},
    ),
    "`parity2`": Arm("dendrites/parity2_u_u", "parity2", U_U | {"seeds": 10}),
}
# With these values of `parity1`, the ADN stalls on the first modulus.
FIXED_MASKS = {"model.masks": "fixed", "model.context_density": 0.05, "task.baseline_vectors": "u"}
FIRST_TASK = {"task.num_tasks": 1, "model.segments": 4, "train.max_epochs": 4000}
STALLED = Arm(
    "dendrites/addition_fixed_masks",
    "paper_addition",
    {"variants": "c_c", "seeds": 1} | FIXED_MASKS | FIRST_TASK,
)
TUNED = Arm("dendrites/addition_tuned", "modular_addition_tuned", {})
ARMS = [*PARITY.values(), STALLED, TUNED]


def get_config() -> ConfigDict:
    return PARITY["`parity1`"].config()


def tables() -> Tables:
    table: list[list[object]] = [["Preset", "Model", "Seeds", "Result"]]
    for label, arm in PARITY.items():
        runs = arm.runs()
        table.append([label, "U_U", len(runs), f"final AA {final_accuracy_text(runs)}"])

    (run,) = STALLED.runs()
    result = (
        f"{run['validation_accuracy'][0]:.2f} on the first task after {run['epochs'][0]:,} epochs"
    )
    table.append(["`paper_addition`, with the masks and density of `parity1`", "C_C", 1, result])

    for variant, runs in by_variant(TUNED.runs()).items():
        result = f"final AA {final_accuracy_text(runs)}; {tasks_missed(runs)} tasks at the cap"
        table.append(["`modular_addition_tuned`", variant.upper(), len(runs), result])
    return {"sparse presets": table}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
