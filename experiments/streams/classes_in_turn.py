"""Five pairs of classes in turn, with no stored rows and no task given in testing.

    MNIST=FOLDER python -m experiments.streams.classes_in_turn
    MNIST=FOLDER adn run experiments/streams/classes_in_turn.py

Training takes about 54 core-minutes. The variable FASHION_MNIST names the second set's folder, if
it is not Debian's. `adn run` trains the preset `class_incremental` on MNIST.

A control is as good if its mean final accuracy over seeds 0 to 4 is at most 0.2 points below ours.
Settings come from the validation rows of seed 100: the ADN gets one setting for both sets, and
DER++ and `lda` the best for each.
"""

from typing import Any, NamedTuple

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.measures import peak_memory
from experiments.common.runs import best_settings, final_validation, finals, percent
from experiments.common.tables import Tables, print_tables, size_text
from experiments.streams import controls
from experiments.streams.data import FASHION, MNIST

PRESET = "class_incremental"
# All are on MNIST, from van de Ven, Li and Tolias (2021).
PUBLISHED = {
    "Streaming LDA (van de Ven et al.)": 87.30,
    "A generative model per class (van de Ven et al.)": 93.79,
    "Joint training (van de Ven et al.)": 98.23,
}
ONE_SEED = {"first_seed": 100, "seeds": 1}
GRID = {"task.subspace_centres": (8, 16, 32)}
DERPP_GRID = {"train.learning_rate": (3e-4, 1e-3), "train.derpp_alpha": (0.03, 0.3)}
KEPT = ("average_accuracy", "task_inference", "live_parameters")
LDA_UNITS, LDA_GRID = (2048, 8192), {"train.lda_shrinkage": (0.001, 0.03, 0.3)}


class Arms(NamedTuple):
    """The arms of one set of images."""

    search: Arm
    ours: Arm
    nearest_mean: Arm
    bank: Arm
    derpp_search: Arm
    derpp: Arm
    small_lda_search: Arm
    small_lda: Arm
    large_lda_search: Arm
    large_lda: Arm


def lda_arms(name: str, files: dict[str, str], units: int) -> tuple[Arm, Arm]:
    changes = files | controls.random_units(units)
    grid = changes | ONE_SEED | {"sweep": LDA_GRID}
    search = Arm(f"{name}_search", PRESET, grid, keep=("validation_matrix",))

    def tuned() -> dict[str, Any]:
        best, _ = best_settings(search.runs(), final_validation)
        return changes | best

    return search, Arm(name, PRESET, tuned, keep=KEPT)


def arms_of(name: str, files: dict[str, str]) -> Arms:
    stem, by_validation = f"streams/classes_{name}", ("validation_matrix",)
    ours = Arm(stem, PRESET, files, peak_memory, KEPT)

    def derpp() -> dict[str, Any]:
        changes = controls.derpp_at_equal_memory(adn.preset(PRESET), 5)
        return files | changes | {"train.max_epochs": 3}

    derpp_search = Arm(
        f"{stem}_derpp_search",
        PRESET,
        lambda: derpp() | ONE_SEED | {"sweep": DERPP_GRID},
        keep=by_validation,
    )

    def tuned_derpp() -> dict[str, Any]:
        best, _ = best_settings(derpp_search.runs(), final_validation)
        return derpp() | best

    return Arms(
        Arm(f"{stem}_search", PRESET, files | ONE_SEED | {"sweep": GRID}, keep=by_validation),
        ours,
        Arm(f"{stem}_mean", PRESET, files | {"task.inference": "mean"}, keep=KEPT),
        ours.measured(f"{stem}_bank", controls.bank),
        derpp_search,
        Arm(f"{stem}_derpp", PRESET, tuned_derpp, keep=KEPT),
        *(arm for units in LDA_UNITS for arm in lda_arms(f"{stem}_lda_{units}", files, units)),
    )


SETS = {"MNIST": arms_of("mnist", MNIST), "Fashion-MNIST": arms_of("fashion", FASHION)}
ARMS = [arm for arms in SETS.values() for arm in arms]


def get_config() -> ConfigDict:
    return SETS["MNIST"].ours.config()


def chosen() -> dict[str, Any]:
    """Returns the settings that the preset must have."""
    runs = [run for arms in SETS.values() for run in arms.search.runs()]
    best, _ = best_settings(runs, final_validation)
    return best


def accuracy_table() -> list[list[object]]:
    mnist = SETS["MNIST"]
    config = mnist.ours.config()
    rows = {
        "ADN with `protect` and `subspaces`": (
            "ours",
            size_text(controls.bytes_per_task(config)),
        ),
        "The same with the nearest mean": (
            "nearest_mean",
            size_text(controls.bytes_per_task(mnist.nearest_mean.config())),
        ),
        "Control: a bank of 5 separate nets": ("bank", controls.kept_by_bank(config)),
        "Control: DER++ at equal memory": ("derpp", controls.kept_by_derpp(mnist.derpp.config())),
    }
    for field, units in zip(("small_lda", "large_lda"), LDA_UNITS, strict=True):
        rows[f"Control: {units:,} random units with `lda`"] = field, controls.kept_by_lda(units)
    table: list[list[object]] = [
        ["Method", *(f"{name}, %" for name in SETS), "Parameters", "Kept per task"]
    ]
    for label, (field, kept) in rows.items():
        by_set = [getattr(arms, field).runs() for arms in SETS.values()]
        table.append([label, *map(percent, by_set), controls.parameters(by_set[0]), kept])
    return table + [[label, f"{final:.2f}", "", "", ""] for label, final in PUBLISHED.items()]


def seed_table() -> list[list[object]]:
    table: list[list[object]] = [
        ["Images", "Seeds 0–4, %", "Task inferred rightly", "Core-seconds a seed"]
    ]
    for name, arms in SETS.items():
        runs, saved = arms.ours.runs(), arms.ours.saved
        assert saved is not None
        scores = finals(runs)
        right = [share for run in runs for share in run["task_inference"][-1]]
        seeds = ", ".join(f"{final:.2f}" for final in scores)
        seconds = round(saved["core_seconds"] / len(runs))
        table.append([name, seeds, f"{100 * sum(right) / len(right):.1f}%", seconds])
    return table


def tables() -> Tables:
    return {"classes in turn": accuracy_table(), "classes in turn by seed": seed_table()}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
