"""Figs. 5 and C.3: DWM and DAM of each task's active neurons on Parity1, for seed 0."""

import numpy as np

from adn_jax.report.style import PALETTE, panels
from experiments.harness import save
from experiments.studies.parity import PROBED

VIEWS = {
    "dwm": "DWM",
    "dam": "DAM, the task's own context",
    "dam_in_training": "DAM, the context in training",
}
for layer in (0, 1):
    figure, axes = panels(2, 3, size=(3.9, 2.8))
    for row, variant in zip(axes, ("u_u", "c_c"), strict=True):
        run = PROBED["parity1"].runs(variant)[0]
        for ax, (view, label) in zip(row, VIEWS.items(), strict=True):
            for task, history in enumerate(run[f"{view}_history"][layer]):
                ax.plot(history, color=PALETTE[task], label=f"neurons of task {task}")
            for switch in np.cumsum(run["epochs"])[:-1]:
                ax.axvline(switch, color="grey", linestyle=":")
            ax.set(
                xlabel="epoch (dotted: task switch)",
                ylabel=label,
                title=f"{variant}, layer {layer}",
            )
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    save(figure, f"fig5_dendrite_movement_layer{layer}")
