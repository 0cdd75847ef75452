"""Times the reading of a 100 MB table, and the memory that predicting takes against its rows.

    python -m experiments.benchmarks.large_tables
    adn run experiments/benchmarks/large_tables.py --config.task.files=TABLE

Measuring takes about two minutes, and needs Linux. `adn run` trains the net that predicts.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.processes import timed_process
from experiments.benchmarks.saved import RESULTS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables

PATH = RESULTS / "large_tables.json"
COLUMNS = 20
ROWS_OF_100_MB = 525_000


def get_config() -> ConfigDict:
    return adn.preset("own_data", {"variants": "mlp", "seeds": 1, "train.max_epochs": 1})


def write_table(path: Path, rows: int, classes: int = 2) -> None:
    """Writes in parts, since a child's peak memory starts from that of this process."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, 25_000):
        x = rng.normal(size=(min(25_000, rows - start), COLUMNS)).round(6)
        frame = pd.DataFrame(x).add_prefix("x").assign(label=rng.integers(classes, size=len(x)))
        frame.to_csv(path, mode="a", header=not start, index=False)


def command(*arguments: object) -> Figures:
    return timed_process(["-m", "adn_jax", *map(str, arguments)])[1]


def time_planning(rows: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "table.csv"), rows)
        return command("run", __file__, f"--config.task.files={path}", "--dry-run", "--quiet")


def time_predicting(rows: int, classes: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        table, new, run = (Path(folder, name) for name in ("table.csv", "new.csv", "run"))
        write_table(table, 20_000, classes)
        write_table(new, rows, classes)
        command("run", __file__, f"--config.task.files={table}", "--out", run, "--quiet")
        return command("predict", run, new, "--out", "/dev/null", "--quiet")


def measurements() -> dict[str, Callable[[], Figures]]:
    sizes = [(500_000, 2), (1_000_000, 2), (10_000, 1000), (20_000, 1000)]
    return {
        "`adn run --dry-run`, 1,000 rows": partial(time_planning, 1000),
        f"the same, {ROWS_OF_100_MB:,} rows (100 MB)": partial(time_planning, ROWS_OF_100_MB),
        **{
            f"`adn predict`, {rows:,} rows, {classes:,} classes": partial(
                time_predicting, rows, classes
            )
            for rows, classes in sizes
        },
    }


def tables() -> Tables:
    saved, table = load(PATH), [["Command", "Seconds", "Peak GB"]]
    for name in measurements():
        table.append([name, f"{saved[name]['seconds']:.1f}", f"{saved[name]['peak_gb']:.2f}"])
    return {"large tables": table}


def main() -> None:
    take_missing(PATH, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
