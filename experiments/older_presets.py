"""The presets whose masks stay fixed, and two open choices that were measured on one of them.

Published: U_U ends at 0.951 on Parity1 and 0.903 on Parity2, and C_C at 0.622 on Modular Addition.
"""

from experiments.harness import Study
from experiments.output import publish
from experiments.runs import by_variant, final_accuracy_text, tasks_missed

U_U = {"variants": "u_u"}
PARITY = {
    "`parity1`": Study("parity1_u_u", "parity1", U_U | {"seeds": 10}),
    "`parity1`, with dense vectors": Study(
        "parity1_dense_vectors", "parity1", U_U | {"task.vector_kind": "dense"}
    ),
    "`parity1`, with coupled decay and at most 20 epochs": Study(
        "parity1_coupled_decay",
        "parity1",
        U_U | {"train.optimizer": "adam", "train.max_epochs": 20},
    ),
    "`parity2`": Study("parity2_u_u", "parity2", U_U | {"seeds": 10}),
}
FIRST_TASK = {"task.num_tasks": 1, "model.segments": 4, "train.max_epochs": 4000}
STALLED = Study(
    "addition_first_published", "modular_addition", {"variants": "c_c", "seeds": 1} | FIRST_TASK
)
TUNED = Study("addition_tuned", "modular_addition_tuned", {})
STUDIES = [*PARITY.values(), STALLED, TUNED]


def main() -> None:
    table: list[list[object]] = [["Preset", "Model", "Seeds", "Result"]]
    for label, study in PARITY.items():
        runs = study.runs()
        table.append([label, "U_U", len(runs), f"final AA {final_accuracy_text(runs)}"])

    (run,) = STALLED.runs()
    result = (
        f"{run['validation_accuracy'][0]:.2f} on the first task after {run['epochs'][0]:,} epochs"
    )
    table.append(["`modular_addition`", "C_C", 1, result])

    for variant, runs in by_variant(TUNED.runs()).items():
        result = f"final AA {final_accuracy_text(runs)}; {tasks_missed(runs)} tasks at the cap"
        table.append(["`modular_addition_tuned`", variant.upper(), len(runs), result])
    publish("reproduction", "older presets", table)


if __name__ == "__main__":
    main()
