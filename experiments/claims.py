"""The dendrite paper's claims beside our numbers, with the verdicts that the rules give."""

from experiments.harness import publish
from experiments.verdicts.dendrites import CLAIMS


def main() -> None:
    table = [["#", "Rule", "Ours", "Verdict"]]
    for claim in CLAIMS:
        for index, check in enumerate(claim()):
            number = claim.__name__.upper() if index == 0 else ""
            table.append([number, check.rule, check.ours, check.verdict])
    publish("reproduction", "dendrite claims", table)


if __name__ == "__main__":
    main()
