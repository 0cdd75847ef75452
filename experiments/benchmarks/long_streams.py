"""Times a stream with ten times the rows, and with ten times the tasks.

    MNIST=FOLDER python -m experiments.benchmarks.long_streams
    MNIST=FOLDER adn run experiments/benchmarks/long_streams.py

Measuring takes about 7 minutes on one core, and needs Linux. `adn run` trains the shortest stream,
without timing it.
"""

import time
from functools import partial
from typing import Any

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.processes import cores, measure
from experiments.benchmarks.saved import RESULTS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables
from experiments.streams.data import MNIST

PATH = RESULTS / "long_streams.json"
# The net and the room stay the same, so that only the stream grows.
FIXED = {
    "seeds": 1,
    "task.max_clusters": 200,
    "model.hidden": (2048, 2048),
    "record.weights": False,
}
NETS = {
    "ADN with `protect`": {
        "model.kappa": 10 / 2048,
        "train.protect_neurons": 10,
        "train.protect_candidates": 10,
    },
    "MLP of 2×256": {"variants": "mlp", "model.hidden": (256, 256), "train.strategy": "none"},
}
SIZES = ((20, 5000), (20, 50_000), (200, 5000))  # These are tasks, and the rows of each.


def config_of(net: str, tasks: int, rows: int) -> ConfigDict:
    size = {"task.num_tasks": tasks, "task.visit_rows": rows}
    return adn.preset("stream_permuted", MNIST | FIXED | NETS[net] | size)


def get_config() -> ConfigDict:
    return config_of(next(iter(NETS)), *SIZES[0])


def time_stream(net: str, tasks: int, rows: int) -> Figures:
    """Times a run from its first test, which leaves out reading and compiling, to its end."""
    moments: list[float] = []

    def note(*_: Any) -> None:
        moments.append(time.perf_counter())

    (run,) = adn.run(config_of(net, tasks, rows), quiet=True, on_scalars=note).runs
    return {"stream_seconds": time.perf_counter() - moments[0], "found": run["clusters"][-1]}


def name_of(net: str, tasks: int, rows: int) -> str:
    return f"{net}, {tasks} tasks of {rows} rows"


def tables() -> Tables:
    saved = load(PATH)
    table = [["Seconds", *(f"{tasks} tasks of {rows:,} rows" for tasks, rows in SIZES)]]
    for net in NETS:
        first, *others = (saved[name_of(net, *size)]["stream_seconds"] for size in SIZES)
        table.append([net, f"{first:.1f}", *(f"{own:.1f} ({own / first:.1f}×)" for own in others)])
    return {"long streams": table}


def main() -> None:
    on_one_core = partial(measure, "long_streams.time_stream", on_cores=cores()[:1])
    cases = [(net, *size) for net in NETS for size in SIZES]
    take_missing(PATH, {name_of(*case): partial(on_one_core, *case) for case in cases})
    print_tables(tables())


if __name__ == "__main__":
    main()
