"""One pass over five pairs of classes, of which the net is told nothing.

    MNIST=FOLDER python -m experiments.streams.found_classes
    MNIST=FOLDER adn run experiments/streams/found_classes.py

Training takes about 30 core-minutes. The variable FASHION_MNIST names the second set's folder, if
it is not Debian's. `adn run` trains the preset `stream_classes` on MNIST.

A control is as good if its mean final accuracy over seeds 0 to 4 is at most 0.2 points below ours.
Settings come from the validation rows of seed 100: the ADN gets one setting for both sets, and
DER++ the best for each.
"""

from typing import Any, NamedTuple

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.runs import best_settings, final_validation, finals, percent
from experiments.common.tables import Tables, print_tables, size_text
from experiments.streams import controls
from experiments.streams.classes_in_turn import DERPP_GRID, ONE_SEED
from experiments.streams.data import FASHION, MNIST

PRESET = "stream_classes"
TASKS = 5
GRID = {"train.learning_rate": (1e-3, 3e-3), "task.subspace_centres": (8, 16, 32)}
KEPT = ("steps", "average_accuracy", "online_accuracy", "live_parameters", "clusters", "delays")
SMALL_BUFFER = 500


class Arms(NamedTuple):
    """The arms of one set of images."""

    search: Arm
    found: Arm
    told: Arm
    bank: Arm
    derpp_search: Arm
    derpp: Arm
    small_derpp: Arm


def derpp() -> dict[str, Any]:
    config = adn.preset(PRESET)
    rows = controls.bytes_on_stream(config, TASKS) // controls.STORED_ROW_BYTES
    same_stream = {"train.batch_size": config.train.batch_size, "record.evaluate": "all"}
    return (
        controls.derpp_at_equal_memory(config, TASKS)
        | same_stream
        | {"train.replay_capacity": rows}
    )


def arms_of(name: str, files: dict[str, str]) -> Arms:
    stem, by_validation = f"streams/found_{name}", ("validation_matrix",)
    told = Arm(f"{stem}_told", PRESET, files | controls.TOLD, keep=KEPT)
    derpp_search = Arm(
        f"{stem}_derpp_search",
        PRESET,
        lambda: files | derpp() | ONE_SEED | {"sweep": DERPP_GRID},
        keep=by_validation,
    )

    def tuned_derpp() -> dict[str, Any]:
        best, _ = best_settings(derpp_search.runs(), final_validation)
        return files | derpp() | best

    return Arms(
        Arm(f"{stem}_search", PRESET, files | ONE_SEED | {"sweep": GRID}, keep=by_validation),
        Arm(stem, PRESET, files, keep=KEPT),
        told,
        told.measured(f"{stem}_bank", controls.bank),
        derpp_search,
        Arm(f"{stem}_derpp", PRESET, tuned_derpp, keep=KEPT),
        Arm(
            f"{stem}_derpp_small",
            PRESET,
            lambda: tuned_derpp() | {"train.replay_capacity": SMALL_BUFFER},
            keep=KEPT,
        ),
    )


SETS = {"MNIST": arms_of("mnist", MNIST), "Fashion-MNIST": arms_of("fashion", FASHION)}
ARMS = [arm for arms in SETS.values() for arm in arms]


def get_config() -> ConfigDict:
    return SETS["MNIST"].found.config()


def chosen() -> dict[str, Any]:
    """Returns the settings that the preset must have."""
    runs = [run for arms in SETS.values() for run in arms.search.runs()]
    best, _ = best_settings(runs, final_validation)
    return best


def accuracy_table() -> list[list[object]]:
    def buffer(rows: int) -> str:
        return f"{size_text(rows * controls.STORED_ROW_BYTES)}: {rows:,} rows"

    rows = {
        "ADN with `protect` and `subspaces`, finding its tasks": (
            "found",
            size_text(controls.bytes_on_stream(get_config(), TASKS)),
        ),
        "The same net, told the boundaries": ("told", ""),
        "Control: a bank of 5 separate nets, told the boundaries": ("bank", ""),
        "Control: DER++ at equal memory": ("derpp", buffer(derpp()["train.replay_capacity"])),
        "Control: DER++ with a small buffer": ("small_derpp", buffer(SMALL_BUFFER)),
    }
    table: list[list[object]] = [["Method", *(f"{name}, %" for name in SETS), "Kept in all"]]
    for label, (field, kept) in rows.items():
        scores = [percent(getattr(arms, field).runs()) for arms in SETS.values()]
        table.append([label, *scores, kept])
    return table


def seed_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Images", "Seeds 0–4, %", "Online, %", "Tasks found", "Delay, rows", "Core-seconds a seed"]
    ]
    for name, arms in SETS.items():
        runs, saved = arms.found.runs(), arms.found.saved
        assert saved is not None
        seeds = controls.listed(finals(runs), ".2f")
        found = controls.listed([run["clusters"][-1] for run in runs], ".0f")
        seconds = round(saved["core_seconds"] / len(runs))
        table.append([name, seeds, controls.online(runs), found, controls.delays(runs), seconds])
    return table


def tables() -> Tables:
    return {"found classes": accuracy_table(), "found classes by seed": seed_table()}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
