"""The `protect` strategy: its results, and its capacity. It was developed on seed 100."""

import adn_jax as adn
from experiments.drawing import mean_line
from experiments.harness import Study
from experiments.output import publish, save
from experiments.runs import final_accuracy_text, tasks_missed

PROTECT = {"variants": "u_u", "seeds": 5, "train.strategy": "protect"}
TEN_TASKS = PROTECT | {"task.num_tasks": 10}
SEQUENCES = {
    "Parity1, 10 tasks, U_U": Study("protect_parity1", "parity1", TEN_TASKS),
    "Parity2, 10 tasks, U_U": Study("protect_parity2", "parity2", TEN_TASKS),
    "Parity1, 4 tasks, C_C": Study("protect_correlated", "parity1", PROTECT | {"variants": "c_c"}),
    "`modular_addition_tuned`, U_U": Study(
        "protect_addition", "modular_addition_tuned", PROTECT | {"seeds": 3}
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
    label: Study(f"protect_capacity_{name}", "parity1", FIFTY_TASKS | changes, keep=KEPT)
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
STUDIES = [*SEQUENCES.values(), *CAPACITY.values()]


def sequence_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Sequence", "Seeds", "Final AA", "Forgetting", "Tasks at the cap", "Free neurons left"]
    ]
    for label, study in SEQUENCES.items():
        runs = study.runs()
        forgetting = adn.report.plus_minus([run["forgetting"] for run in runs])
        free = int(min(run["free_neurons"][-1] for run in runs))
        numbers = [final_accuracy_text(runs), forgetting, tasks_missed(runs), f"{free:,}"]
        table.append([label, len(runs), *numbers])
    return table


def capacity_table() -> list[list[str]]:
    counts = (10, 25, 50)
    table = [["AA after", *(f"{count} tasks" for count in counts)]]
    for label, study in CAPACITY.items():
        (run,) = study.runs()
        table.append([label, *(f"{run['average_accuracy'][count - 1]:.3f}" for count in counts)])
    return table


def main() -> None:
    capacity = {label: study.runs() for label, study in CAPACITY.items()}
    figure, ((left, right),) = adn.report.panels(1, 2, size=(5, 3.5))
    adn.report.draw_average_accuracy(left, capacity)
    for label, style in adn.report.styles(capacity).items():
        if label != "no strategy":
            free = [run["free_neurons"] for run in capacity[label]]
            mean_line(right, range(len(free[0])), free, label, **style)
    left.set_ylabel("average accuracy (one seed)")
    right.set(xlabel="after task", ylabel="free neurons in the fuller layer", ylim=(0, 2100))
    adn.report.legend_beside(figure)
    save(figure, "protect_capacity")
    publish("strategies", "protect", sequence_table())
    publish("strategies", "capacity", capacity_table())


if __name__ == "__main__":
    main()
