"""Times whole processes, with their peak memory, beside PyTorch on the same cores.

    python -m experiments.benchmarks.speed
    adn run experiments/benchmarks/speed.py

Measuring needs Linux and PyTorch. On two cores our processes take about 8 minutes, and PyTorch
adds 60 samples of up to 6 seconds, with their set-up. `adn run` trains the strategies, without
timing them.
"""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.baselines import BASELINES, time_pytorch
from experiments.benchmarks.processes import measure, timed_process
from experiments.benchmarks.saved import RESULTS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables

PATH = RESULTS / "speed.json"
REPEATS = 3
DEMO = "`adn run demo`"
U_U = {"variants": "u_u", "seeds": 2}
TWO_TASKS = U_U | {"task.num_tasks": 2, "train.max_epochs": 6, "train.target_accuracy": None}
STRATEGIES = ("replay", "reservoir", "derpp", "agem", "xdg", "si", "ewc")
# Each sweep has its preset, and its changes to that.
SWEEPS: dict[str, tuple[str, dict[str, Any]]] = {
    "`boolean_12`, `modular`, 1,024 seeds": ("boolean_12", {"variants": "modular", "seeds": 1024}),
    "`paper_parity1`, U_U, 8 seeds": ("paper_parity1", U_U | {"seeds": 8}),
    "`paper_parity1`, MLP, 2 seeds": ("paper_parity1", {"variants": "mlp", "seeds": 2}),
    **{
        f"`parity1`, U_U with `{name}`": ("parity1", TWO_TASKS | {"train.strategy": name})
        for name in STRATEGIES
    },
}


def get_config() -> ConfigDict:
    return adn.preset("parity1", TWO_TASKS | {"sweep": {"train.strategy": STRATEGIES}})


def time_demo() -> Figures:
    with tempfile.TemporaryDirectory() as out:
        _, figures = timed_process(["-m", "adn_jax", "run", "demo", "--quiet", "--out", out])
    return figures


def measurements() -> dict[str, Callable[[], Figures]]:
    """Lets the sides take turns, so that a drift of the machine's speed falls on all."""
    takers = {f"{DEMO}: ours, {repeat}": time_demo for repeat in range(REPEATS)}
    for name, sweep in SWEEPS.items():
        for repeat in range(REPEATS):
            takers[f"{name}: ours, {repeat}"] = partial(measure, "whole_run.time_sweep", *sweep)
            for label, compiled in BASELINES.items():
                takers[f"{name}: {label}, {repeat}"] = partial(time_pytorch, *sweep, compiled)
    return takers


def row(saved: dict[str, Figures], name: str) -> list[str]:
    def taken(side: str, figure: str) -> list[float]:
        return [saved[f"{name}: {side}, {repeat}"][figure] for repeat in range(REPEATS)]

    def median(side: str, figure: str) -> float:
        return statistics.median(taken(side, figure))

    ours, turns = median("ours", "seconds"), taken("ours", "seconds")
    beside_pytorch = ["", ""]
    if name != DEMO:
        # This assumes that PyTorch's runs spread over the cores without loss.
        epochs = median("ours", "epochs") / saved["environment"]["devices"]
        theirs = epochs * min(median(label, "epoch_seconds") for label in BASELINES)
        beside_pytorch = [f"{theirs:,.0f}", f"**{theirs / ours:.1f}×**"]
    seconds = f"{ours:.1f} ({min(turns):.1f}–{max(turns):.1f})"
    return [name, seconds, *beside_pytorch, f"{median('ours', 'peak_gb'):.2f}"]


def tables() -> Tables:
    saved = load(PATH)
    header = ["Work", "Ours, s (range)", "PyTorch, s", "Speed-up", "Our peak GB"]
    return {"speed": [header, *(row(saved, name) for name in (DEMO, *SWEEPS))]}


def main() -> None:
    take_missing(PATH, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
