"""Test accuracy, and the share of nets that are right on every row, against restarts."""

from statistics import fmean

import numpy as np

from adn_jax.report.statistics import mean_and_combined_error
from adn_jax.report.style import error_line, legend_beside, panels, styles
from adn_jax.store.content import Entry
from adn_jax.tasks import STUDY_GRAPHS
from experiments.harness import Study, publish, save
from experiments.studies.boolean import MODELS, RESTARTED, RESTARTS


def is_exact(run: Entry) -> bool:
    return all(run[f"{split}_accuracy"] == 1 for split in ("train", "validation", "test"))


def points(study: Study, model: str) -> np.ndarray:
    """`[restarts, 3]`: the mean test accuracy, its standard error, and the share of exact nets."""
    rows = []
    for restarts in RESTARTS:
        runs = [run for run in study.runs(model) if run["overrides"]["train.restarts"] == restarts]
        rows.append([*mean_and_combined_error(runs, "test_accuracy"), fmean(map(is_exact, runs))])
    return np.array(rows)


def main() -> None:
    floor = 1 - STUDY_GRAPHS["1"].truth_table()[1].mean()
    figure, axes = panels(2, len(RESTARTED), size=(4, 2.8), sharex=True, sharey="row")
    table = [["Training fraction", "Model", *(f"{count} start(s)" for count in RESTARTS)]]
    for (above, below), (fraction, study) in zip(axes.T, RESTARTED.items(), strict=True):
        for model, style in styles(MODELS).items():
            accuracy, error, exact = points(study, model).T
            error_line(above, RESTARTS, accuracy, error, model, **style)
            below.plot(RESTARTS, exact, markersize=4.5, **style)
            cells = [
                f"{mean:.3f} ({share:.0%})" for mean, share in zip(accuracy, exact, strict=True)
            ]
            table.append([str(fraction), model, *cells])
        above.axhline(floor, color="grey", linestyle=":", label="constant answer, on task 1")
        above.set_title(f"three tasks, {fraction:.0%} of the rows train")
        below.set(xscale="log", xlabel="restarts", ylim=(-0.05, 1.05))
        below.set_xticks(RESTARTS, map(str, RESTARTS))
        below.minorticks_off()
    axes[0, 0].set_ylabel("test accuracy (± s.e.)")
    axes[1, 0].set_ylabel("share of exact nets")
    legend_beside(figure)
    save(figure, "boolean_restarts")
    publish("modular", "restarts", table)


if __name__ == "__main__":
    main()
