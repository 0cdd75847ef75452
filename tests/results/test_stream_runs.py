"""Streams as users run them: from a config to entries, reports and stored nets."""

import csv
import logging

import jax
import numpy as np
import pandas as pd
import pytest

import adn_jax as adn
from adn_jax.cli import main
from tests.helpers import all_arrays, assert_identical, parts, train

RNG = np.random.default_rng(0)
X = RNG.normal(size=(640, 6))
DATA = [(X + 6 * np.eye(6)[3 + task], X[:, task] > 0) for task in range(3)]
CONFIG = {
    "task.source": DATA,
    "task.train_fraction": 0.5,
    "task.standardise": False,
    "task.task_vector": "none",
    "task.context": "one_hot",
    "variants": "u_u",
    "seeds": 1,
    "model.hidden": 96,
    "model.kappa": 0.125,
    "model.dendrite_sparsity": 0,
    "train.protocol": "stream",
    "train.learning_rate": 0.03,
    "train.strategy": "protect",
    "train.protect_neurons": 16,
    "train.protect_candidates": 16,
}
PLAIN = {"variants": "mlp", "seeds": 1, "model.hidden": 16, "train.protocol": "stream"}


def config(changes=None):
    return adn.preset("own_data", CONFIG | (changes or {}))


def drift_table(rows=1500):
    x = RNG.normal(size=(rows, 3)) + 5 * (np.arange(rows) // 500 % 2)[:, None]
    kinds = np.where(np.arange(rows) < 700, "early", RNG.choice(["early", "late"], rows))
    labels = np.repeat(RNG.integers(2, size=rows // 5), 5)
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(kind=kinds, label=labels)


@pytest.mark.slow
def test_a_stream_resumes_predicts_and_reports(tmp_path):
    own = config({"task.visits": (0, 1, 0, 2), "record.test_every": 6, "record.probes": "gates"})
    whole = train(own, tmp_path / "whole")

    def stop(run, task, step, scalars):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(own, tmp_path / "resumed", on_scalars=stop)  # The finder is then in doubt.
    assert list((tmp_path / "resumed" / "checkpoints").iterdir())
    resumed = train(own, tmp_path / "resumed")
    assert resumed.runs == whole.runs
    assert_identical(all_arrays(resumed), all_arrays(whole))

    (run,) = whole.runs
    assert run["steps"] == [6, 12, 18, 24, 30] and run["clusters"] == [1, 2, 2, 3, 3]
    assert run["stretch_starts"] == [0, 160, 480, 640] and run["stretch_tasks"] == [0, 1, 0, 2]
    assert run["delays"] == [96] * 3 and not (run["identity_given"] or run["room_is_full"])
    accuracy = np.array(run["accuracy"])
    begun = [accuracy[test, :tasks].mean() for test, tasks in enumerate((2, 2, 2, 3, 3))]
    assert run["average_accuracy"] == pytest.approx(begun)
    lost = accuracy[:-1, :2].max(axis=0) - accuracy[-1, :2]
    assert run["forgetting"] == pytest.approx(lost.mean(), abs=1e-6)
    assert run["online_accuracy"] == pytest.approx(np.mean(run["online_curve"]))
    assert run["online_accuracy"] == pytest.approx(np.mean(run["online_by_task"]))

    tasks, loaded = whole.tasks(run), adn.load_run(tmp_path / "whole")
    x, labels, _, _ = tasks.batch(tasks.test, 1)
    outputs = loaded.predictor()(x)
    assert np.mean(outputs.argmax(axis=1) == labels) == pytest.approx(accuracy[-1, 1])
    loaded.predictor().export(tmp_path / "net.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "net.jax").read_bytes()))
    np.testing.assert_allclose(exported.call(x), outputs, atol=1e-5)
    header, row = adn.report.summary_table(whole)
    assert row[header.index("changes seen")] == "3/3" and row[header.index("clusters")] == "3"
    line = adn.report.average_accuracy(whole).axes[0].lines[0]
    assert line.get_xdata().tolist() == run["steps"]
    adn.report.write_probes(tmp_path / "whole", own)


@pytest.mark.slow
def test_runs_side_by_side_find_their_tasks_at_different_moments():
    own = config({"seeds": 2, "task.fade": 100, "train.engine": "dense"})
    alone, together = train(own), train(own, runs_per_device=2)
    for first, second in zip(alone.runs, together.runs, strict=True):
        assert first["stretch_starts"] == second["stretch_starts"]
        assert first["online_by_task"] == pytest.approx(second["online_by_task"], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["shared_head", "task"])
def test_no_cue_tells_tasks_apart_that_the_finder_cannot(scenario):
    opposite = [(X, X[:, 0] > 0), (X, X[:, 0] <= 0)]
    changes = {"task.source": opposite, "task.scenario": scenario, "train.learning_rate": 0.03}
    (run,) = train(adn.preset("own_data", PLAIN | changes | {"train.batch_size": 8})).runs
    assert run["clusters"][-1] == 1 and run["delays"] == [None]
    assert run["accuracy"][9][0] > 0.8 and max(map(sum, run["accuracy"])) < 1.2


@pytest.mark.slow
def test_a_full_room_is_reported_and_keeps_the_old_tasks(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("adn_jax"), "handlers", [caplog.handler])
    results = train(config({"task.max_clusters": 1}))
    (run,) = results.runs
    assert run["room_is_full"] and "raise task.max_clusters" in caplog.text
    assert "filled the room" in adn.report.summary_table(results)[1][-1]
    assert run["accuracy"][-1][0] == run["accuracy"][run["steps"].index(10)][0] > 0.7


@pytest.mark.slow
def test_forgetting_is_measured_from_each_task_s_end_however_many_there_are():
    many = [(X[:128], X[:128, task % 6] > 0) for task in range(40)]
    changes = PLAIN | {"task.source": many, "task.train_fraction": 0.5, "task.task_vector": "none"}
    default, each = (
        train(adn.preset("own_data", changes | {"record.test_every": every})).runs[0]
        for every in (None, 2)
    )
    assert default["steps"] == each["steps"] and default["forgetting"] == each["forgetting"]


@pytest.mark.slow
@pytest.mark.parametrize("label", ["label", "c"])
def test_later_rows_of_a_file_change_no_earlier_score_or_scale(label):
    table = drift_table()
    other = table.copy()
    other.loc[1000:1200, ["a", "b", "c"]] *= 50
    changes = {"task.train_fraction": 1, "task.label_column": label, "task.context": "clustered"}
    changes |= PLAIN | {
        "variants": "u_u",
        "model.kappa": 0.25,
        "model.dendrite_sparsity": 0,
        "record.test_every": 4,
    }
    first, second = (
        train(adn.preset("own_data", changes | {"task.source": own})) for own in (table, other)
    )
    curves = [results.runs[0]["online_curve"] for results in (first, second)]
    assert curves[0][:7] == curves[1][:7] and curves[0][7:] != curves[1][7:]
    tasks = [results.tasks(results.runs[0]) for results in (first, second)]
    assert_identical(tasks[0].x[:1000], tasks[1].x[:1000])
    assert np.ptp(tasks[0].x, axis=0).min() > 0  # The late category is not lost.


@pytest.mark.slow
def test_a_whole_file_is_scored_and_then_trained_from_the_command_line(tmp_path, capsys):
    table = drift_table()
    table.to_csv(tmp_path / "drift.csv", index=False)
    changes = PLAIN | {"task.files": tmp_path / "drift.csv", "task.train_fraction": 1}
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    out, sweep = str(tmp_path / "run"), "train.learning_rate=0.001,0.01"
    assert main(["run", "own_data", *flags, "--sweep", sweep, "--out", out]) == 0
    assert "last label" in capsys.readouterr().out
    results = adn.load_run(out)
    run, labels = results.runs[0], table["label"].to_numpy()
    assert run["last_label_accuracy"] == pytest.approx(np.mean(labels[1:] == labels[:-1]))
    assert run["steps"][-1] == 47 and "accuracy" not in run
    assert run["stretch_starts"] == pytest.approx([0, 500, 700, 1000], abs=32)
    scores = [own["online_accuracy"] for own in results.runs]
    assert (
        results.best().validation
        == results.best(metric="online_accuracy").validation
        == max(scores)
    )
    assert results.best(metric=lambda own: -own["online_accuracy"]).validation == -min(scores)
    assert len(results.to_dataframe()) == 2
    assert main(["report", out]) == 0
    assert (
        main(["predict", out, str(tmp_path / "drift.csv"), "--out", str(tmp_path / "p.csv")]) == 0
    )
    assert len(pd.read_csv(tmp_path / "p.csv")) == 1500


def test_a_task_column_does_not_reorder_a_file():
    sites = np.repeat(["b", "a", "b"], [50, 70, 40])
    table = pd.DataFrame(
        {"size": np.arange(160.0) + 0.5, "site": sites, "label": np.arange(160) % 2}
    )
    changes = {"task.source": table, "task.task_column": "site", "task.train_fraction": 1}
    tasks = parts(adn.preset("own_data", PLAIN | changes | {"task.standardise": False})).tasks
    task, position, starts = tasks.arrivals
    assert tasks.x[tasks.train.rows[task, position], 0].tolist() == table["size"].tolist()
    assert starts.tolist() == [50, 120]


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", [{"task.inference": "subspaces", "task.subspace_centres": 2}, {"task.inference": "lda"}]
)
def test_a_stream_goes_on_from_the_tasks_that_another_has_found(tmp_path, rule):
    (first,) = train(config(rule | {"task.source": DATA[:2]}), tmp_path).runs
    later = rule | {"task.source": [DATA[2]], "train.init_from": str(tmp_path)}
    (run,) = train(config(later)).runs
    assert (
        run["clusters"][-1] == 3 and run["stretch_tasks"][-1] == 2 and run["accuracy"][-1][2] > 0.7
    )
    assert run["free_neurons"][-1] >= first["free_neurons"][-1] - 16
    with pytest.raises(adn.InputError, match="tasks that were told or those that were found"):
        adn.dry_run(config(later | {"train.protocol": "continual"}))


def test_clustered_contexts_are_refused_where_batches_mix_tasks():
    changes = {
        "task.context": "clustered",
        "train.protocol": "multi_task",
        "train.strategy": "none",
    }
    with pytest.raises(adn.InputError, match="mix the tasks"):
        adn.dry_run(config(changes))


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["continual", "stream"])
def test_the_probe_of_plasticity_reads_the_current_task_and_reaches_the_report(protocol, tmp_path):
    changes = {"task.source": DATA, "task.task_vector": "none", "train.protocol": protocol}
    changes |= {"record.probes": "plasticity,activations", "train.learning_rate": 0.3}
    results = train(adn.preset("own_data", PLAIN | changes), tmp_path / "run")
    (run,) = results.runs
    tasks, params = results.tasks(run), results.variables(run)["params"]["linear_0"]
    hidden = np.maximum(tasks.batch(tasks.test, 2).x @ params["kernel"] + params["bias"], 0)
    shares = np.linalg.svd(hidden, compute_uv=False)
    shares = shares[shares > 0] / shares.sum()
    wanted = {
        "dead_units_0": np.mean(~hidden.any(axis=0)),
        "effective_rank_0": np.exp(-np.sum(shares * np.log(shares))),
        "weight_size_0": np.abs(params["kernel"]).mean(),
    }
    assert wanted["dead_units_0"] > 0
    adn.report.write_report([tmp_path / "run"], tmp_path / "report")
    with (tmp_path / "report" / "results.csv").open(encoding="utf-8") as file:
        last = {row["metric"]: row for row in csv.DictReader(file)}
    for name, value in wanted.items():
        assert float(last[f"probe/{name}"]["value"]) == pytest.approx(value, rel=1e-3)
        assert int(last[f"probe/{name}"]["after_task"]) == len(run["accuracy"]) - 1
    assert last["probe/win_rate_0_mean"]["task"] == "2"
    assert (tmp_path / "report" / "probe_curves.png").exists()


@pytest.mark.slow
def test_a_change_just_after_a_false_alarm_counts_as_seen():
    odd = DATA[0][0].copy()
    odd[-32:, 0] += 3
    changes = {"task.source": [(odd, DATA[0][1]), DATA[1]], "task.train_fraction": 1}
    (run,) = train(adn.preset("own_data", PLAIN | changes)).runs
    assert run["stretch_starts"] == [0, 608] and run["delays"] == [64]
