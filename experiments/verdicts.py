"""Verdicts on published claims."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

import adn_jax as adn
from experiments.output import publish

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
    """Our mean is within twice the published deviation, or the least tolerance if that is more."""
    tolerance = max(2 * deviation, LEAST_TOLERANCE)
    holds = abs(np.mean(values) - published) <= tolerance
    rule = f"{what} within {tolerance:g} of {published:g}"
    return Check(rule, adn.report.plus_minus(values), holds)


def publish_checks(claims: Sequence[Claim]) -> None:
    """Each claim's table in the manual, which has the claim's words as its heading."""
    for claim in claims:
        rows = [[check.rule, check.ours, check.verdict] for check in claim.checks()]
        publish("reproduction", claim.number, [["Rule", "Ours", "Verdict"], *rows])
