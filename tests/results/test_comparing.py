"""Choosing on validation rows, comparing by seed, and tables for a paper."""

import math
from pathlib import Path

import pytest

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.config.sweeps import with_flags
from adn_jax.report.style import styles
from tests.helpers import tiny, train

RATE = "train.learning_rate"


def entry(variant, seed, validation, test, overrides=None, **more):
    return {
        "variant": variant,
        "seed": seed,
        "split": seed,
        "overrides": overrides or {},
        "status": "done",
        "validation_matrix": [[1, 0], validation],
        "accuracy": [[1, 0], [test, test]],
        "average_accuracy": [1, test],
        "forgetting": 1 - test,
        "epochs": [1, 1],
        **more,
    }


def results_of(*runs):
    return adn.Results(Path(), check_config(tiny()).to_json(), {}, list(runs))


def test_the_best_remembers_most_on_validation_whatever_the_test_says():
    results = results_of(
        *(entry("mlp", seed, [0.5, 1.0], 0.99, {RATE: 0.1}) for seed in (0, 1)),
        entry("mlp", 0, [0.9, 0.9], 0.1, {RATE: 0.2}),
        entry("mlp", 1, [0.7, 0.7], 0.1, {RATE: 0.2}),
        entry("mlp", 0, [1.0, 1.0], 0.1, {RATE: 0.3}),
        entry("mlp", 1, [None, None], 0.1, {RATE: 0.3}, status="diverged"),
        *(entry("u_u", seed, [0.95, 0.95], 0.0) for seed in (0, 1)),
    )
    best = results.best("mlp")
    assert (best.overrides, best.validation) == ({RATE: 0.2}, pytest.approx(0.8))
    assert results.best().variant == "u_u"


def test_a_lucky_extra_seed_does_not_decide():
    results = results_of(
        entry("mlp", 0, [0.6, 0.6], 0),
        entry("u_u", 0, [0.5, 0.5], 0),
        entry("u_u", 1, [1.0, 1.0], 0),
    )
    assert results.best().variant == "mlp"


def test_a_difference_is_paired_by_seed_with_student_s_interval():
    results = results_of(
        *(entry("u_u", seed, [1, 1], test) for seed, test in enumerate([0.6, 0.9, 0.5, 1.0])),
        *(entry("mlp", seed, [1, 1], test) for seed, test in [(2, 0.2), (1, 0.7), (0, 0.5)]),
    )
    # The leads are 0.1, 0.2 and 0.3, and t is 4.303 at two degrees of freedom.
    margin = 4.303 * 0.1 / math.sqrt(3)
    assert results.compare("u_u", "mlp") == pytest.approx(
        (0.2, 0.2 - margin, 0.2 + margin, 3), 1e-3
    )
    assert results.compare("u_u", "mlp", "forgetting").mean == pytest.approx(-0.2)
    for arguments, named in [
        (("u_u", "ewc"), "no condition 'ewc'"),
        (("u_u", "mlp", "epochs"), "not one number"),
        ((results.runs, "mlp"), "one condition a side"),
        ((results.runs[:1], "mlp"), "two seeds"),
    ]:
        with pytest.raises(adn.InputError, match=named):
            results.compare(*arguments)


LISTED = [
    {"name": "slow", "variants": "u_u", RATE: 1e-3},
    {"name": "tuned", "variants": "u_u", "train.weight_decay": 0.1, "sweep": {RATE: (0.01, 0.02)}},
]


@pytest.mark.slow
def test_a_list_of_named_conditions_gives_those_rows_and_a_data_frame():
    results = train(tiny({"sweep": LISTED}))
    labels = ["slow", "tuned learning_rate=0.01", "tuned learning_rate=0.02"]
    assert [row[0] for row in adn.report.summary_table(results)[1:]] == labels
    frame = results.to_dataframe()
    assert frame["condition"].tolist() == labels
    assert frame["train.weight_decay"].tolist() == [1e-6, 0.1, 0.1]
    for run, (_, row) in zip(results.runs, frame.iterrows(), strict=True):
        assert row["final_validation"] == pytest.approx(sum(run["validation_matrix"][1]) / 2)
        assert run["validation_matrix"][1][1] == pytest.approx(run["validation_accuracy"][1])
    chosen = results.best(condition="tuned")
    (again,) = train(tiny({"sweep": [chosen.changes]})).runs
    assert (again["condition"], again["accuracy"]) == ("tuned", chosen.runs[0]["accuracy"])


def test_flags_reach_every_listed_condition():
    sweep = with_flags(LISTED, {RATE: "0.5"}, {"model.kappa": ["0.25", "0.5"]})
    conditions = check_config(tiny({"sweep": sweep})).conditions
    assert [sorted(condition.swept) for condition in conditions] == [
        *[["model.kappa"]] * 2,
        *[["model.kappa", "train.weight_decay"]] * 2,
    ]


def test_users_text_stays_text_in_latex_and_markdown():
    table = [["model", "AA"], ["[a]_b & \\input{c} 5%|\n*", "0.9 ± 0.1"]]
    assert adn.report.as_latex(table).splitlines()[4] == (
        r"{[}a]\_b \& \textbackslash{}input\{c\} 5\%\textbar{} {*} & 0.9 $\pm$ 0.1 \\"
    )
    assert adn.report.as_markdown(table).splitlines()[2] == (
        r"| \[a\]\_b \& \\input{c} 5%\| \* | 0.9 ± 0.1 |"
    )


def test_twenty_conditions_look_different_and_the_legend_covers_none():
    runs = [
        entry("mlp", 0, [1, 1], 0.5, {RATE: rate, "task.source": "x" * 90}) for rate in range(20)
    ]
    looks = styles(map(str, range(40))).values()
    assert len({(look["color"], look["linestyle"]) for look in looks}) == 40
    figure = adn.report.average_accuracy(runs)
    figure.draw_without_rendering()
    (legend,), (ax,) = figure.legends, figure.axes
    box = legend.get_window_extent()
    assert len(legend.texts) == 20 and not box.overlaps(ax.get_window_extent())
    assert figure.bbox.contains(box.x0, box.y0) and figure.bbox.contains(box.x1, box.y1)
    assert ax.lines[0].get_xdata().tolist() == [0, 1]


def test_a_tuning_table_has_validation_scores_and_short_numbers():
    def run(rate, validation):
        scores = {
            "accuracy": [[0.5]],
            "average_accuracy": [0.5],
            "validation_matrix": [[validation]],
        }
        identity = {"variant": "mlp", "seed": 0, "overrides": {"train.learning_rate": rate}}
        return identity | scores | {"status": "done", "forgetting": None, "epochs": [1]}

    header, *rows = adn.report.summary_table(
        [run(0.012083111989782843, 0.7), run(0.01209123456, 0.8)]
    )
    assert [row[0] for row in rows] == ["mlp learning_rate=0.01208", "mlp learning_rate=0.01209"]
    assert [row[header.index("validation")] for row in rows] == ["0.700", "0.800"]
