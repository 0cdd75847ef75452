"""Plots, tables and pages, made from run folders."""

from adn_jax.report.circuits import circuit_diagrams
from adn_jax.report.formats import as_latex, as_markdown, as_text
from adn_jax.report.page import write_report
from adn_jax.report.plots import (
    accuracy_by_task,
    accuracy_matrices,
    average_accuracy,
    draw_average_accuracy,
    draw_multi_task,
    incremental_accuracy,
    learning_curves,
    multi_task_accuracy,
    online_accuracy,
)
from adn_jax.report.probing import write_probes
from adn_jax.report.readings import probe_curves
from adn_jax.report.statistics import mean_and_combined_error
from adn_jax.report.style import legend_beside, panels, save_figure, styles
from adn_jax.report.subnets import draw_gates
from adn_jax.report.tables import plus_minus, summary_table

__all__ = [
    "accuracy_by_task",
    "accuracy_matrices",
    "as_latex",
    "as_markdown",
    "as_text",
    "average_accuracy",
    "circuit_diagrams",
    "draw_average_accuracy",
    "draw_gates",
    "draw_multi_task",
    "incremental_accuracy",
    "learning_curves",
    "legend_beside",
    "mean_and_combined_error",
    "multi_task_accuracy",
    "online_accuracy",
    "panels",
    "plus_minus",
    "probe_curves",
    "save_figure",
    "styles",
    "summary_table",
    "write_probes",
    "write_report",
]
