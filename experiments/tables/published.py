"""`own_data` with no settings on six published tables, beside logistic or linear regression.

    TABLES=FOLDER python -m experiments.tables.published
    TABLES=FOLDER adn run experiments/tables/published.py

The folder holds these files as they are published: `penguins.csv`, `diamonds.csv` and
`raw/titanic.csv` (as `titanic.csv`) from github.com/mwaskom/seaborn-data, and `adult-train.csv`,
`wine.csv` and `mammography.csv` from github.com/jbrownlee/Datasets. The baselines need the extra
`benchmark`. Training takes about 7 core-minutes. `adn run` trains on the penguins.
"""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.runs import Run, by_variant, final_accuracy
from experiments.common.tables import Tables, print_tables

FOLDER = Path(os.environ.get("TABLES", "tables"))


class Published(NamedTuple):
    """A file and its label. `unusable` names the columns that a person would keep from a model."""

    file: str
    label: str
    unusable: tuple[str, ...] = ()


PUBLISHED = {
    "penguins": Published("penguins.csv", "species"),
    "Titanic": Published("titanic.csv", "survived", ("name", "ticket", "cabin")),
    "Adult": Published("adult-train.csv", "-1"),
    "wine": Published("wine.csv", "-1"),
    "mammography": Published("mammography.csv", "-1"),
    "diamonds": Published("diamonds.csv", "price"),
}


def baseline(table: Published, results: adn.Results, run: Run) -> dict[str, float]:
    """Scores scikit-learn on the run's split. It reads and encodes the file without our code."""
    from sklearn import linear_model, metrics  # pyright: ignore[reportMissingImports]

    has_header = table.label != "-1"
    frame = pd.read_csv(FOLDER / table.file, header=0 if has_header else None)
    y = frame.pop(table.label if has_header else frame.columns[-1]).to_numpy()
    x = pd.get_dummies(frame.drop(columns=list(table.unusable))).to_numpy(float)
    tasks = results.tasks(run)
    train, test = np.asarray(tasks.train.rows[0]), np.asarray(tasks.test.rows[0])
    deviation = np.nanstd(x[train], axis=0)
    x = np.nan_to_num((x - np.nanmean(x[train], axis=0)) / np.where(deviation > 0, deviation, 1))
    if run["score"] != "accuracy":
        model = linear_model.LinearRegression().fit(x[train], y[train])
        return {"baseline": float(model.score(x[test], y[test]))}
    found = linear_model.LogisticRegression(max_iter=2000).fit(x[train], y[train]).predict(x[test])
    return {
        "baseline": float(metrics.accuracy_score(y[test], found)),
        "balanced_baseline": float(metrics.balanced_accuracy_score(y[test], found)),
    }


ARMS = [
    Arm(
        f"tables/{name.lower()}",
        "own_data",
        {"task.files": str(FOLDER / table.file), "task.label_column": table.label},
        functools.partial(baseline, table),
        keep=("score", "average_accuracy", "balanced_accuracy", "test_rows"),
    )
    for name, table in PUBLISHED.items()
]


def get_config() -> ConfigDict:
    return ARMS[0].config()


def tables() -> Tables:
    table = [["Table", "Score", "Test rows", "Linear baseline", "`mlp`", "`u_u`"]]
    for name, arm in zip(PUBLISHED, ARMS, strict=True):
        mlp, dendrites = (by_variant(arm.runs())[variant] for variant in ("mlp", "u_u"))
        rows = f"{mlp[0]['test_rows'][0]:,}"
        scores = [[run["baseline"] for run in mlp], final_accuracy(mlp), final_accuracy(dendrites)]
        table.append([name, mlp[0]["score"], rows, *map(adn.report.plus_minus, scores)])
        if name == "mammography":
            scores = [[run["balanced_baseline"] for run in mlp]]
            scores += [[run["balanced_accuracy"] for run in own] for own in (mlp, dendrites)]
            table.append([name, "balanced accuracy", rows, *map(adn.report.plus_minus, scores)])
    return {"published tables": table}


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
