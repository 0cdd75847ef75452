"""Modular networks on Boolean tasks. See docs/modular.md."""

EXPERIMENTS = (
    "search",
    "comparison",
    "single_task",
    "claims",
    "restarts",
    "annealing",
    "annealed_starts",
    "transfer",
    "circuits",
    "truth_tables",
)
