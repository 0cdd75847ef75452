"""The results and the capacity of the `protect` strategy, whose defaults come from seed 100.

    python -m experiments.strategies.protect
    adn run experiments/strategies/protect.py

Training takes about 16 core-minutes. `adn run` trains the ten tasks of Parity1.
"""

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.drawing import FLOOR, LAST_TASK_ONLY, mean_line, parity_floor
from experiments.common.files import FIGURES
from experiments.common.runs import final_accuracy_text, tasks_missed
from experiments.common.tables import Tables, print_tables

PROTECT = {"variants": "u_u", "seeds": 5, "train.strategy": "protect"}
TEN_TASKS = PROTECT | {"task.num_tasks": 10}
SEQUENCES = {
    "Parity1, 10 tasks, U_U": Arm("strategies/protect_parity1", "parity1", TEN_TASKS),
    "Parity2, 10 tasks, U_U": Arm("strategies/protect_parity2", "parity2", TEN_TASKS),
    "Parity1, 4 tasks, C_C": Arm(
        "strategies/protect_correlated", "parity1", PROTECT | {"variants": "c_c"}
    ),
    "`modular_addition_tuned`, U_U": Arm(
        "strategies/protect_addition", "modular_addition_tuned", PROTECT | {"seeds": 3}
    ),
}

FIFTY_TASKS = {
    "variants": "u_u",
    "seeds": 1,
    "task.num_tasks": 50,
    "task.supports": "random",
    "task.context_size": 1000,
    "task.task_vector_size": 1000,
    "model.segments": 4,
    "train.max_epochs": 40,
}
KEPT = ("average_accuracy", "epochs", "generalised", "free_neurons", "short_of_neurons")
CAPACITY = {
    label: Arm(f"strategies/protect_capacity_{name}", "parity1", FIFTY_TASKS | changes, keep=KEPT)
    for label, name, changes in [
        ("no strategy", "none", {}),
        ("protect, 40 neurons a task (default)", "default", {"train.strategy": "protect"}),
        (
            "protect, 20 neurons a task",
            "20",
            {"train.strategy": "protect", "train.protect_neurons": 20},
        ),
    ]
}
ARMS = [*SEQUENCES.values(), *CAPACITY.values()]


def get_config() -> ConfigDict:
    return SEQUENCES["Parity1, 10 tasks, U_U"].config()


def sequence_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Sequence", "Seeds", "Final AA", "Forgetting", "Tasks at the cap", "Free neurons left"]
    ]
    for label, arm in SEQUENCES.items():
        runs = arm.runs()
        forgetting = adn.report.plus_minus([run["forgetting"] for run in runs])
        free = int(min(run["free_neurons"][-1] for run in runs))
        numbers = [final_accuracy_text(runs), forgetting, tasks_missed(runs), f"{free:,}"]
        table.append([label, len(runs), *numbers])
    return table


def capacity_table() -> list[list[str]]:
    counts = (10, 25, 50)
    table = [["AA after", *(f"{count} tasks" for count in counts)]]
    for label, arm in CAPACITY.items():
        (run,) = arm.runs()
        table.append([label, *(f"{run['average_accuracy'][count - 1]:.3f}" for count in counts)])
    return table


def tables() -> Tables:
    return {"protect": sequence_table(), "capacity": capacity_table()}


def main() -> None:
    train_missing(ARMS)
    capacity = {label: arm.runs() for label, arm in CAPACITY.items()}
    figure, ((left, right),) = adn.report.panels(1, 2, size=(5, 3.5))
    adn.report.draw_average_accuracy(left, capacity)
    for label, style in adn.report.styles(capacity).items():
        if label != "no strategy":
            free = [run["free_neurons"] for run in capacity[label]]
            mean_line(right, range(len(free[0])), free, label, **style)
    left.plot(parity_floor(50), label=LAST_TASK_ONLY, **FLOOR)
    left.set(
        title="Fifty parities", xlabel="last task trained", ylabel="average accuracy (one seed)"
    )
    right.set_title("Neurons left for later tasks")
    right.set(xlabel="last task trained", ylabel="free neurons in the fuller layer", ylim=(0, 2100))
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "protect_capacity")
    print_tables(tables())


if __name__ == "__main__":
    main()
