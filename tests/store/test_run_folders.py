"""Folders grow, refuse what is not theirs, and stay readable."""

import errno
import json
import os
import shutil
import time

import filelock
import numpy as np
import pytest

import adn_jax as adn
from adn_jax.engines.kernels import has_kernels
from adn_jax.store import folder
from tests.helpers import ROOT, assert_identical, tiny, tiny_flags, train

FORMAT_1 = ROOT / "tests" / "data" / "format_1"
FIXTURE = {"model.hidden": "16"}


def contents(path):
    return {
        p: p.read_bytes() for p in path.rglob("*") if p.is_file() and p.suffix != ".lock" != p.name
    }


@pytest.mark.slow
def test_what_a_kill_left_half_written_goes_when_the_sweep_ends(tmp_path):
    train(tiny(), tmp_path, shard="0/2")
    names = ["results.json", "a.png", "runs/a.npz", "finished/a.json", "checkpoints/a.npz"]
    for name in [*names, "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.0123abcd.partial").write_text("half")
    train(tiny({"seeds": 2}), tmp_path, shard="0/2")  # The other shard may be writing them.
    assert len(list(tmp_path.rglob("*.partial"))) == 6
    train(tiny(), tmp_path)
    assert [path.name for path in tmp_path.rglob("*.partial")] == ["notes.txt.0123abcd.partial"]


@pytest.mark.slow
@pytest.mark.accelerator
def test_more_seeds_train_only_the_new_ones(tmp_path):
    first, seen = train(tiny(), tmp_path), []
    both = train(tiny({"seeds": 2}), tmp_path, on_scalars=lambda *call: seen.append(call))
    assert both.runs[0] == first.runs[0] and len(both.runs) == 2
    assert [(run.seed, task, step) for run, task, step, _ in seen] == [
        (1, i // 3, i + 1) for i in range(6)
    ]
    assert seen[-1][3]["validation_accuracy"] == pytest.approx(
        both.runs[1]["validation_accuracy"][1]
    )


@pytest.mark.slow
def test_another_config_a_second_writer_and_a_newer_format_are_refused(tmp_path, refused):
    train(tiny(), tmp_path)
    before, more = contents(tmp_path), ["run", *tiny_flags({"seeds": 2}), "--out", tmp_path]
    assert "model.kappa is 0.125 there, not 0.25" in refused(*more, "--config.model.kappa=0.25")
    with filelock.FileLock(tmp_path / ".lock"):
        assert "another process" in refused(*more)
    assert contents(tmp_path) == before
    path = tmp_path / "results.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "upgrade" in refused(*more) and "upgrade" in refused("report", tmp_path)
    path.write_text("{")
    assert "damaged" in refused(*more)


@pytest.mark.slow
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_loses_nothing(tmp_path, adn_command, monkeypatch, code):
    def fail(descriptor):
        raise OSError(code, os.strerror(code))

    train(tiny(), tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", fail)
    status, _, error = adn_command("run", *tiny_flags({"seeds": 2}), "--out", tmp_path)
    assert status == 1 and os.strerror(code) in error and contents(tmp_path) == before


@pytest.mark.slow
def test_a_run_whose_file_was_deleted_trains_again(tmp_path):
    before = train(tiny({"seeds": 2}), tmp_path)
    weights = before.variables(before.runs[0])
    (tmp_path / "runs" / "u_u-seed0.npz").unlink()
    seeds = set()
    after = train(tiny({"seeds": 2}), tmp_path, on_scalars=lambda run, *_: seeds.add(run.seed))
    assert seeds == {0} and after.runs == before.runs
    assert_identical(after.variables(after.runs[0]), weights)


@pytest.mark.slow
def test_a_batch_job_s_log_does_not_make_a_folder_another_s(tmp_path):
    (tmp_path / "slurm-42.out").write_text("started")
    (tmp_path / "lost+found").mkdir()
    assert len(train(tiny(), tmp_path).runs) == 1
    assert (tmp_path / "slurm-42.out").read_text() == "started"


@pytest.mark.slow
def test_a_high_cap_on_epochs_costs_nothing(tmp_path):
    results = train(tiny({"train.max_epochs": 10**7, "train.target_accuracy": 0.6}), tmp_path)
    (run,) = results.runs
    assert results.arrays(run)["curves/loss"].shape == (2, max(run["epochs"]))
    assert (tmp_path / "runs" / "u_u-seed0.npz").stat().st_size < 100_000


@pytest.mark.slow
def test_results_are_not_rewritten_for_each_wave(tmp_path, monkeypatch):
    written, write_json = [], folder.write_json

    def counting(path, content):
        written.append(len(content["runs"]))
        write_json(path, content)

    monkeypatch.setattr(folder, "write_json", counting)
    monkeypatch.setattr(folder, "_SECONDS_BETWEEN_MERGES", 1e6)
    train(tiny({"seeds": 12}), tmp_path)
    assert sum(written) == 2 * 12 and not (tmp_path / "finished").exists()
    assert len(json.loads((tmp_path / "results.json").read_text())["runs"]) == 12


@pytest.mark.slow
def test_each_run_keeps_its_own_environment(tmp_path):
    old = shutil.copytree(FORMAT_1, tmp_path / "run")
    then = adn.load_run(old).environment
    first, second = train(tiny(FIXTURE | {"seeds": 2}), old).runs
    assert first["environment"] == then and second["environment"]["kernels"] == has_kernels()
    assert second["environment"]["versions"]["adn-jax"] != then["versions"]["adn-jax"]


@pytest.mark.slow
def test_a_clock_that_stands_still_is_no_error(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 1.0)
    assert train(tiny()).runs[0]["epochs"] == [3, 3]


def test_a_format_1_folder_opens_whole():
    results = adn.load_run(FORMAT_1)
    (run,) = results.runs
    tasks, (model, variables) = results.tasks(run), results.model(run)
    logits = model.apply(variables, *tasks.model_inputs(tasks.x[tasks.test.rows[1]], 1))
    assert np.mean((logits > 0) == tasks.test.labels[1]) == pytest.approx(run["accuracy"][1][1])
    last = results.arrays(run)["curves/validation_accuracy"][:, -1]
    assert last.tolist() == pytest.approx(run["validation_accuracy"])


@pytest.mark.slow
def test_a_format_1_checkpoint_resumes(tmp_path, capsys):
    """The fixture has seed 0 finished, and seed 1 stopped in its second task."""
    old = shutil.copytree(FORMAT_1, tmp_path / "run")
    results = train(tiny(FIXTURE | {"seeds": 2}), old, quiet=False)
    assert "resuming 1 run(s)" in capsys.readouterr().err
    assert [run["epochs"] for run in results.runs] == [[3, 3], [3, 3]]
