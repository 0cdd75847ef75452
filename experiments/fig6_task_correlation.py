"""Fig. 6: the epochs that a task needs after the tasks before it, and from a random start."""

from adn_jax.report.statistics import mean_and_deviation
from adn_jax.report.style import error_line, panels, styles
from experiments.harness import save
from experiments.verdicts.dendrites import warm_and_cold_epochs

figure, axes = panels(1, 3, size=(3.8, 3.1))
for ax, (title, both) in zip(axes.flat, warm_and_cold_epochs().items(), strict=True):
    lines = styles(["in sequence", "from a random start"])
    for epochs, (label, style) in zip(both, lines.items(), strict=True):
        error_line(ax, range(4), *mean_and_deviation(epochs), label, **style)
    ax.set(xlabel="task", ylabel="epochs to generalise (mean ± s.d.)", title=title, xticks=range(4))
    ax.set_ylim(bottom=0)
axes[0, 0].legend(frameon=False)
save(figure, "fig6_task_correlation")
