"""Times whole processes against version 0.2 on the same machine, and beside PyTorch.

    python -m experiments.benchmarks.releases
    adn run experiments/benchmarks/releases.py

Measuring takes about 95 minutes on two cores, mostly for the old version. It needs Linux, PyTorch
and a clone with its history. `adn run` trains the strategies, without timing them.
"""

import functools
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.baselines import BASELINES, time_pytorch
from experiments.benchmarks.comparison import U_U
from experiments.benchmarks.processes import timed_process, whole_run
from experiments.benchmarks.saved import RESULTS, Figures, load, take_missing
from experiments.common.files import ROOT
from experiments.common.tables import Tables, print_tables

PATH = RESULTS / "releases.json"
OLD_COMMIT = "5ed0c04"
REPEATS = 3


class Work(NamedTuple):
    """A sweep, and how many times faster than in version 0.2 it is meant to be."""

    preset: str
    changes: dict[str, Any]
    target: float
    pytorch_target: float | None = None


TWO_TASKS = {"task.num_tasks": 2, "train.max_epochs": 6, "train.target_accuracy": None}
STRATEGIES = {"replay": 5, "reservoir": 5, "derpp": 5, "agem": 5, "xdg": 5, "si": 3, "ewc": 3}
DEMO = "`adn run demo`"
WORK = {
    DEMO: Work("demo", {}, 1.3),
    "Modular nets, 1,024 seeds": Work("boolean_12", {"variants": "modular", "seeds": 1024}, 1.5),
    "Parity1 U_U, 8 seeds": Work("parity1", U_U | {"seeds": 8}, 1.4),
    "Parity1 MLP, 2 seeds": Work("parity1", {"variants": "mlp", "seeds": 2}, 1.5, 1.2),
    **{
        f"Parity1 U_U with `{name}`": Work(
            "parity1", U_U | TWO_TASKS | {"train.strategy": name}, target
        )
        for name, target in STRATEGIES.items()
    },
}


def get_config() -> ConfigDict:
    sweep = {"sweep": {"train.strategy": tuple(STRATEGIES)}}
    return adn.preset("parity1", U_U | TWO_TASKS | sweep)


def time_work(name: str, **variables: str) -> Figures:
    if name != DEMO:
        return whole_run(WORK[name].preset, WORK[name].changes, **variables)
    with tempfile.TemporaryDirectory() as out:
        command = ["-P", "-m", "adn_jax", "run", "demo", "--quiet", "--out", out]
        return timed_process(command, **variables)[1]


def time_old_version(name: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        command = ["git", "-C", ROOT, "archive", OLD_COMMIT, "adn_jax"]
        archive = subprocess.run(command, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        return time_work(name, PYTHONPATH=folder)


def measurements() -> dict[str, Callable[[], Figures]]:
    """Lets the sides take turns, so that a drift of the machine's speed falls on all."""
    takers = {}
    for name, (preset, changes, *_) in WORK.items():
        for repeat in range(REPEATS):
            takers[f"{name}: old, {repeat}"] = functools.partial(time_old_version, name)
            takers[f"{name}: new, {repeat}"] = functools.partial(time_work, name)
            for label, compiled in BASELINES.items() if name != DEMO else ():
                takers[f"{name}: {label}, {repeat}"] = functools.partial(
                    time_pytorch, preset, changes, compiled
                )
    return takers


def _verdict(ratio: float, target: float) -> str:
    return f"{target}×: {'met' if ratio >= target else 'missed'}"


def row(saved: dict[str, Figures], name: str) -> list[object]:
    def taken(side: str) -> list[Figures]:
        return [figures for key, figures in saved.items() if key.startswith(f"{name}: {side},")]

    def median(side: str, figure: str) -> float:
        return statistics.median(figures[figure] for figures in taken(side))

    old, new, target = median("old", "seconds"), median("new", "seconds"), WORK[name].target
    turns = zip(taken("old"), taken("new"), strict=True)
    by_turn = [before["seconds"] / now["seconds"] for before, now in turns]
    beside_pytorch = ""
    if baselines := [label for label in BASELINES if taken(label)]:
        epochs = median("new", "epochs") / saved["environment"]["devices"]
        seconds = epochs * min(median(label, "epoch_seconds") for label in baselines)
        beside_pytorch = f"{seconds / new:.1f}×"
        if pytorch_target := WORK[name].pytorch_target:
            beside_pytorch += f" ({_verdict(seconds / new, pytorch_target)})"
    return [
        name,
        f"{old:.1f}",
        f"{new:.1f}",
        f"**{old / new:.2f}×** ({min(by_turn):.2f}–{max(by_turn):.2f})",
        _verdict(old / new, target),
        beside_pytorch,
        f"{median('old', 'peak_gb'):.2f}, {median('new', 'peak_gb'):.2f}",
    ]


def tables() -> Tables:
    saved = load(PATH)
    header = ["Work", "Version 0.2, s", "Now, s", "Speed-up (range)", "Target", "Over PyTorch"]
    rows = [row(saved, name) for name in WORK]
    return {"releases": [[*header, "Peak GB: 0.2, now"], *rows]}


def main() -> None:
    take_missing(PATH, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
