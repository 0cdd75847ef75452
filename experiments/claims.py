"""The dendrite paper's claims A1 to A13, each with its verdict, and the count of those."""

import collections
import textwrap

from experiments.harness import ROOT
from experiments.output import publish, publish_text
from experiments.studies import all_experiments
from experiments.verdicts import Claim

WHOLE, PART, NONE = "reproduces", "in part", "**does not reproduce**"


def all_claims() -> list[Claim]:
    claims = [claim for module in all_experiments() for claim in getattr(module, "CLAIMS", ())]
    return sorted(claims, key=lambda claim: int(claim.number.removeprefix("A")))


def verdict(met: list[bool]) -> str:
    if all(met):
        return WHOLE
    return PART if any(met) else NONE


def count_text(rules: list[list[bool]]) -> str:
    counts = collections.Counter(map(verdict, rules))
    text = (
        f"Of the dendrite paper's {len(rules)} claims, **{counts[WHOLE]} reproduce, {counts[PART]} "
        f"in part, and {counts[NONE]} not at all**: {sum(map(sum, rules))} of the "
        f"{sum(map(len, rules))} rules that test them are met."
    )
    return textwrap.fill(text, 100) + "\n"


def main() -> None:
    claims = all_claims()
    rules = [[bool(check.holds) for check in claim.checks()] for claim in claims]
    table = [["#", "The paper says", "Verdict", "Rules met"]]
    for claim, met in zip(claims, rules, strict=True):
        table.append([claim.number, claim.words, verdict(met), f"{sum(met)} of {len(met)}"])
    publish("reproduction", "claims", table)
    for page in ("README.md", "docs/reproduction.md"):
        publish_text(ROOT / page, "count", count_text(rules))


if __name__ == "__main__":
    main()
