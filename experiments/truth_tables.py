"""Whole truth tables under the preset `truth_table`, and what its two tuned settings change."""

from experiments.harness import publish
from experiments.studies.tables import FILES, FITTED, chosen, exact_shares

STUDY_VALUES = (0.1, 1e-4)  # The selection rate and the decay of `boolean_12`.


def main() -> None:
    header = ["Table", "Exact starts, at `boolean_12`'s values", "At `truth_table`'s"]
    table = [[*header, "Seeds fitted exactly by 64 starts", "Gates in their circuits"]]
    for name in FILES:
        shares, runs = exact_shares(name), FITTED[name].runs()
        singles = [f"{shares[key]:.0%}" for key in (STUDY_VALUES, tuple(chosen().values()))]
        exact = [run for run in runs if run["with_table"] == run["table_rows"]]
        gates = ", ".join(str(run["gates"]) for run in exact)
        table.append([name, *singles, f"{len(exact)} of {len(runs)}", gates])
    publish("modular", "tables", table)


if __name__ == "__main__":
    main()
