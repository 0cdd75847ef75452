"""The modular study's claims M1 to M6, on means over all training fractions.

    python -m experiments.modular.claims

It trains nothing, and reads the saved results of `comparison`.

Each claim is judged under two rules, which treat the three models alike. Under the second, a
split's five seeds count as one attempt, and so its operations are those of all five.
"""

from collections.abc import Callable, Iterator, Mapping
from statistics import fmean

import numpy as np
from toolz import groupby

import adn_jax as adn
from experiments.common.arms import Arm
from experiments.common.runs import Run
from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Check
from experiments.modular.comparison import COMPARISON, ONE_TASK, SETTINGS
from experiments.modular.search import FRACTION, MODELS

ALIKE = 0.02
CONVENTIONS = {"operations": "the whole pool", "operations_picked_only": "the picked module"}
Arms = Mapping[str, Arm]  # The keys are the models.
Rule = Callable[[Arm], list[Run]]


def every_seed(arm: Arm) -> list[Run]:
    return arm.runs()


def best_of_five(arm: Arm) -> list[Run]:
    """Picks the best seed of each split and fraction, by validation and then training score."""
    attempts = []
    points = groupby(lambda run: (run["split"], run["overrides"][FRACTION]), arm.runs())
    for runs in points.values():
        best = max(runs, key=lambda run: (run["validation_accuracy"], run["train_accuracy"]))
        costs = {key: sum(run[key] for run in runs) for key in CONVENTIONS}
        attempts.append(best | costs | {"seed": None})
    return attempts


RULES: dict[str, Rule] = {"Mean over seeds": every_seed, "Best of five": best_of_five}


def lead(rule: Rule, arms: Arms, model: str, other: str) -> tuple[float, float]:
    """Returns the lead in test accuracy and its combined error, paired by split and seed."""

    def repeats(variant: str) -> dict[tuple[int, int], float]:
        groups = groupby(lambda run: (run["split"], run["seed"]), rule(arms[variant]))
        return {key: fmean(run["test_accuracy"] for run in own) for key, own in groups.items()}

    first, second = repeats(model), repeats(other)
    pairs = [{"split": key[0], "lead": first[key] - second[key]} for key in first]
    return adn.report.mean_and_combined_error(pairs, "lead")


def cost(rule: Rule, arms: Arms, model: str, other: str, key: str) -> float:
    first, second = (fmean(run[key] for run in rule(arms[own])) for own in (model, other))
    return first / second


def text(difference: tuple[float, float]) -> str:
    return "{:+.3f} ± {:.3f}".format(*difference)


def m1(rule: Rule) -> Iterator[Check]:
    for name, arms in COMPARISON.items():
        leads = [lead(rule, arms, model, "dense") for model in ("modular", "shared")]
        test = f"{name}: modular and shared each beat dense by over 2 s.e."
        yield Check(test, "; ".join(map(text, leads)), all(m > 2 * e for m, e in leads))


def m2(rule: Rule) -> Iterator[Check]:
    for name, arms in COMPARISON.items():
        costs = [cost(rule, arms, own, "dense", "operations") for own in ("modular", "shared")]
        test = f"{name}: each needs under half of dense's operations, charged for the whole pool"
        yield Check(test, "{:.2f}×; {:.2f}×".format(*costs), max(costs) < 0.5)


def _alike(rule: Rule, name: str) -> Check:
    own = lead(rule, COMPARISON[name], "shared", "modular")
    return Check(f"{name}: shared within {ALIKE} of modular", text(own), abs(own[0]) <= ALIKE)


def m3(rule: Rule) -> Iterator[Check]:
    yield _alike(rule, "boolean_12")
    for key, charged in CONVENTIONS.items():
        ratio = cost(rule, COMPARISON["boolean_12"], "shared", "modular", key)
        test = f"their operations within a factor of 1.5, charged for {charged}"
        yield Check(test, f"{ratio:.2f}×", 1 / 1.5 <= ratio <= 1.5)


def m4(rule: Rule) -> Iterator[Check]:
    more, less = (
        lead(rule, COMPARISON[n], "shared", "modular") for n in ("boolean_13", "boolean_12")
    )
    test = "shared leads modular on boolean_13, by over 2 s.e. more than on boolean_12"
    holds = more[0] > 0 and more[0] - less[0] > 2 * np.hypot(more[1], less[1])
    yield Check(test, f"{text(more)} against {text(less)}", holds)


def m5(rule: Rule) -> Iterator[Check]:
    yield _alike(rule, "boolean_123")
    for key, charged in CONVENTIONS.items():
        arms = COMPARISON["boolean_123"]
        costs = [cost(rule, arms, "shared", other, key) for other in ("modular", "dense")]
        ours = "{:.2f}× modular's; {:.2f}× dense's".format(*costs)
        yield Check(
            f"shared needs the fewest operations, charged for {charged}", ours, max(costs) < 1
        )


def m6(rule: Rule) -> Iterator[Check]:
    mean, error = own = lead(rule, ONE_TASK, "modular", "dense")
    test = "task 1 alone: modular does not beat dense by over 2 s.e."
    yield Check(test, text(own), mean <= 2 * error)


PUBLISHED = {
    m1: "Both modular nets generalise better than the dense one.",
    m2: "Both learn in far fewer operations.",
    m3: "Where tasks share two gates, modular is close to shared.",
    m4: "Where they share none, shared leads by more.",
    m5: "On three tasks the two are alike, and shared is the cheapest.",
    m6: "On one task, modularity without sharing is no better than dense.",
}


def means_table() -> list[list[str]]:
    charged = [f"10⁶ operations, {convention}" for convention in CONVENTIONS.values()]
    table = [["Tasks", "Model", *RULES, *charged, "Never learn"]]
    for title, arms in SETTINGS.items():
        for model in MODELS:
            arm = arms[model]
            scores = [fmean(run["test_accuracy"] for run in rule(arm)) for rule in RULES.values()]
            costs = [fmean(run[key] for run in arm.runs()) / 1e6 for key in CONVENTIONS]
            never = fmean(not run["learned"] for run in arm.runs())
            numbers = [*(f"{s:.3f}" for s in scores), *(f"{c:,.0f}" for c in costs), f"{never:.0%}"]
            table.append([title if model == MODELS[0] else "", model, *numbers])
    return table


def claims_table() -> list[list[str]]:
    table = [["Claim", "Test", *RULES]]
    for claim, words in PUBLISHED.items():
        by_rule = zip(*(claim(rule) for rule in RULES.values()), strict=True)
        for index, checks in enumerate(by_rule):
            heading = f"{claim.__name__.upper()}. {words}" if index == 0 else ""
            verdicts = [f"{check.ours}: {check.verdict}" for check in checks]
            table.append([heading, checks[0].rule, *verdicts])
    return table


def tables() -> Tables:
    return {"means": means_table(), "modular claims": claims_table()}


def main() -> None:
    print_tables(tables())


if __name__ == "__main__":
    main()
