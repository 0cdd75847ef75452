"""Other methods on the same codes of CIFAR-100's patches, and what the codes owe their worth to.

    CIFAR=FOLDER python -m experiments.images.same_features
    CIFAR=FOLDER adn run experiments/images/same_features.py

Training takes about 100 core-minutes. `adn run` trains `lda` on these features.

The codes have 1,024 filters. The preset's sums outweigh the training images, so there a buffer of
equal memory would hold them all. Each method's settings come from held-out training rows of seed
100, which span all classes. A method adds something if its mean final accuracy over seeds 0 to 2 is
more than 0.5 points above that of `lda`.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, Changes, train_missing
from experiments.common.files import FIGURES, RUNS
from experiments.common.memory import FLOAT_BYTES, sums_bytes
from experiments.common.runs import Runs, best_settings, final_validation, finals, percent
from experiments.common.tables import Tables, print_tables, size_text
from experiments.images import cold_start
from experiments.images.cold_start import CIFAR, HELD_OUT, PRESET, SEEDS

FILTERS, FEW_FILTERS = 1024, 256
CLASSES, STEPS, PIXELS = 100, 10, 32 * 32 * 3
IMAGES_BYTES = 50_000 * PIXELS
# DER++ is charged an image, a label and the logits, although our buffer holds the larger features.
STORED_ROW_BYTES = PIXELS + 1 + FLOAT_BYTES * CLASSES
NEURONS, HIDDEN = 64, 512  # Those of a task in the ADN, and of the MLP.
KEPT = ("average_accuracy", "test_accuracy", "incremental_accuracy", "live_parameters")
VALIDATION = ("validation_matrix", "validation_accuracy")
CODES = CIFAR | {"task.patch_filters": FILTERS}
PLAIN = "parity1"  # This preset leaves every key that matters here at its default.


def kept_by_lda(filters: int) -> int:
    return sums_bytes(864 + 4 * filters, CLASSES)


def search(name: str, preset: str, changes: Changes, grid: Changes) -> Arm:
    on_one_seed = {"first_seed": HELD_OUT["first_seed"], "seeds": 1, "sweep": grid}
    return Arm(f"images/{name}_search", preset, changes | on_one_seed, keep=VALIDATION)


def chosen(searches: Sequence[Arm]) -> Changes:
    return best_settings([run for arm in searches for run in arm.runs()], final_validation)[0]


def reported(name: str, preset: str, changes: Changes, *searches: Sequence[Arm]) -> Arm:
    """Returns the arm of the reported seeds, with the best settings of each of the `searches`."""

    def tuned() -> Changes:
        return functools.reduce(dict.__or__, map(chosen, searches), changes | {"seeds": len(SEEDS)})

    return Arm(f"images/{name}", preset, tuned, keep=KEPT)


@functools.lru_cache(len(SEEDS))
def tasks_of_lda(seed: int) -> adn.tasks.Tasks:
    """Returns the very tasks that `lda` had, so that all other methods share one computation."""
    arm = LDA if seed in SEEDS else LDA_SEARCH[0]
    results = adn.run(arm.config(), RUNS / arm.name)
    return results.tasks(next(run for run in results.runs if run["seed"] == seed))


ON_CODES = {
    "task.source": tasks_of_lda,
    "task.scenario": "class",
    "train.batch_size": 128,
    "train.target_accuracy": None,
}
TOLD = {"task.scenario": "task"}
LINEAR = ON_CODES | {"variants": "linear", "train.strategy": "lda", "train.max_epochs": 1}
BY_GRADIENT = ON_CODES | {
    "task.task_vector": "none",
    "train.max_epochs": 10,
    "train.schedule": "cosine",
    "train.betas": (0.9, 0.999),
}
PROTECTED = BY_GRADIENT | {
    "variants": "u_u",
    "task.context": "one_hot",
    "model.hidden": (STEPS * NEURONS,),
    "model.kappa": 1 / STEPS,
    "model.segments": 1,
    "model.weight_sparsity": 0.0,
    "model.dendrite_sparsity": 0.0,
    "model.context_density": 1.0,
    "train.strategy": "protect",
    "train.protect_neurons": NEURONS,
    "train.protect_candidates": NEURONS,
}
MLP = BY_GRADIENT | {"variants": "mlp", "model.hidden": (HIDDEN,)}
REPLAYED = MLP | {
    "train.strategy": "derpp",
    "train.replay_capacity": kept_by_lda(FILTERS) // STORED_ROW_BYTES,
    "train.max_epochs": 5,
    "train.weight_decay": 0.1,
}
AT_ONCE = MLP | {"train.protocol": "multi_task", "train.batch_size": 16}  # That is, of each task.
RATE, DECAY, ALPHA = "train.learning_rate", "train.weight_decay", "train.derpp_alpha"
GRID = {RATE: (3e-4, 1e-3), DECAY: (0.1, 1.0)}

# Where the best of a grid lies at its edge, a second one goes on from there.
LDA_SEARCH = [
    search("lda", PRESET, CODES | HELD_OUT, cold_start.GRID),
    search("lda_further", PLAIN, LINEAR, {"train.lda_shrinkage": (0.001, 0.003)}),
]
ADN_SEARCH = [
    search("adn", PLAIN, PROTECTED | TOLD, GRID),
    search("adn_further", PLAIN, PROTECTED | TOLD, {RATE: (3e-3, 1e-2), DECAY: (1.0,)}),
]
JOINT_SEARCH = [
    search("joint", PLAIN, AT_ONCE, GRID),
    search("joint_further", PLAIN, AT_ONCE, {RATE: (3e-4,), DECAY: (0.01,)}),
]
DERPP_SEARCH = [
    search("derpp", PLAIN, REPLAYED, {RATE: (1e-3, 3e-3), ALPHA: (0.03, 0.3)}),
    search("derpp_further", PLAIN, REPLAYED, {RATE: (3e-3, 1e-2), ALPHA: (1.0,)}),
]

LDA = reported("lda", PRESET, CODES, LDA_SEARCH)
RELU = reported("relu", PRESET, CODES | {"task.patch_threshold": 0.0}, LDA_SEARCH)
RANDOM = reported("random_filters", PRESET, CODES | {"task.patch_rounds": 0}, LDA_SEARCH)
FEW = reported("few_filters", PRESET, CIFAR | {"task.patch_filters": FEW_FILTERS}, LDA_SEARCH)
ADN = reported("adn", PLAIN, PROTECTED | {"task.inference": "lda"}, ADN_SEARCH, LDA_SEARCH)
ADN_TOLD = reported("adn_told", PLAIN, PROTECTED | TOLD, ADN_SEARCH)
LDA_TOLD = reported("lda_told", PLAIN, LINEAR | TOLD, LDA_SEARCH)
DERPP = reported("derpp", PLAIN, REPLAYED, DERPP_SEARCH)
JOINT = reported("joint", PLAIN, AT_ONCE, JOINT_SEARCH)
ARMS = [*LDA_SEARCH, *ADN_SEARCH, *DERPP_SEARCH, *JOINT_SEARCH]
ARMS += [LDA, ADN, ADN_TOLD, LDA_TOLD, DERPP, JOINT, RELU, RANDOM, FEW]


def get_config() -> ConfigDict:
    return LDA.config()


class Result(NamedTuple):
    """A method's runs, and the bytes that it keeps beside its net."""

    runs: Runs
    beside_net: int

    @property
    def kept(self) -> int:
        return FLOAT_BYTES * self.runs[0]["live_parameters"] + self.beside_net


def methods() -> dict[str, Result]:
    sums, rows = kept_by_lda(FILTERS), REPLAYED["train.replay_capacity"]
    return {
        "`linear` with `lda`": Result(LDA.runs(), sums),
        "ADN with `protect`, and `lda` to infer the task": Result(ADN.runs(), sums),
        f"MLP with DER++ and {rows:,} rows": Result(DERPP.runs(), rows * STORED_ROW_BYTES),
        "MLP on all classes at once": Result(JOINT.runs(), IMAGES_BYTES),
    }


def method_table() -> list[list[object]]:
    told = {
        "Told the task: `linear` with `lda`": Result(LDA_TOLD.runs(), kept_by_lda(FILTERS)),
        "Told the task: ADN with `protect`": Result(ADN_TOLD.runs(), 0),
    }
    table: list[list[object]] = [["Method", "Final, %", "Average incremental, %", "Kept"]]
    for label, result in (methods() | told).items():
        key = "incremental_accuracy"
        incremental = percent(result.runs, key) if result.runs[0].get(key) else ""
        table.append([label, percent(result.runs), incremental, size_text(result.kept)])
    return table


def ablation_table() -> list[list[object]]:
    arms = {
        "Learned filters, and winners": LDA,
        "A plain ReLU in place of the winners": RELU,
        "Random filters": RANDOM,
        f"{FEW_FILTERS} filters in place of {FILTERS:,}": FEW,
    }
    table: list[list[object]] = [["Codes", "Final, %", "Change by class order"]]
    for label, arm in arms.items():
        changes = ", ".join(f"{gap:+.2f}" for gap in finals(arm.runs()) - finals(LDA.runs()))
        table.append([label, percent(arm.runs()), "" if arm is LDA else changes])
    return table


def tables() -> Tables:
    return {"same features": method_table(), "patch ablations": ablation_table()}


def draw() -> None:
    most = adn.preset(PRESET).task.patch_filters
    widths = {FEW_FILTERS: FEW.runs(), FILTERS: LDA.runs(), most: cold_start.runs_of(STEPS)}
    by_width = {filters: Result(runs, kept_by_lda(filters)) for filters, runs in widths.items()}
    lines = {label.replace("`", ""): [result] for label, result in methods().items()}
    lines["linear with lda"] = list(by_width.values())
    figure, ((ax,),) = adn.report.panels(size=(7.5, 3.5))

    def point(result: Result) -> tuple[float, float]:
        return result.kept / 1e6, finals(result.runs).mean()

    for label, style in adn.report.styles(lines).items():
        spreads = [finals(result.runs).std(ddof=1) for result in lines[label]]
        ax.errorbar(*zip(*map(point, lines[label]), strict=True), spreads, label=label, **style)
    for filters, result in by_width.items():
        above = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
        ax.annotate(f"{filters:,} filters", point(result), fontsize="small", **above)
    label = f"the training images, {IMAGES_BYTES / 1e6:.0f} MB"
    ax.axvline(IMAGES_BYTES / 1e6, color="grey", linestyle=":", label=label)
    ax.set(xscale="log", xlabel="MB kept", ylabel="final test accuracy, %")
    ax.set(title="CIFAR-100 in ten steps")
    ax.margins(0.12)
    adn.report.legend_beside(figure)
    adn.report.save_figure(figure, FIGURES / "cold_start_memory")


def main() -> None:
    train_missing(ARMS)
    draw()
    print_tables(tables())


if __name__ == "__main__":
    main()
