"""Table C.1: how many of their most active neurons two tasks share, in the runs of Fig. 2.

    python -m experiments.dendrites.tableC1_overlap
    adn run experiments/dendrites/tableC1_overlap.py

It reads the run folders of Fig. 2, and trains those that are missing. Measuring then takes about 2
core-seconds. `adn run` trains the Parity1 ADNs, and records their activations.

`PUBLISHED` has the paper's overlaps for the pairs of tasks 01, 02, 03, 12, 13 and 23.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import train_missing
from experiments.common.measures import LAYERS
from experiments.common.runs import Run, Runs, by_variant
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check, Claim, check_tables
from experiments.dendrites.fig2_average_accuracy import PARITY_ADNS

COLUMNS = ("Parity1, layer 0", "Parity1, layer 1", "Parity2, layer 0", "Parity2, layer 1")
PUBLISHED = {
    "u_u": [
        (0, 0, 0, 0, 0, 0),
        (0.05, 0, 0, 0, 0, 0),
        (0.35, 0.15, 0, 0.35, 0.1, 0.55),
        (0.15, 0.05, 0.05, 0.2, 0.1, 0.3),
    ],
    "u_c": [
        (0.4, 0.35, 0.6, 0.2, 0.5, 0.25),
        (0.15, 0.2, 0.05, 0.1, 0, 0),
        (0.85, 0.85, 0.85, 0.8, 0.8, 0.8),
        (0.45, 0.55, 0.25, 0.65, 0.5, 0.4),
    ],
    "c_u": [
        (0, 0, 0, 0, 0, 0.1),
        (0, 0.1, 0.2, 0.2, 0.1, 0.3),
        (0.35, 0.2, 0, 0.45, 0.2, 0.3),
        (0.4, 0.25, 0.15, 0.45, 0.25, 0.35),
    ],
    "c_c": [
        (1, 1, 1, 1, 1, 1),
        (0.9, 0.95, 0.95, 0.9, 0.95, 0.95),
        (1, 1, 1, 1, 1, 1),
        (1, 1, 1, 1, 1, 1),
    ],
}


def overlap(results: adn.Results, run: Run) -> dict[str, Any]:
    """Measures the overlaps after the last task, as `[layer, task, task]`."""
    arrays = results.arrays(run)
    means = [arrays[f"task/mean_activation_{layer}"][-1] for layer in LAYERS]
    return {"overlap": [adn.probes.overlap(adn.probes.active_subnet(mean)) for mean in means]}


ARMS = [arm.measured(f"dendrites/tableC1_{name}", overlap) for name, arm in PARITY_ADNS.items()]


def get_config() -> ConfigDict:
    return ARMS[0].config()


def mean_overlaps(parity1: Runs, parity2: Runs, variant: str) -> np.ndarray:
    """Returns the means over the pairs of tasks, as `[seed, column]`."""
    first, second = np.triu_indices(4, 1)
    columns = []
    for runs in (parity1, parity2):
        overlaps = np.array([run["overlap"] for run in by_variant(runs)[variant]])
        columns.append(overlaps[:, :, first, second].mean(axis=-1))
    return np.concatenate(columns, axis=1)


def overlap_checks(parity1: Runs, parity2: Runs) -> Iterator[Check]:
    for variant, published in PUBLISHED.items():
        ours = mean_overlaps(parity1, parity2, variant).mean(axis=0)
        gap = np.abs(ours - np.mean(published, axis=1)).max()
        rule = f"{variant.upper()}: all four means are within 0.15 of the paper's"
        yield Check(rule, f"largest gap {gap:.2f}", gap <= 0.15)


def a9() -> Iterator[Check]:
    return overlap_checks(*(arm.runs() for arm in ARMS))


CLAIMS = (Claim("A9", "Tasks share few active neurons in U_U, and nearly all in C_C.", a9),)


def tables() -> Tables:
    table = [["Model", *COLUMNS]]
    for variant, published in PUBLISHED.items():
        ours = mean_overlaps(*(arm.runs() for arm in ARMS), variant)
        row = [variant.upper()]
        for seeds, pairs in zip(ours.T, published, strict=True):
            row.append(f"{adn.report.plus_minus(seeds)} ({np.mean(pairs):.2f})")
        table.append(row)
    return {"overlap": table} | check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    print_tables(tables())


if __name__ == "__main__":
    main()
