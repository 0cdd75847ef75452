"""The figures and claims of the dendrite paper. See docs/reproduction.md."""

EXPERIMENTS = (
    "fig1_grokking",
    "fig2_average_accuracy",
    "fig3_4_gates",
    "fig5_dendrite_movement",
    "fig6_task_correlation",
    "figB7_ten_tasks",
    "figB8_eighty_bits",
    "tableC1_overlap",
    "ablations",
    "functional_subnet",
    "addition_forgetting",
    "open_claims",
    "choose_reading",
    "sparse_presets",
    "claims",
)
