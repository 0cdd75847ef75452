"""The dendrite paper's claims A1 to A13, each with its verdict, and the count of those.

    python -m experiments.dendrites.claims

It trains nothing, and reads the saved results of the other experiments in this folder.
"""

import collections
import textwrap
from collections.abc import Collection

from experiments.common.tables import Tables, print_tables
from experiments.common.verdicts import Claim
from experiments.manual import modules_of

WHOLE, PART, NONE = "reproduces", "in part", "**does not reproduce**"


def rules_met() -> dict[Claim, list[bool]]:
    """Returns whether each rule of each claim holds."""
    modules = modules_of("dendrites")
    claims = [claim for module in modules for claim in getattr(module, "CLAIMS", ())]
    claims.sort(key=lambda claim: int(claim.number.removeprefix("A")))
    return {claim: [bool(check.holds) for check in claim.checks()] for claim in claims}


def verdict(met: list[bool]) -> str:
    if all(met):
        return WHOLE
    return PART if any(met) else NONE


def count_text(rules: Collection[list[bool]]) -> str:
    counts = collections.Counter(map(verdict, rules))
    text = (
        f"Of the dendrite paper's {len(rules)} claims, **{counts[WHOLE]} reproduce, {counts[PART]} "
        f"in part, and {counts[NONE]} not at all**: {sum(map(sum, rules))} of the "
        f"{sum(map(len, rules))} rules that test them are met."
    )
    return textwrap.fill(text, 100) + "\n"


def tables() -> Tables:
    claims = rules_met()
    table = [["#", "The paper says", "Verdict", "Rules met"]]
    for claim, met in claims.items():
        table.append([claim.number, claim.words, verdict(met), f"{sum(met)} of {len(met)}"])
    return {"claims": table, "count": count_text(claims.values())}


def main() -> None:
    print_tables(tables())


if __name__ == "__main__":
    main()
