"""Parity1 against weight decay, κ and the vectors' correlation, and without parts of the ADN."""

import numpy as np

from adn_jax.report.statistics import mean_and_deviation
from adn_jax.report.style import PALETTE, error_line, panels
from experiments.drawing import by_value, final, final_text
from experiments.harness import publish, save
from experiments.studies import parity

SWEEPS = [
    (parity.DECAY, "weight decay (U_U)", "log"),
    (parity.KAPPA, "κ (U_U)", "log"),
    (parity.CORRELATION, "cosine between contexts, and between task vectors", "linear"),
]
figure, axes = panels(1, 3, size=(4, 3.1), sharey=True)
for ax, (study, label, scale) in zip(axes.flat, SWEEPS, strict=True):
    points = by_value(study.runs())
    mean, spread = np.transpose([mean_and_deviation(final(runs)) for runs in points.values()])
    error_line(ax, list(points), mean, spread, "", color=PALETTE[0], marker="o")
    ax.set(xlabel=label, xscale=scale)
axes[0, 0].set_ylabel("final AA (mean ± s.d.)")
save(figure, "ablations")

whole = parity.PROBED["parity1"].runs("u_u")
for name, studies in (("ablations", parity.ABLATIONS), ("readings", parity.READINGS)):
    table = [["U_U on Parity1, seeds 0–2", "Final AA", "Change", "Epochs per task"]]
    for label, runs in (
        {"as in the preset": whole} | {k: s.runs() for k, s in studies.items()}
    ).items():
        change, epochs = np.mean(final(runs)) - np.mean(final(whole)), [r["epochs"] for r in runs]
        table.append([label, final_text(runs), f"{change:+.3f}", f"{np.mean(epochs):.1f}"])
    publish("reproduction", name, table)

table = [["Number that we miss (published)", "In the preset", "With the other reading"]]
for label, (usual, other) in parity.OTHER_READINGS.items():
    table.append(
        [label, final_text(usual.runs(other.runs()[0]["variant"])), final_text(other.runs())]
    )
publish("reproduction", "other readings", table)
