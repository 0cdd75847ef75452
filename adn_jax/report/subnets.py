"""Plots the overlaps of the tasks' subnets, and their gates."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from adn_jax.report.style import heat_map, panels


def draw_gates(ax: Axes, gates: ArrayLike) -> AxesImage:
    """Draws gates as an image, with a row per context and a column per neuron, grouped by task.

    Args:
        ax: The axes to draw on.
        gates: The gates of each task's active neurons, as `[task, neuron, context]`.

    Returns:
        The image, for a colour bar.

    >>> figure, axes = panels()
    >>> draw_gates(axes[0, 0], np.ones((2, 3, 2))).get_array().shape
    (2, 6)
    """
    tasks, neurons, contexts = np.shape(gates)
    rows = np.reshape(gates, (tasks * neurons, contexts)).T
    extent = (-0.5, tasks - 0.5, contexts - 0.5, -0.5)
    options: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest", "extent": extent}
    image = ax.imshow(rows, vmin=0, vmax=1, cmap="PuOr_r", **options)
    ax.vlines(np.arange(1, tasks) - 0.5, -0.5, contexts - 0.5, color="black", linewidth=0.8)
    ax.set(xlabel="active neurons of task", ylabel="context")
    ax.grid(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return image


def anatomy_figure(readings: dict[str, Any]) -> Figure:
    """Plots each layer's overlaps and, for an ADN, its gates before and after training."""
    moments = ["before", "after"] if readings["gates_after"] else []
    gated = (
        "layer" if len(readings["gates_after"]) == len(readings["overlap"]) else "dendrite layer"
    )
    figure, axes = panels(len(readings["overlap"]), 1 + len(moments), size=(3.7, 2.9))
    for layer, (row, overlap) in enumerate(zip(axes, readings["overlap"], strict=True)):
        heat_map(row[0], overlap, "overlap of active subnets")
        row[0].set(xlabel="task", ylabel="task", title=f"layer {layer}")
        for ax, moment in zip(row[1:], moments, strict=True):
            if layer >= len(readings["gates_after"]):  # Not every exposed layer has dendrites.
                ax.set_axis_off()
                continue
            figure.colorbar(draw_gates(ax, readings[f"gates_{moment}"][layer]), label="gate")
            ax.set_title(f"{gated} {layer}, {moment} training")
    return figure
