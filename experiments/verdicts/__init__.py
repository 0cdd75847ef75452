"""The rules that turn saved results into verdicts on published claims."""

from typing import NamedTuple

import numpy as np

from adn_jax.report.tables import plus_minus

LEAST_TOLERANCE = 0.03


class Check(NamedTuple):
    rule: str
    ours: str
    holds: bool | np.bool_
    otherwise: str = "**does not reproduce**"

    @property
    def verdict(self) -> str:
        return "reproduces" if self.holds else self.otherwise


def near(what: str, values: np.ndarray, published: float, deviation: float = 0) -> Check:
    """Our mean is within twice the published deviation, or the least tolerance if that is more."""
    tolerance = max(2 * deviation, LEAST_TOLERANCE)
    holds = abs(np.mean(values) - published) <= tolerance
    return Check(f"{what} within {tolerance:g} of {published:g}", plus_minus(list(values)), holds)
