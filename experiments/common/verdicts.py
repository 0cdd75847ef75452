"""Verdicts on published claims."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

import adn_jax as adn
from experiments.common.tables import Tables

LEAST_TOLERANCE = 0.03


class Check(NamedTuple):
    rule: str
    ours: str
    holds: bool | np.bool_

    @property
    def verdict(self) -> str:
        return "reproduces" if self.holds else "**does not reproduce**"


class Claim(NamedTuple):
    number: str
    words: str
    checks: Callable[[], Iterable[Check]]


def near(what: str, values: np.ndarray, published: float, deviation: float = 0) -> Check:
    """Checks that our mean is within two published deviations, or within `LEAST_TOLERANCE`."""
    tolerance = max(2 * deviation, LEAST_TOLERANCE)
    holds = abs(np.mean(values) - published) <= tolerance
    rule = f"{what} within {tolerance:g} of {published:g}"
    return Check(rule, adn.report.plus_minus(values), holds)


def check_tables(claims: Sequence[Claim]) -> Tables:
    """Returns a table of rules and verdicts for each claim, under the claim's number."""
    tables: Tables = {}
    for claim in claims:
        rows = [[check.rule, check.ours, check.verdict] for check in claim.checks()]
        tables[claim.number] = [["Rule", "Ours", "Verdict"], *rows]
    return tables
