"""One pass over a hundred permuted MNIST tasks, of which the net is told nothing.

    MNIST=FOLDER python -m experiments.streams.found_permutations
    MNIST=FOLDER adn run experiments/streams/found_permutations.py

Training takes about 37 core-minutes. `adn run` trains the preset `stream_permuted`.

A control is as good if its mean final accuracy is at most 0.2 points below ours. Settings come from
the validation rows of seeds 100 and 101: the largest batch that comes within 0.1 points of the
best, since it is the quickest, with its best rate.
"""

from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.measures import peak_memory
from experiments.common.runs import Run, best_settings, by_swept, final_validation, finals, percent
from experiments.common.tables import Tables, print_tables
from experiments.streams import controls
from experiments.streams.data import MNIST
from experiments.streams.hundred_tasks import TWO_TASKS, runs_of_all

PRESET = "stream_permuted"
GRID = {"train.learning_rate": (1e-3, 2e-3, 4e-3, 8e-3), "train.batch_size": (16, 32, 64, 128)}
SLACK = 0.001
SEARCH = Arm(
    "streams/found_permutations_search",
    PRESET,
    MNIST | TWO_TASKS | {"first_seed": 100, "seeds": 2, "sweep": GRID},
    keep=("validation_matrix",),
)


def chosen() -> dict[str, Any]:
    """Returns the settings that the preset must have."""
    runs = SEARCH.runs()
    _, highest = best_settings(runs, final_validation)
    by_batch = by_swept(runs, "train.batch_size")
    bests = (best_settings(by_batch[size], final_validation) for size in sorted(by_batch))
    return [settings for settings, score in bests if score >= highest - SLACK][-1]


def at_the_end(results: adn.Results, run: Run) -> dict[str, Any]:
    found = {"found": run["clusters"][-1]} if "clusters" in run else {}
    return peak_memory(results, run) | found | {"final": run["average_accuracy"][-1]}


def by_seed(name: str, changes: dict[str, Any]) -> list[Arm]:
    """Makes an arm of each seed, so that its cost stands apart."""
    kept = ("forgetting", "live_parameters", "online_accuracy", "delays", "stretch_tasks")
    return [
        Arm(
            f"streams/{name}_seed{seed}",
            PRESET,
            MNIST | changes | {"first_seed": seed, "seeds": 1},
            at_the_end,
            kept,
        )
        for seed in range(3)
    ]


FOUND = by_seed("found_permutations", {})
TOLD = by_seed("told_permutations", controls.TOLD)
BANKS = [arm.measured(f"{arm.name}_bank", controls.bank) for arm in TOLD]
ARMS = [SEARCH, *FOUND, *TOLD, *BANKS]


def get_config() -> ConfigDict:
    return adn.preset(PRESET, MNIST)


def found_sentence() -> str:
    runs = runs_of_all(FOUND)
    seconds = max(arm.saved["core_seconds"] for arm in FOUND if arm.saved is not None)
    return (
        f"The seeds score {controls.listed(finals(runs), '.2f')}%, and find "
        f"{controls.listed([run['found'] for run in runs], '.0f')} tasks. They see "
        f"{controls.changes_seen(runs)} changes, after {controls.delays(runs)} rows. Each takes at "
        f"most {seconds / 60:.0f} core-minutes and "
        f"{max(run['peak_megabytes'] for run in runs) / 1000:.1f} GB.\n"
    )


def tables() -> Tables:
    table: list[list[object]] = [
        ["Method", "Final accuracy, %", "Online accuracy, %", "Parameters"]
    ]
    rows = {
        "ADN with `protect`, finding its tasks": FOUND,
        "The same net, told the boundaries": TOLD,
        "Control: a bank of 100 separate nets, told the boundaries": BANKS,
    }
    for label, arms in rows.items():
        runs = runs_of_all(arms)
        table.append([label, percent(runs), controls.online(runs), controls.parameters(runs)])
    table.append(["ADN with clustered contexts, in three passes (Iyer et al.)", 76.9, "", ""])
    return {"found permutations": table, "found permutations by seed": found_sentence()}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
