import csv
import json
import re

import numpy as np
import pytest

import adn_jax as adn
from adn_jax.report.statistics import best_of_each_split, mean_and_combined_error
from tests.helpers import assert_close, tiny, train


def test_the_combined_error_is_that_of_the_splits_means():
    runs = [{"split": s, "validation_accuracy": v} for s, v in [(0, 1), (0, 3), (1, 5), (1, 7)]]
    # The split means 2 and 6 have variance 8. The seeds of the first split have variance 2.
    assert mean_and_combined_error(runs, "validation_accuracy") == pytest.approx((4, 2))
    assert mean_and_combined_error(runs[:2], "validation_accuracy") == pytest.approx((2, 1))
    assert best_of_each_split(runs) == [runs[1], runs[3]]


@pytest.mark.parametrize("between_splits", [0, 1])
def test_the_combined_error_matches_how_much_the_mean_varies(between_splits):
    rng = np.random.default_rng(0)
    studies = rng.normal(size=(500, 5, 4)) + between_splits * rng.normal(size=(500, 5, 1))
    errors = [
        mean_and_combined_error([{"split": s, "v": v} for (s, _), v in np.ndenumerate(own)], "v")[1]
        for own in studies
    ]
    expected = (1 / 20 + between_splits / 5) ** 0.5
    assert np.mean(np.square(errors)) ** 0.5 == pytest.approx(expected, rel=0.05)


@pytest.mark.slow
def test_a_report_is_self_contained_and_keeps_users_text_as_text(tmp_path, adn_command, refused):
    folders = [tmp_path / "=1+<script>$x^$", tmp_path / "other"]
    (run,) = train(tiny(), folders[0]).runs
    train(tiny({"train.learning_rate": 0.02}), folders[1])
    assert adn_command("report", *folders, "--out", tmp_path / "report")[0] == 0
    page = (tmp_path / "report" / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "train.learning_rate" in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    with (tmp_path / "report" / "results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "accuracy"]
    assert rows[0]["folder"].startswith("'=")
    assert [float(row["value"]) for row in rows[:4]] == np.ravel(run["accuracy"]).tolist()
    assert (tmp_path / "report" / "comparison_average_accuracy.pdf").read_bytes()[:4] == b"%PDF"
    assert "other files" in refused("report", folders[0], "--out", folders[1])


@pytest.mark.slow
def test_probing_a_finished_run_finds_what_training_recorded(tmp_path, adn_command):
    results = train(tiny({"record.probes": "activations,gates,movement"}), tmp_path)
    code, table, _ = adn_command("probe", tmp_path)
    assert code == 0 and "largest overlap, layer 0" in table
    (probed,) = json.loads((tmp_path / "probes" / "probes.json").read_text())["runs"]
    arrays, (run,) = results.arrays(results.runs[0]), results.runs
    assert probed["functional_accuracy"][-1] == pytest.approx(run["accuracy"][-1])
    neuron = arrays["task/mean_activation_0"][-1, 1].argmax()
    segment = arrays["task/chosen_segments_0"][-1, 1, neuron]
    for name, moment in (("gates_before", 0), ("gates_after", -1)):
        assert_close(
            np.array(probed[name][0][1][0]), arrays["task/gates_0"][moment, :, neuron], 1e-6
        )
    assert probed["dwm"][0][1][0] == pytest.approx(
        arrays["epoch/dwm_0"][-1, segment, neuron], abs=1e-6
    )
    assert np.max(probed["dwm"]) > 0.01
    assert (tmp_path / "probes" / "u_u-seed0.png").exists()


@pytest.mark.slow
def test_probing_an_own_model_needs_its_config(tmp_path):
    class Mine(adn.models.MLP):
        pass

    config = tiny({"variants": "mine", "models": {"mine": Mine(1, (16,))}})
    train(config, tmp_path)
    with pytest.raises(adn.InputError, match="--config FILE"):
        adn.report.write_probes(tmp_path)
    assert adn.report.write_probes(tmp_path, config)[1][0] == "mine"
