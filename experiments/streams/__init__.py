"""Long sequences and streams, with no task label. See docs/sequences.md and docs/streams.md."""

EXPERIMENTS = (
    *("hundred_tasks", "classes_in_turn", "clustered_contexts"),
    *("found_permutations", "found_classes", "changing_tasks", "drift", "plasticity"),
)
