"""The published claims beside our numbers, with the verdicts that the rules give."""

from experiments.harness import publish
from experiments.verdicts import dendrites, modular

for name, claims in (("dendrite claims", dendrites.CLAIMS), ("modular claims", modular.CLAIMS)):
    table = [["#", "Rule", "Ours", "Verdict"]]
    for claim in claims:
        for index, check in enumerate(claim()):
            table.append(
                [claim.__name__.upper() * (index == 0), check.rule, check.ours, check.verdict]
            )
    publish("reproduction", name, table)
