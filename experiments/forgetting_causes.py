"""Which weights' movement causes the forgetting that dendrites leave."""

from adn_jax.report.statistics import mean_and_deviation
from adn_jax.report.style import PALETTE, panels
from experiments.harness import save
from experiments.studies.protection import CAUSES

runs = CAUSES.runs()
groups = list(runs[0]["restored"])
mean, spread = mean_and_deviation([list(run["restored"].values()) for run in runs])
figure, axes = panels(size=(6.5, 3.6))
axes[0, 0].errorbar(mean, groups, xerr=spread, fmt="o", color=PALETTE[0], capsize=3)
axes[0, 0].axvline(mean[0], color="grey", linestyle=":")
axes[0, 0].set(
    xlabel="final accuracy on tasks 0–2 (mean ± s.d.)",
    ylabel="put back as at that task's end",
    title=f"U_U on Parity1, {len(runs)} seeds",
)
save(figure, "forgetting_causes")
