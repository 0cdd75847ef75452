"""Figs. 3, 4, C.1, C.2 and C.4: the gates of each task's active neurons, for seed 0."""

import itertools

from adn_jax.report.style import panels
from adn_jax.report.subnets import draw_gates
from experiments.harness import save
from experiments.studies.parity import ADNS, PROBED

for sequence, study in PROBED.items():
    figure, axes = panels(4, 4, size=(3, 2.1))
    for row, variant in zip(axes, ADNS, strict=True):
        run = study.runs(variant)[0]
        for ax, (layer, when) in zip(
            row, itertools.product((0, 1), ("before", "after")), strict=True
        ):
            image = draw_gates(ax, run[f"gates_{when}"][layer])
            ax.set_title(f"{variant}, layer {layer}, {when} training", fontsize=9)
            ax.label_outer()
    figure.colorbar(image, ax=axes, label="gate", shrink=0.5)
    save(figure, f"fig3_4_gates_{sequence}")

figure, axes = panels(2, 4, size=(2.7, 2.4))
for row, variant in zip(axes, ("u_u", "c_c"), strict=True):
    for task, ax in enumerate(row):
        gates = PROBED["parity1"].runs(variant)[0]["segment_gates"][0][task]
        image = ax.imshow(gates, vmin=0, vmax=1, cmap="PuOr_r")
        ax.set(xlabel="segment", ylabel="context", xticks=range(4), yticks=range(4))
        ax.set_title(f"{variant}: top neuron of task {task}", fontsize=9)
        ax.grid(False)
figure.colorbar(image, ax=axes, label="gate of the segment (layer 0)", shrink=0.7)
save(figure, "fig3_4_segment_gates")
