"""Figs. 3, 4, C.1, C.2 and C.4: the gates of each task's active neurons, in the runs of Fig. 2.

    python -m experiments.dendrites.fig3_4_gates
    adn run experiments/dendrites/fig3_4_gates.py

It reads the run folders of Fig. 2, and trains those that are missing. Measuring then takes about 1
core-second. `adn run` trains the Parity1 ADNs, and records their gates.

Published: a U_U neuron's gate ends high for one task and near 0.5 for the others, and a C_C
neuron's high for all. On Parity2, several U_U neurons open for more than one task.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import train_missing
from experiments.common.files import FIGURES
from experiments.common.measures import LAYERS, active_neurons
from experiments.common.runs import Run, Runs, by_variant
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check, Claim, check_tables
from experiments.dendrites.fig2_average_accuracy import PARITY_ADNS

OPEN_GATE = 0.75


def gates(results: adn.Results, run: Run) -> dict[str, Any]:
    """Reads the gates of each task's active neurons, as `[layer, task, neuron, context]`.

    The gates of the most active neuron's segments are `[layer, task, context, segment]`.
    """
    arrays = results.arrays(run)
    before, after, by_segment = [], [], []
    for layer in LAYERS:
        neurons = active_neurons(arrays, layer)
        readings = arrays[f"task/gates_{layer}"]
        before.append(readings[0].T[neurons])
        after.append(readings[-1].T[neurons])
        segment_gates = np.moveaxis(arrays[f"task/segment_gates_{layer}"][-1], -1, 0)
        by_segment.append(segment_gates[neurons[:, 0]])
    return {"gates_before": before, "gates_after": after, "segment_gates": by_segment}


SEQUENCES = {
    name: arm.measured(f"dendrites/fig3_4_{name}", gates) for name, arm in PARITY_ADNS.items()
}
ARMS = list(SEQUENCES.values())


def get_config() -> ConfigDict:
    return SEQUENCES["parity1"].config()


def own_and_other_gates(runs: Runs, variant: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the gates `[seed, layer, task, neuron]` in the task's context, and in the others."""
    after = np.array([run["gates_after"] for run in by_variant(runs)[variant]])
    is_own = np.broadcast_to(np.eye(4, dtype=bool)[:, None], after.shape)
    return after[is_own].reshape(after.shape[:-1]), after[~is_own].reshape(*after.shape[:-1], 3)


def fraction_open_twice(runs: Runs) -> float:
    own, others = own_and_other_gates(runs, "u_u")
    return float(np.mean((own > OPEN_GATE) & (others > OPEN_GATE).any(axis=-1)))


def gate_checks(parity1: Runs, parity2: Runs) -> Iterator[Check]:
    own, others = map(np.mean, own_and_other_gates(parity1, "u_u"))
    yield Check(
        f"U_U: the mean gate is over {OPEN_GATE} for its own task, and 0.4 to 0.6 for the others",
        f"{own:.2f}; {others:.2f}",
        own > OPEN_GATE and abs(others - 0.5) <= 0.1,
    )
    own, others = map(np.mean, own_and_other_gates(parity1, "c_c"))
    yield Check(
        f"C_C: it is over {OPEN_GATE} for both",
        f"{own:.2f}; {others:.2f}",
        min(own, others) > OPEN_GATE,
    )
    separate, sharing = fraction_open_twice(parity1), fraction_open_twice(parity2)
    yield Check(
        "U_U: the share of neurons open for a second task too is 10 points higher on Parity2",
        f"{sharing:.0%} against {separate:.0%}",
        sharing > separate + 0.1,
    )


def a11() -> Iterator[Check]:
    return gate_checks(*(arm.runs() for arm in ARMS))


CLAIMS = (Claim("A11", "A U_U neuron's gate opens for its own task, a C_C neuron's for all.", a11),)


def neuron_figure(runs: Runs) -> Figure:
    """Draws the first seed's gates, since neurons differ between seeds and cannot be averaged."""
    figure, axes = adn.report.panels(4, 4, size=(3, 2.1))
    for row, (variant, (run, *_)) in zip(axes, by_variant(runs).items(), strict=True):
        columns = itertools.product(LAYERS, ("before", "after"))
        for ax, (layer, when) in zip(row, columns, strict=True):
            image = adn.report.draw_gates(ax, run[f"gates_{when}"][layer])
            ax.set_title(f"{variant}, layer {layer}, {when} training", fontsize=9)
            ax.label_outer()
    figure.colorbar(image, ax=axes, label=f"gate (seed {run['seed']})", shrink=0.5)
    return figure


def segment_figure(runs: Runs) -> Figure:
    figure, axes = adn.report.panels(2, 4, size=(2.7, 2.4))
    for row, variant in zip(axes, ("u_u", "c_c"), strict=True):
        run = by_variant(runs)[variant][0]
        for task, ax in enumerate(row):
            image = ax.imshow(run["segment_gates"][0][task], vmin=0, vmax=1, cmap="PuOr_r")
            ax.set(xlabel="segment", ylabel="context", xticks=range(4), yticks=range(4))
            ax.set_title(f"{variant}: top neuron of task {task}", fontsize=9)
            ax.grid(False)
    label = f"gate of the segment (layer 0, seed {run['seed']})"
    figure.colorbar(image, ax=axes, label=label, shrink=0.7)
    return figure


def tables() -> Tables:
    return check_tables(CLAIMS)


def main() -> None:
    train_missing(ARMS)
    for sequence, arm in SEQUENCES.items():
        adn.report.save_figure(neuron_figure(arm.runs()), FIGURES / f"fig3_4_gates_{sequence}")
    adn.report.save_figure(
        segment_figure(SEQUENCES["parity1"].runs()), FIGURES / "fig3_4_segment_gates"
    )
    print_tables(tables())


if __name__ == "__main__":
    main()
