"""The modular study: accuracy and operations against the training fraction, and claims M1 to M6.

Published: both modular nets beat the dense one, with far fewer operations.
"""

from statistics import fmean

from adn_jax.report.plots import draw_multi_task
from adn_jax.report.style import panels
from adn_jax.tasks import STUDY_GRAPHS
from experiments.harness import publish, save
from experiments.studies.boolean import COMPARISON, MODELS, ONE_TASK
from experiments.verdicts.modular import CLAIMS, CONVENTIONS, RULES

SETTINGS = {
    **{
        f"tasks {', '.join(name.removeprefix('boolean_'))}": own for name, own in COMPARISON.items()
    },
    "task 1 alone": ONE_TASK,
}


def draw() -> None:
    _, outputs = STUDY_GRAPHS["1"].truth_table()
    floor = {"constant_accuracy": [1 - outputs.mean()]}
    figure, axes = panels(2, len(SETTINGS), size=(3.7, 3.1), sharey="row")
    for column, (title, studies) in zip(axes.T, SETTINGS.items(), strict=True):
        runs = [run | floor for study in studies.values() for run in study.runs()]
        for ax, key in zip(column, ("test_accuracy", "operations"), strict=True):
            draw_multi_task(ax, runs, key)
            ax.set_title(title)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    save(figure, "boolean_study")


def means_table() -> list[list[str]]:
    charged = [f"10⁶ operations, {convention}" for convention in CONVENTIONS.values()]
    table = [["Tasks", "Model", *RULES, *charged, "Never learn"]]
    for title, studies in SETTINGS.items():
        for model in MODELS:
            study = studies[model]
            scores = [fmean(run["test_accuracy"] for run in rule(study)) for rule in RULES.values()]
            costs = [fmean(run[key] for run in study.runs()) / 1e6 for key in CONVENTIONS]
            never = fmean(not run["learned"] for run in study.runs())
            numbers = [*(f"{s:.3f}" for s in scores), *(f"{c:,.0f}" for c in costs), f"{never:.0%}"]
            table.append([title if model == MODELS[0] else "", model, *numbers])
    return table


def claims_table() -> list[list[str]]:
    table = [["Claim", "Test", *RULES]]
    for claim, words in CLAIMS.items():
        by_rule = zip(*(claim(rule) for rule in RULES.values()), strict=True)
        for index, checks in enumerate(by_rule):
            heading = f"{claim.__name__.upper()}. {words}" if index == 0 else ""
            verdicts = [f"{check.ours}: {check.verdict}" for check in checks]
            table.append([heading, checks[0].rule, *verdicts])
    return table


def main() -> None:
    draw()
    publish("modular", "means", means_table())
    publish("modular", "claims", claims_table())


if __name__ == "__main__":
    main()
