"""Tables and figures for a paper, from made-up entries."""

import csv
import io

import pytest

import adn_jax as adn
from adn_jax.report import as_latex, as_markdown, as_text, summary_table
from adn_jax.report.style import figure_bytes
from adn_jax.report.tables import tidy_csv
from tests.results.test_comparing import entry, results_of

RUNS = [
    entry("mlp", 0, [1, 1], 0.5),
    entry("mlp", 1, [1, 1], 0.7),
    entry("u_u", 0, [1, 1], 0.9),
]


def multi_task(seed, score):
    run = {"variant": "dense", "seed": seed, "split": seed, "overrides": {}, "status": "done"}
    scores = dict.fromkeys(["test_accuracy", "validation_accuracy"], score)
    return run | scores | {"operations": 1e6, "learned": False}


def test_a_heading_says_what_its_spread_is_and_one_run_has_none():
    assert summary_table(RUNS, ["final AA"]) == [
        ["model", "final AA (± s.d.)"],
        ["mlp", "0.600 ± 0.141"],
        ["u_u", "0.900"],
    ]
    runs = [multi_task(0, 0.5), multi_task(1, 0.7)]
    assert [row[2] for row in summary_table(runs)] == ["test accuracy (± s.e.)", "0.600 ± 0.100"]
    assert [row[2] for row in summary_table(runs[:1])] == ["test accuracy", "0.500"]


def test_chosen_columns_as_percentages_with_the_best_in_bold():
    table = summary_table(RUNS, ["task 1", "forgetting", "runs"], percent=True)
    assert as_latex(table).splitlines()[2:6] == [
        r"model & task 1 (\%) & forgetting (\%, $\pm$ s.d.) & runs \\",
        r"\midrule",
        r"mlp & 60.0 & 40.0 $\pm$ 14.1 & 2 \\",
        r"u\_u & \textbf{90.0} & \textbf{10.0} & 1 \\",
    ]
    assert as_markdown(table).splitlines()[3] == r"| u\_u | **90.0** | **10.0** | 1 |"
    assert summary_table(RUNS, per_task=True)[0][-2:] == ["task 0", "task 1"]
    with pytest.raises(adn.InputError, match="no column 'AA'; use model, runs, final AA"):
        summary_table(RUNS, ["AA"])


def test_a_score_of_any_size_is_legible():
    runs = [
        entry("mlp", 0, [1, 1], -2e-4, score="error", accuracy=[[-1e-4, -9e-4], [-3e-4, -1e-4]])
    ]
    row = summary_table(runs)[1]
    assert (row[2], row[-1]) == ("-0.000200", "-0.00030 -0.00010")
    ax = adn.report.accuracy_matrices(runs).axes[0]
    assert ax.images[0].get_clim() == (-9e-4, -1e-4) and ax.texts[1].get_text() == "-0.00090"
    pairs = [entry(v, s, [1, 1], (1 + s) * x) for v, x in [("a", 1e-4), ("b", 0)] for s in range(3)]
    assert str(results_of(*pairs).compare("a", "b")).startswith("+0.000200 [")


def test_a_name_with_a_line_break_stays_in_its_cell():
    results = results_of(
        *(entry("mlp", 0, [1, 1], 0.5, condition=name) for name in ("a\r=2+2", "\r =2+2"))
    )
    rows = list(csv.DictReader(io.StringIO(tidy_csv({"f": results}), newline=None)))
    assert {row["condition"] for row in rows} == {"a =2+2", "'=2+2"}
    assert len(as_text(summary_table(results)).splitlines()) == 3


def test_greek_and_symbols_are_written_as_latex_commands():
    assert as_latex([["γ≥Λ µ x₁² Α é"]]).splitlines()[2] == (
        r"$\gamma$$\geq$$\Lambda$ $\mu$ x\textsubscript{1}\textsuperscript{2} A é \\"
    )


@pytest.mark.slow
def test_a_name_with_an_underscore_is_in_the_legend_and_fonts_are_truetype():
    figure = adn.report.average_accuracy([entry("mlp", 0, [1, 1], 0.5, condition="_a")])
    assert [text.get_text() for text in figure.legends[0].texts] == ["_a"]
    pdf = figure_bytes(figure, "pdf")
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
