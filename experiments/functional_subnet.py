"""Section C.1: accuracy with only a task's most active neurons left."""

import numpy as np

from adn_jax.report.statistics import mean_and_deviation
from adn_jax.report.style import error_line, panels, styles
from experiments.harness import save
from experiments.studies.parity import ADNS, PROBED
from experiments.verdicts.dendrites import accuracy_kept

figure, axes = panels(1, 2, sharey=True)
for ax, (sequence, study) in zip(axes.flat, PROBED.items(), strict=True):
    percent = 100 * np.array(study.runs()[0]["functional_shares"])
    for variant, style in styles(ADNS).items():
        kept = list(map(accuracy_kept, study.runs(variant)))
        error_line(ax, percent, *mean_and_deviation(kept), variant, **style)
    ax.set(xscale="log", xlabel="neurons kept per layer, %", title=sequence.title())
axes[0, 0].set_ylabel("accuracy / full model's (mean ± s.d.)")
axes[0, 0].legend(frameon=False)
save(figure, "functional_subnet")
