"""Times how long a large CSV takes to become tasks, against `pandas.read_csv`.

    python -m experiments.benchmarks.reading

Measuring takes about two minutes, and trains nothing. Times are CPU seconds, the best of five.

It imports a private function, since every public way to read a file also builds a model.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from adn_jax.config.file_tasks import DataCache, labelled_files
from adn_jax.config.schema import RULES


class Case(NamedTuple):
    name: str
    megabytes: int
    features: int
    decimals: int  # With 0, the features are pixels.
    delimiter: str = ","
    mark: str = "."


CASES = [
    Case("20 features, six decimals", 100, 20, 6),
    Case("784 pixels", 100, 784, 0),
    Case("semicolons, decimal commas", 100, 20, 6, ";", ","),
    Case("three decimals", 12, 20, 3),
    Case("the same rows, six decimals", 17, 20, 6),
    Case("fewer rows, six decimals", 12, 20, 6),
]


def write(case: Case, path: Path) -> None:
    rng = np.random.default_rng(0)
    shape = (2000, case.features)
    if case.decimals:
        x = rng.normal(scale=3, size=shape)
    else:
        x = rng.integers(256, size=shape) * (rng.random(shape) < 0.2)
    frame = pd.DataFrame(x).add_prefix("x").assign(label=rng.integers(10, size=len(x)))
    text = frame.to_csv(
        index=False, sep=case.delimiter, decimal=case.mark, float_format=f"%.{case.decimals}f"
    )
    header, rows = text.split("\n", 1)
    with path.open("w") as file:
        file.write(header + "\n")
        for _ in range(round(case.megabytes * 1e6 / len(rows))):
            file.write(rows)


def with_pandas(case: Case, path: Path) -> None:
    pd.read_csv(path, sep=case.delimiter, decimal=case.mark)


def as_tasks(case: Case, path: Path) -> None:
    unset = ("label_column", "task_column", "class_groups", "num_tasks", "split_seed")
    settings = {"task.files": [path], "task.train_fraction": 0.6, "task.standardise": False}
    settings |= RULES | {"train.loss": None}
    labelled_files(settings | {f"task.{key}": None for key in unset}, 0, DataCache())


def seconds(load: Callable[[Case, Path], None], case: Case, path: Path) -> float:
    started = time.process_time()
    load(case, path)
    return time.process_time() - started


def measure(case: Case, path: Path) -> tuple[float, float, float]:
    """Returns the seconds of pandas, our seconds, and our process's peak megabytes."""
    as_tasks(case, path)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    # They take turns, so that a busy spell of the machine slows both.
    times = [(seconds(with_pandas, case, path), seconds(as_tasks, case, path)) for _ in range(5)]
    theirs, ours = np.min(times, axis=0)
    return theirs, ours, peak


def main() -> None:
    print(f"{'table':28}{'MB':>5}{'pandas, s':>11}{'tasks, s':>10}{'ratio':>7}{'peak MB':>9}")
    # Each case gets a process, so that each has a peak of its own.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path = Path(folder, "table.csv")
        for case in CASES:
            write(case, path)
            theirs, ours, peak = fresh.submit(measure, case, path).result()
            size = path.stat().st_size / 1e6
            figures = f"{size:5.0f}{theirs:11.2f}{ours:10.2f}{ours / theirs:7.2f}{peak:9.0f}"
            print(f"{case.name:28}{figures}", flush=True)


if __name__ == "__main__":
    main()
