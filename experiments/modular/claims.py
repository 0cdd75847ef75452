"""The modular paper's claims M1 to M6, over all training fractions and at each of them.

    python -m experiments.modular.claims

It trains nothing, and reads the saved results of `comparison` and `single_task`.

Single starts decide the verdicts. The best of five starts is shown beside them, but that rule was
chosen in the knowledge that it favours modular nets. A lead is the mean difference in test
accuracy, paired by seed, and is clear if Student's 95% interval lies above zero.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
import scipy.stats

from experiments.common.runs import Run, Runs, grouped
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check, count_text, verdict
from experiments.modular import comparison, single_task
from experiments.modular.comparison import (
    ATTEMPTS,
    BEST_OF_FIVE,
    CONVENTIONS,
    FRACTIONS,
    ONE_START,
    TASK_SETS,
    median_cost,
    never_fit,
)
from experiments.modular.search import FRACTION, MODELS

ALIKE = 0.02
RELATED, UNRELATED, ALL_THREE = TASK_SETS
STUDY = {attempt: comparison.STUDY[attempt] | single_task.STUDY[attempt] for attempt in ATTEMPTS}
MODULAR_NETS = ("modular", "shared")


class Evidence(NamedTuple):
    """The runs on which a claim is judged."""

    study: Mapping[str, comparison.Arms] = STUDY[ONE_START]
    fractions: Sequence[float] = FRACTIONS

    def runs(self, tasks: str, model: str) -> list[Run]:
        runs = self.study[tasks][model].runs()
        return [run for run in runs if run["overrides"][FRACTION] in self.fractions]

    def accuracy(self, tasks: str, model: str) -> np.ndarray:
        """Returns each seed's test accuracy, averaged over the fractions."""
        seeds = sorted(grouped(self.runs(tasks, model), lambda run: run["seed"]).items())
        return np.array([fmean(run["test_accuracy"] for run in runs) for _, runs in seeds])

    def leads(self, tasks: str, model: str, other: str) -> np.ndarray:
        return self.accuracy(tasks, model) - self.accuracy(tasks, other)

    def cost(self, tasks: str, model: str, other: str, key: str = "operations") -> float:
        first, second = (median_cost(self.runs(tasks, own), key) for own in (model, other))
        return first / second


def margin(leads: np.ndarray) -> float:
    """Returns half the width of the mean's 95% interval."""
    return float(scipy.stats.t.ppf(0.975, len(leads) - 1) * scipy.stats.sem(leads))


def is_clear(leads: np.ndarray) -> bool:
    return bool(leads.mean() > margin(leads))


def text(leads: np.ndarray) -> str:
    return f"{leads.mean():+.3f} ± {margin(leads):.3f}"


def m1(evidence: Evidence) -> Iterator[Check]:
    for tasks in (RELATED, UNRELATED, ALL_THREE):
        leads = [evidence.leads(tasks, model, "dense") for model in MODULAR_NETS]
        rule = f"{tasks}: modular and shared each lead dense clearly"
        yield Check(rule, "; ".join(map(text, leads)), all(map(is_clear, leads)))


def m2(evidence: Evidence) -> Iterator[Check]:
    for tasks in (RELATED, UNRELATED, ALL_THREE):
        costs = [evidence.cost(tasks, model, "dense") for model in MODULAR_NETS]
        rule = f"{tasks}: each needs under half of dense's operations"
        yield Check(rule, "{:.2f}×; {:.2f}×".format(*costs), all(cost < 0.5 for cost in costs))


def _alike(evidence: Evidence, tasks: str) -> Check:
    leads = evidence.leads(tasks, "shared", "modular")
    rule = f"{tasks}: shared is within {ALIKE} of modular"
    return Check(rule, text(leads), abs(leads.mean()) <= ALIKE)


def m3(evidence: Evidence) -> Iterator[Check]:
    yield _alike(evidence, RELATED)
    for key, charged in CONVENTIONS.items():
        ratio = evidence.cost(RELATED, "shared", "modular", key)
        rule = f"their operations are within a factor of 1.5, charged for {charged}"
        yield Check(rule, f"{ratio:.2f}×", 1 / 1.5 <= ratio <= 1.5)


def m4(evidence: Evidence) -> Iterator[Check]:
    more, less = (evidence.leads(tasks, "shared", "modular") for tasks in (UNRELATED, RELATED))
    rule = f"shared leads modular on {UNRELATED}, and by clearly more than on {RELATED}"
    holds = more.mean() > 0 and is_clear(more - less)
    yield Check(rule, f"{text(more)} against {text(less)}", holds)


def m5(evidence: Evidence) -> Iterator[Check]:
    yield _alike(evidence, ALL_THREE)
    for key, charged in CONVENTIONS.items():
        costs = [evidence.cost(ALL_THREE, "shared", other, key) for other in ("modular", "dense")]
        rule = f"shared needs the fewest operations, charged for {charged}"
        ours = "{:.2f}× modular's; {:.2f}× dense's".format(*costs)
        yield Check(rule, ours, all(cost < 1 for cost in costs))


def m6(evidence: Evidence) -> Iterator[Check]:
    for graph in single_task.GRAPHS:
        leads = evidence.leads(graph, "modular", "dense")
        rule = f"one task of {graph}: modular has no clear lead over dense"
        yield Check(rule, text(leads), not is_clear(leads))


PUBLISHED: dict[Callable[[Evidence], Iterator[Check]], str] = {
    m1: "Both modular nets generalise better than the dense one.",
    m2: "Both learn in far fewer operations.",
    m3: "Where tasks share two gates, modular is close to shared.",
    m4: "Where they share none, shared leads by more.",
    m5: "On three tasks the two are alike, and shared is the cheapest.",
    m6: "On one task, modularity without sharing is no better than dense.",
}


def rules_met(evidence: Evidence) -> dict[str, list[bool]]:
    return {
        claim.__name__.upper(): [bool(check.holds) for check in claim(evidence)]
        for claim in PUBLISHED
    }


def share_text(met: list[bool]) -> str:
    return f"{sum(met)} of {len(met)}"


def verdicts_table() -> list[list[str]]:
    single, best = (rules_met(Evidence(STUDY[attempt])) for attempt in (ONE_START, BEST_OF_FIVE))
    table = [["#", "The paper says", "Verdict", "Rules met", "With the best of five starts"]]
    for (number, met), words in zip(single.items(), PUBLISHED.values(), strict=True):
        table.append([number, words, verdict(met), share_text(met), share_text(best[number])])
    return table


def rules_table() -> list[list[str]]:
    table = [["#", "Rule", *ATTEMPTS]]
    for claim in PUBLISHED:
        for checks in zip(*(claim(Evidence(STUDY[attempt])) for attempt in ATTEMPTS), strict=True):
            verdicts = [f"{check.ours}: {check.verdict}" for check in checks]
            table.append([claim.__name__.upper(), checks[0].rule, *verdicts])
    return table


def fractions_table() -> list[list[str]]:
    columns = [rules_met(Evidence(fractions=[fraction])) for fraction in FRACTIONS]
    rows = [[number, *(share_text(met[number]) for met in columns)] for number in columns[0]]
    return [["Rules met at a training fraction of", *map(str, FRACTIONS)], *rows]


def leads_table(
    evidence: Evidence, task_sets: Iterable[str], models: Sequence[str]
) -> list[list[str]]:
    """Gives each net's lead over the dense one at each fraction, in bold where it is clear."""
    table = [["Lead over dense", *map(str, FRACTIONS)]]
    for tasks in task_sets:
        for model in models:
            row = [f"{tasks}: {model}"]
            for fraction in FRACTIONS:
                leads = evidence._replace(fractions=[fraction]).leads(tasks, model, "dense")
                bold = "**" if is_clear(leads) or is_clear(-leads) else ""
                row.append(f"{bold}{leads.mean():+.3f}{bold}")
            table.append(row)
    return table


def cost_to_generalise(runs: Runs) -> str:
    cost = median(run["operations"] if run["learned"] else math.inf for run in runs)
    never = fmean(not run["learned"] for run in runs)
    return f"{cost / 1e6:,.0f} ({never:.0%})" if math.isfinite(cost) else f"– ({never:.0%})"


def means_table() -> list[list[str]]:
    costs = [f"To fit, charged for {charged}" for charged in CONVENTIONS.values()]
    most_rows = Evidence(fractions=FRACTIONS[-1:])
    table = [["Tasks", "Model", *ATTEMPTS, *costs, "Never fit", "To generalise (never)"]]
    for tasks in TASK_SETS:
        for model in MODELS:
            runs = Evidence().runs(tasks, model)
            row = [tasks if model == MODELS[0] else "", model]
            row += [
                f"{Evidence(STUDY[attempt]).accuracy(tasks, model).mean():.3f}"
                for attempt in ATTEMPTS
            ]
            row += [f"{median_cost(runs, key) / 1e6:,.1f}" for key in CONVENTIONS]
            row += [f"{never_fit(runs):.0%}", cost_to_generalise(most_rows.runs(tasks, model))]
            table.append(row)
    return table


def single_task_table() -> list[list[str]]:
    """Gives each net's test accuracy over all fractions, and its lead over the dense one."""
    evidence, (dense, *others) = Evidence(), single_task.NETS
    table = [["Graph", dense, *others]]
    for graph in single_task.GRAPHS:
        means = {net: f"{evidence.accuracy(graph, net).mean():.3f}" for net in single_task.NETS}
        cells = [f"{means[net]} ({text(evidence.leads(graph, net, dense))})" for net in others]
        table.append([graph, means[dense], *cells])
    return table


def tables() -> Tables:
    return {
        "modular count": count_text("modular", rules_met(Evidence()).values()),
        "modular claims": verdicts_table(),
        "modular rules": rules_table(),
        "modular fractions": fractions_table(),
        "modular leads": leads_table(Evidence(), TASK_SETS, MODULAR_NETS),
        "single task": single_task_table(),
        "single-task leads": leads_table(Evidence(), single_task.GRAPHS, ["modular"]),
        "means": means_table(),
    }


def main() -> None:
    print_tables(tables())


if __name__ == "__main__":
    main()
