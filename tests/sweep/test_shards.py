"""Shards: workers that share a folder and nothing else."""

import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import adn_jax as adn
from adn_jax.store import locks
from adn_jax.store.locks import Shard, claiming
from adn_jax.sweep import plan
from tests.helpers import all_arrays, assert_identical, train
from tests.sweep.joined import sweep, sweep_flags

FLAGS = ["run", *sweep_flags(), "--devices=1", "--runs-per-device=1", "--quiet"]


@pytest.mark.slow
def test_a_sweep_is_read_while_it_runs_and_finished_by_other_shards(tmp_path, adn_command):
    out = tmp_path / "out"
    seen = []

    def look_then_stop(run, task, epoch, scalars):
        if run.seed == 3 and not seen:
            results = adn.load_run(out)
            seen.append(all_arrays(results))
            seen.append(adn_command("report", out)[0])
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(adn.Interrupted):
        train(sweep(), out, shard="0/3", on_scalars=look_then_stop)
    assert list(seen[0]) == ["mlp/0"] and seen[1] == 0
    assert "3 run(s) are still missing" in (out / "report" / "report.html").read_text()

    code, table, _ = adn_command(*FLAGS, "--out", out, "--shard=0/4")
    assert code == 0 and table.endswith("unfinished: 3 run(s) are still missing\n")
    assert not list(out.glob("*.png"))

    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda number: train(sweep(), out, shard=(number, 2)), range(2)))
    code, table, _ = adn_command(*FLAGS, "--out", out, "--shard=1/2")
    assert code == 0 and "missing" not in table and list(out.glob("*.png"))
    sharded, unbroken = adn.load_run(out), train(sweep())
    assert sharded.runs == unbroken.runs and "missing_runs" not in sharded.header
    assert_identical(all_arrays(sharded), all_arrays(unbroken))


def test_sigterm_while_planning_stops_at_once(tmp_path, adn_command, monkeypatch):
    monkeypatch.setattr(plan, "group_runs", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert adn_command(*FLAGS, "--out", tmp_path / "out")[0] == 128 + signal.SIGTERM
    assert not (tmp_path / "out").exists()


@pytest.fixture
def without_flock(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)


@pytest.mark.parametrize("has_flock", [True, False])
def test_only_shards_of_one_division_work_side_by_side(tmp_path, request, has_flock):
    if not has_flock:
        request.getfixturevalue("without_flock")
    with claiming(tmp_path, Shard(0, 2)), claiming(tmp_path, Shard(1, 2)):
        for other in (Shard(0, 2), Shard(2, 3), Shard()):
            with pytest.raises(adn.InputError, match="another process"), claiming(tmp_path, other):
                pass
    with claiming(tmp_path, Shard()):
        pass


def test_without_flock_a_killed_job_is_told_what_to_remove(tmp_path, without_flock):
    for number in range(2):
        (tmp_path / f".shard-{number}-of-2.lock.held").write_text("4242\nanother-node\n")
    with pytest.raises(adn.InputError, match="remove") as refusal, claiming(tmp_path, Shard()):
        pass
    pattern = Path(str(refusal.value).rpartition("remove ")[2])
    for path in pattern.parent.glob(pattern.name):
        path.unlink()
    with claiming(tmp_path, Shard()), locks.holding(tmp_path / ".results.lock"):
        pass


@pytest.mark.parametrize("shard", ["2/2", "-1/2", "1", "0/0", "a/b"])
def test_a_bad_shard_is_refused(refused, shard):
    assert "I from 0 to N-1" in refused(*FLAGS, f"--shard={shard}")


def test_a_bucket_is_refused_with_the_way_to_mount_it(tmp_path, refused, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "gcsfuse" in refused(*FLAGS, "--out=gs://b/x")
    with pytest.raises(adn.InputError, match="not a s3:// address"):
        adn.run(sweep(), Path("s3://b/x"))
    assert not list(tmp_path.iterdir())
