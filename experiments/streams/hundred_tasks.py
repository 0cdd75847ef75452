"""A hundred permuted MNIST tasks, with no stored rows and no task given in testing.

    MNIST=FOLDER python -m experiments.streams.hundred_tasks
    MNIST=FOLDER adn run experiments/streams/hundred_tasks.py

Training takes about 116 core-minutes. `adn run` trains the preset `permuted_mnist_100`.

A control is as good if its mean final accuracy is at most 0.2 points below ours. Settings come from
the validation rows of seeds 100 and 101.
"""

from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.files import FIGURES
from experiments.common.measures import peak_memory
from experiments.common.runs import Run, Runs, best_settings, final_validation, finals, percent
from experiments.common.tables import Tables, print_tables, size_text
from experiments.streams import controls
from experiments.streams.data import MNIST

PRESET = "permuted_mnist_100"
PUBLISHED = {
    "ADN (Iyer et al.)": 81.4,
    "ADN with SI (Iyer et al.)": 91.6,
    "SI with gating, told the task (in Iyer et al.)": 95.5,
}

# Protected tasks share nothing, so two tasks in a narrow net stand for the hundred.
TWO_TASKS = {"task.num_tasks": 2, "model.hidden": (256, 256), "model.kappa": 40 / 256}
GRID = {"train.learning_rate": (2e-3, 5e-3, 1e-2, 2e-2), "train.protect_candidates": (40, 80)}
SEARCH = Arm(
    "streams/hundred_tasks_search",
    PRESET,
    MNIST | TWO_TASKS | {"first_seed": 100, "seeds": 2, "sweep": GRID},
    keep=("validation_matrix",),
)


def chosen() -> dict[str, Any]:
    """Returns the settings that the preset must have."""
    best, _ = best_settings(SEARCH.runs(), final_validation)
    return best


def by_task(results: adn.Results, run: Run) -> dict[str, Any]:
    return peak_memory(results, run) | {
        "final": run["average_accuracy"][-1],
        "at_own_end": [row[task] for task, row in enumerate(run["accuracy"])],
        "at_last": run["accuracy"][-1],
        "least_inferred": min(run["task_inference"][-1]),
    }


KEPT = ("forgetting", "live_parameters")
# Each seed is an arm, so that its cost stands apart, and an interruption loses one seed at most.
OURS = [
    Arm(
        f"streams/hundred_tasks_seed{seed}",
        PRESET,
        MNIST | {"first_seed": seed, "seeds": 1},
        by_task,
        KEPT,
    )
    for seed in range(3)
]
BANKS = [arm.measured(f"{arm.name}_bank", controls.bank) for arm in OURS]
UNITS = 2048
LDA = Arm(
    "streams/hundred_tasks_lda",
    PRESET,
    MNIST | controls.random_units(UNITS) | {"seeds": 1},
    keep=("average_accuracy", *KEPT),
)


def derpp(num_tasks: int) -> dict[str, Any]:
    changes = controls.derpp_at_equal_memory(adn.preset(PRESET), num_tasks)
    return MNIST | changes | {"train.max_epochs": 1}


DERPP_GRID = {"train.learning_rate": (3e-4, 1e-3, 3e-3), "train.derpp_alpha": (0.1, 0.5)}
DERPP_SEARCH = Arm(
    "streams/hundred_tasks_derpp_search",
    PRESET,
    lambda: derpp(10) | {"first_seed": 100, "seeds": 1, "sweep": DERPP_GRID},
    keep=("validation_matrix",),
)


def tuned_derpp() -> dict[str, Any]:
    best, _ = best_settings(DERPP_SEARCH.runs(), final_validation)
    return derpp(100) | best | {"seeds": 1}


def derpp_by_task(results: adn.Results, run: Run) -> dict[str, Any]:
    return {"final": run["average_accuracy"][-1], "at_last": run["accuracy"][-1]}


DERPP = Arm("streams/hundred_tasks_derpp", PRESET, tuned_derpp, derpp_by_task, KEPT)
ARMS = [SEARCH, *OURS, *BANKS, LDA, DERPP_SEARCH, DERPP]


def get_config() -> ConfigDict:
    return adn.preset(PRESET, MNIST)


def runs_of_all(arms: list[Arm]) -> Runs:
    return [run for arm in arms for run in arm.runs()]


def cost_sentence() -> str:
    runs = runs_of_all(OURS)
    scores = finals(runs)
    seconds = max(arm.saved["core_seconds"] for arm in OURS if arm.saved is not None)
    megabytes = max(run["peak_megabytes"] for run in runs)
    return (
        f"The ADN's seeds score {scores.min():.2f}–{scores.max():.2f}%. "
        f"Each takes at most {seconds / 60:.0f} core-minutes and {megabytes / 1000:.1f} GB.\n"
    )


def tables() -> Tables:
    config = get_config()
    ours = {
        "ADN with `protect`": (OURS, size_text(controls.bytes_per_task(config))),
        "Control: a bank of 100 separate nets": (BANKS, controls.kept_by_bank(config)),
        "Control: DER++ at equal memory": ([DERPP], controls.kept_by_derpp(DERPP.config())),
        f"Control: {UNITS:,} random units with `lda`": ([LDA], controls.kept_by_lda(UNITS)),
    }
    table: list[list[object]] = [[*controls.HEADER]]
    for label, (arms, kept) in ours.items():
        runs = runs_of_all(arms)
        table.append([label, percent(runs), len(runs), controls.parameters(runs), kept])
    table += [[label, final, "", "", ""] for label, final in PUBLISHED.items()]
    return {"hundred tasks": table, "hundred tasks cost": cost_sentence()}


def main() -> None:
    train_missing(ARMS)
    figure, ((ax,),) = adn.report.panels(size=(6.5, 3.5))
    lines = {"ADN with protect": OURS[0], "DER++ at equal memory": DERPP}
    for label, style in adn.report.styles(lines).items():
        (run, *_) = lines[label].runs()
        ax.plot(run["at_last"], label=label, **style | {"markersize": 3, "linewidth": 0.8})
    ax.axhline(0.1, color="grey", linestyle=":", label="guessing")
    ax.set(xlabel="task, in the order of training", ylabel="test accuracy after the last task")
    ax.set(title="A hundred permuted MNIST tasks, seed 0", ylim=(0, 1))
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "hundred_tasks")
    print_tables(tables())


if __name__ == "__main__":
    main()
