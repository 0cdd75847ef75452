"""The study's three sets of tasks and seven fractions again, from single starts with annealing.

    python -m experiments.modular.annealed_starts
    adn run experiments/modular/annealed_starts.py

Training takes about 9 core-minutes. `adn run` trains the three models on tasks 1 and 2.

Annealing is ours, so this decides none of the paper's claims. On every set, the modular nets have
the settings that `annealing` chose for three tasks from half their rows. The dense net keeps those
that `search` chose for each set. The seeds are 500 to 531, which nothing else has used.

The lead holds throughout if both nets lead the dense one clearly on each set, as `claims` defines
that, and neither trails it clearly at any fraction.
"""

from typing import Any

from matplotlib.figure import Figure
from ml_collections import ConfigDict

import adn_jax as adn
from experiments.common.arms import Arm, train_missing
from experiments.common.files import FIGURES
from experiments.common.tables import Tables, print_tables
from experiments.modular import annealing, claims, search
from experiments.modular.claims import MODULAR_NETS
from experiments.modular.comparison import FRACTIONS, SCORES, TASK_SETS, draw_accuracy
from experiments.modular.search import FRACTION, MODELS

FRESH = {"first_seed": 500, "seeds": 32}
EVERY_FRACTION = {"sweep": {FRACTION: FRACTIONS}}


def settings(preset: str, model: str) -> dict[str, Any]:
    if model not in MODULAR_NETS:
        return search.chosen(preset, model)
    best, _ = search.best_of(annealing.MODELS[model].search)
    return {"variants": model} | annealing.CYCLE | best


def arm_of(preset: str, model: str) -> Arm:
    def changes() -> dict[str, Any]:
        return settings(preset, model) | FRESH | EVERY_FRACTION

    return Arm(f"modular/annealed_{preset}_{model}", preset, changes, keep=SCORES)


STUDY = {
    tasks: {model: arm_of(preset, model) for model in MODELS} for tasks, preset in TASK_SETS.items()
}
ARMS = [arm for arms in STUDY.values() for arm in arms.values()]
EVIDENCE = claims.Evidence(STUDY)


def get_config() -> ConfigDict:
    models = [{"name": model} | settings("boolean_12", model) | EVERY_FRACTION for model in MODELS]
    return adn.preset("boolean_12", FRESH | {"sweep": models})


def means_table() -> list[list[str]]:
    table = [["Test accuracy, and lead over dense", "dense", *MODULAR_NETS]]
    for tasks in TASK_SETS:
        row = [tasks, f"{EVIDENCE.accuracy(tasks, 'dense').mean():.3f}"]
        for model in MODULAR_NETS:
            lead = claims.text(EVIDENCE.leads(tasks, model, "dense"))
            row.append(f"{EVIDENCE.accuracy(tasks, model).mean():.3f} ({lead})")
        table.append(row)
    return table


def tables() -> Tables:
    return {
        "annealed starts": means_table(),
        "annealed leads": claims.leads_table(EVIDENCE, TASK_SETS, MODULAR_NETS),
    }


def scores_figure() -> Figure:
    figure, (axes,) = adn.report.panels(1, len(TASK_SETS), (3.2, 2.8), sharey=True)
    for ax, (tasks, arms) in zip(axes, STUDY.items(), strict=True):
        draw_accuracy(ax, tasks, arms)
        ax.label_outer()
    figure.suptitle("Single starts, with annealing in the modular nets")
    adn.report.legend_beside(figure)
    return figure


def main() -> None:
    train_missing(ARMS)
    adn.report.save_figure(scores_figure(), FIGURES / "boolean_annealed")
    print_tables(tables())


if __name__ == "__main__":
    main()
