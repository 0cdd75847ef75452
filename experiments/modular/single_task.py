"""One task at a time, on graphs of depth 1 to 4: is a modular net any better than a dense one?

    python -m experiments.modular.single_task
    adn run experiments/modular/single_task.py

Training takes about 31 core-minutes. `adn run` trains the modular net's grid on the deepest graph.

Published: on a single task, modularity without sharing generalises no better than a dense net.

Each net is tuned on each graph, on the seeds of `search`, and then trains as in
`comparison`. Two controls decide no verdict. The pruned net asks whether fewer weights alone would
do, and true routing shows what the modular net loses by having to find its wiring.
"""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.files import FIGURES
from experiments.common.tables import Tables, print_tables
from experiments.modular.comparison import ATTEMPTS, ONE_START, SCORES, Arms
from experiments.modular.search import (
    DECAY,
    FRACTION,
    GRIDS,
    INPUT_RATE,
    RATE,
    RATES,
    TUNING,
    VALIDATION,
    best_of,
    setting_cells,
)


class Net(NamedTuple):
    changes: dict[str, Any]
    grid: dict[str, tuple[float, ...]]


PRESET = "boolean_12"
GRAPHS = {f"depth {depth}": f"depth{depth}" for depth in (1, 2, 3, 4)}
# These grids reach further than those of `search`, at whose edges several graphs had their best.
WIDER_RATES = (*RATES, 0.3)
DENSE_GRID = {RATE: WIDER_RATES, DECAY: (1e-5, *GRIDS["dense"][DECAY], 0.03)}
MODULE_GRID = {RATE: WIDER_RATES, DECAY: GRIDS["shared"][DECAY]}
NETS = {
    "dense": Net({"variants": "dense"}, DENSE_GRID),
    "modular": Net({"variants": "modular"}, GRIDS["modular"] | MODULE_GRID),
    "pruned": Net({"variants": "dense", "model.pruning": 0.8}, DENSE_GRID),
    "true routing": Net({"variants": "modular", "model.true_routing": True}, MODULE_GRID),
}
JUDGED = ("dense", "modular")
# From half of this graph's rows, no net that must find its wiring beats a constant answer. A search
# there would choose by noise.
OWN_TUNING = {"depth 4": {FRACTION: 0.7}}


def graph_file(graph: str) -> Path:
    return Path(__file__).parent / "graphs" / f"{GRAPHS[graph]}.toml"


def _changes(graph: str, net: str) -> dict[str, Any]:
    return {"task.files": str(graph_file(graph))} | NETS[net].changes


def _name(graph: str, net: str) -> str:
    return f"modular/{GRAPHS[graph]}_{net.replace(' ', '_')}"


def search_of(graph: str, net: str) -> Arm:
    tuning = TUNING | OWN_TUNING.get(graph, {})
    changes = _changes(graph, net) | tuning | {"sweep": NETS[net].grid}
    return Arm(f"{_name(graph, net)}_search", PRESET, changes, keep=VALIDATION)


SEARCHES = {pair: search_of(*pair) for pair in itertools.product(GRAPHS, NETS)}


def arm_of(attempt: str, graph: str, net: str) -> Arm:
    suffix, repeats = ATTEMPTS[attempt]
    return Arm(
        f"{_name(graph, net)}{suffix}",
        PRESET,
        lambda: _changes(graph, net) | best_of(SEARCHES[graph, net])[0] | repeats,
        keep=(*SCORES, "constant_accuracy"),
    )


def arms_of(attempt: str, graph: str) -> Arms:
    return {net: arm_of(attempt, graph, net) for net in (NETS if attempt == ONE_START else JUDGED)}


STUDY = {attempt: {graph: arms_of(attempt, graph) for graph in GRAPHS} for attempt in ATTEMPTS}
ARMS = [
    *SEARCHES.values(),
    *(arm for graphs in STUDY.values() for arms in graphs.values() for arm in arms.values()),
]


def get_config() -> ConfigDict:
    return SEARCHES["depth 4", "modular"].config()


def tables() -> Tables:
    table = [["Graph", "Net", "Rate", "Input selection", "Decay", "Validation accuracy"]]
    for (graph, net), search in SEARCHES.items():
        values, accuracy = best_of(search)
        cells = setting_cells(values, (RATE, INPUT_RATE, DECAY))
        table.append([graph, net, *cells, f"{accuracy:.3f}"])
    return {"single-task search": table}


def scores_figure() -> Figure:
    figure, (axes,) = adn.report.panels(1, len(GRAPHS), (3.0, 2.9), sharey=True)
    for ax, (graph, arms) in zip(axes, STUDY[ONE_START].items(), strict=True):
        runs = [run | {"variant": net} for net, arm in arms.items() for run in arm.runs()]
        adn.report.draw_multi_task(ax, runs, "test_accuracy")
        ax.set(title=f"A graph of {graph}", xlabel="share of the rows that train")
        ax.label_outer()
    figure.suptitle("Single starts on one task")
    adn.report.legend_beside(figure)
    return figure


def main() -> None:
    train_missing(ARMS)
    adn.report.save_figure(scores_figure(), FIGURES / "boolean_single_task")
    print_tables(tables())


if __name__ == "__main__":
    main()
