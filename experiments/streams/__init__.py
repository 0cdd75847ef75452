"""Long sequences and single passes, with no task label. See docs/streams.md."""

EXPERIMENTS = (
    *("hundred_tasks", "classes_in_turn", "clustered_contexts"),
    *("found_permutations", "found_classes", "changing_tasks", "drift", "plasticity"),
)
