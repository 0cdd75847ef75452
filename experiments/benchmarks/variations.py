"""Times changed ADNs against the stock one.

    python -m experiments.benchmarks.variations
    adn run experiments/benchmarks/variations.py

Measuring takes about 2 minutes on two cores, and needs Linux. `adn run` trains them all, without
timing them.
"""

from collections.abc import Callable
from functools import partial

from ml_collections import ConfigDict

import adn_jax as adn
from experiments.benchmarks.processes import whole_run
from experiments.benchmarks.saved import BENCHMARKS, Figures, load, take_missing
from experiments.common.tables import Tables, print_tables

VARIATIONS = {
    "no change": {},
    "κ per layer, 2% and 1%": {"model.kappa": "0.02,0.01"},
    "gating by the maximum": {"model.gating": "max"},
    "gating by attention": {"model.gating": "attention"},
    "boosting at 1": {"model.boost": 1},
    "a cosine schedule": {"train.schedule": "cosine"},
    "clipping at 1": {"train.clip_norm": 1},
}
FIXED_LENGTH = {"variants": "u_u", "seeds": 2, "train.target_accuracy": None, "train.max_epochs": 8}
SKIPPED_EPOCHS = 1


def get_config() -> ConfigDict:
    variations = [{"name": name} | changes for name, changes in VARIATIONS.items()]
    return adn.preset("parity1", FIXED_LENGTH | {"sweep": variations})


def measurements() -> dict[str, Callable[[], Figures]]:
    return {
        f"ADN, {name}": partial(whole_run, "parity1", FIXED_LENGTH | changes, SKIPPED_EPOCHS)
        for name, changes in VARIATIONS.items()
    }


def tables() -> Tables:
    saved = load(BENCHMARKS)
    table = [["Parity1 U_U with", "Engine", "Seconds an epoch", "Against the stock ADN"]]
    stock = saved["ADN, no change"]["epoch_seconds"]
    for name in VARIATIONS:
        own = saved[f"ADN, {name}"]
        seconds = own["epoch_seconds"]
        table.append([name, own["engine"], f"{seconds:.3f}", f"{seconds / stock:.2f}×"])
    return {"variations": table}


def main() -> None:
    take_missing(BENCHMARKS, measurements())
    print_tables(tables())


if __name__ == "__main__":
    main()
