"""The manual's job scripts, on a real Slurm of two one-core nodes: cancelled, killed, finished."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

import adn_jax as adn
from adn_jax.store.checkpoints import Checkpoints
from tests.helpers import ROOT, all_arrays, assert_identical, train
from tests.sweep.joined import PAUSING_COMMAND, paused_ids, sweep, sweep_flags, wait_until

WITH_SLURM = ROOT.parent / "shared" / "tools" / "with-slurm"
# Slurm lives in a network namespace of its own, so its commands are sent in there.
SHELL = """
import json, subprocess, sys
print("ready", flush=True)
for line in sys.stdin:
    command, folder = json.loads(line)
    print(json.dumps(subprocess.check_output(command, cwd=folder, text=True)), flush=True)
"""
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def slurm():
    if not (WITH_SLURM.exists() and all(map(shutil.which, ["slurmctld", "slurmd", "ip"]))):
        pytest.skip("there is no Slurm to start")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("Slurm needs namespaces of its own, which this user cannot make")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([WITH_SLURM, sys.executable, "-c", SHELL], **pipes) as shell:
        assert shell.stdout.readline() == "ready\n"

        def call(*command, folder="/"):
            print(json.dumps([command, str(folder)]), file=shell.stdin, flush=True)
            return json.loads(shell.stdout.readline())

        yield call


def manuals_script(flag):
    """Without its GPUs, and with a small sweep."""
    page = (ROOT / "docs" / "clusters.md").read_text()
    scripts = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", page, re.DOTALL)
    (script,) = [script for script in scripts if flag in script]
    small = " ".join([*sweep_flags(), "--runs-per-device=1"])
    return re.sub(r" --gpus\S+", "", script).replace("paper_parity1 --seeds 256", small)


class Job:
    def __init__(self, slurm, folder, *options):
        self.slurm, self.folder = slurm, folder
        small = ["--cpus-per-task=1", "--mem=4G", "--output=%A.log", "--open-mode=append"]
        command = ["sbatch", "--parsable", *small, *options, "job.sh"]
        self.id = slurm(*command, folder=folder).strip()

    def paused_workers(self):
        """Their process ids, once both are in the middle of a run."""
        paused = self.folder / "paused"
        wait_until(lambda: len(os.listdir(paused)) == 2 or self.has_ended())
        ids = paused_ids(self.folder)
        assert len(ids) == 2, self.log()
        shutil.rmtree(paused)
        return ids

    def has_ended(self):
        return not self.slurm("squeue", "--noheader", "--jobs", self.id)

    def log(self):
        wait_until(self.has_ended)
        return (self.folder / f"{self.id}.log").read_text()


@pytest.mark.parametrize(
    ("flag", "two_workers", "other_workers"),
    [("--shard", "--array=0-1", "--array=0-2"), ("--cluster", "--nodes=2", "--nodes=1")],
    ids=["array", "joined"],
)
def test_a_job_is_cancelled_killed_and_finished_by_other_workers(
    slurm, tmp_path, flag, two_workers, other_workers
):
    (tmp_path / "job.sh").write_text(manuals_script(flag))
    command = tmp_path / ".venv" / "bin" / "adn"
    command.parent.mkdir(parents=True)
    command.write_text(f"#!{sys.executable}{PAUSING_COMMAND}")
    command.chmod(0o755)
    out = tmp_path / "runs" / "big"
    unbroken = train(sweep())  # First, so that the jobs find their programs compiled.

    (tmp_path / "paused").mkdir()
    job = Job(slurm, tmp_path, two_workers)
    job.paused_workers()
    slurm("scancel", job.id)
    log = job.log()
    assert Checkpoints(out).names() == {"mlp-seed0", "mlp-seed1"}, log

    # Shards are all killed. In a joined job, the other process must stop by itself.
    for killed in [(0, 1)] if flag == "--shard" else [(1,), (0,)]:
        (tmp_path / "paused").mkdir()
        job = Job(slurm, tmp_path, two_workers)
        workers = job.paused_workers()
        for number in killed:
            os.kill(workers[number], signal.SIGKILL)
        log = job.log()
        assert "resuming 1 run(s)" in log
        if killed == (1,):
            assert log.count("adn: error: another process has gone") == 1, log

    log = Job(slurm, tmp_path, other_workers).log()
    assert "final AA" in log and "error" not in log, log
    results = adn.load_run(out)
    assert results.runs == unbroken.runs
    assert_identical(all_arrays(results), all_arrays(unbroken))
    assert not (out / "checkpoints").exists()
