"""Modular networks on Boolean tasks. See docs/modular.md."""

EXPERIMENTS = (
    "search",
    "comparison",
    "single_task",
    "claims",
    "restarts",
    "annealing",
    "transfer",
    "circuits",
    "truth_tables",
)
