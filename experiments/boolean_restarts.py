"""Test accuracy, and the share of nets that are right on every row, against restarts."""

from statistics import fmean

import numpy as np

import adn_jax as adn
from experiments.boolean_search import FRACTION, MODELS
from experiments.boolean_study import SCORES
from experiments.harness import Study
from experiments.output import publish, save
from experiments.runs import Run, by_swept, by_variant

# At the presets' own settings, as `adn run` gives them. Each seed has its own split.
RESTARTS = (1, 4, 16, 64)
RESTARTING = {"seeds": 8, "sweep": {"train.restarts": RESTARTS}}
RESTARTED = {
    fraction: Study(
        f"boolean_123_restarts_{fraction}",
        "boolean_123",
        RESTARTING | {FRACTION: fraction},
        keep=SCORES,
    )
    for fraction in (0.5, 0.3)
}
STUDIES = list(RESTARTED.values())


def is_exact(run: Run) -> bool:
    return all(run[f"{split}_accuracy"] == 1 for split in ("train", "validation", "test"))


def points(study: Study, model: str) -> np.ndarray:
    """`[restarts, 3]`: the mean test accuracy, its standard error, and the share of exact nets."""
    rows = []
    for runs in by_swept(by_variant(study.runs())[model], "train.restarts").values():
        mean, error = adn.report.mean_and_combined_error(runs, "test_accuracy")
        rows.append([mean, error, fmean(map(is_exact, runs))])
    return np.array(rows)


def main() -> None:
    floor = 1 - adn.tasks.STUDY_GRAPHS["1"].truth_table()[1].mean()
    figure, axes = adn.report.panels(2, len(RESTARTED), size=(4, 2.8), sharex=True, sharey="row")
    table = [["Training fraction", "Model", *(f"{count} start(s)" for count in RESTARTS)]]
    for (above, below), (fraction, study) in zip(axes.T, RESTARTED.items(), strict=True):
        for model, style in adn.report.styles(MODELS).items():
            accuracy, error, exact = points(study, model).T
            above.errorbar(RESTARTS, accuracy, error, label=model, capsize=2.5, ms=4.5, **style)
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
    adn.report.legend_beside(figure)
    save(figure, "boolean_restarts")
    publish("modular", "restarts", table)


if __name__ == "__main__":
    main()
