"""Joined hosts: one sweep, with or without a shared folder, and what a failure does to the rest."""

import functools
import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading

import jax
import pytest

import adn_jax as adn
from adn_jax import cli
from adn_jax.store.checkpoints import Checkpoints
from adn_jax.sweep import delivery, hosts
from adn_jax.sweep.plan import deal
from adn_jax.sweep.workers import Workers
from tests.helpers import ROOT, all_arrays, assert_identical, cpu_only, train
from tests.sweep.joined import (
    PATIENCE_SECONDS,
    PAUSING_COMMAND,
    free_address,
    on_hosts,
    paused_ids,
    sweep,
    sweep_flags,
    wait_until,
    without_proxies,
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(sweep(), tmp_path_factory.mktemp("unbroken"))


def host(folder, changes=None, **options):
    return lambda: train(sweep(changes), folder, **options)


def assert_same_results(results, unbroken):
    assert results.runs == unbroken.runs
    assert_identical(all_arrays(results), all_arrays(unbroken))


def stored(folder):
    return sorted(path.stem for path in (folder / "runs").iterdir())


@pytest.mark.slow
def test_hosts_that_share_a_folder_each_train_their_own_runs(tmp_path, unbroken, monkeypatch):
    monkeypatch.delattr(delivery, "_pieces")  # No result needs to travel.
    seeds = [set(), set()]
    first, second = on_hosts(
        host(tmp_path, on_scalars=lambda run, *_: seeds[0].add(run.seed)),
        host(tmp_path, on_scalars=lambda run, *_: seeds[1].add(run.seed), devices=2),
    )
    assert seeds == [{0, 2}, {1, 3}]
    assert_same_results(first, unbroken)
    assert_same_results(second, unbroken)
    assert first.environment["processes"] == 2
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"results.json", "runs"}


@pytest.mark.slow
def test_an_error_stops_all_and_they_resume_with_their_numbers_swapped(
    tmp_path, unbroken, monkeypatch
):
    a, b = tmp_path / "a", tmp_path / "b"
    a_is_training, workers, run_workers = threading.Event(), {}, Workers.run

    def noting(self, beside):
        workers[self.folder.path] = self
        run_workers(self, beside)

    monkeypatch.setattr(Workers, "run", noting)
    monkeypatch.setattr(delivery, "ROUND_BYTES", 2000)  # A run's file takes many rounds.
    monkeypatch.setattr(delivery, "READ_BYTES", 900)

    def wait_for_the_failure(run, task, epoch, scalars):
        a_is_training.set()
        assert workers[a].stopping.wait(PATIENCE_SECONDS)

    def fail_in_the_second_run(run, task, epoch, scalars):
        if run.seed == 3:
            a_is_training.wait()
            raise ZeroDivisionError("a bug")

    told, failed = on_hosts(
        host(a, on_scalars=wait_for_the_failure), host(b, on_scalars=fail_in_the_second_run)
    )
    assert isinstance(failed, ZeroDivisionError) and isinstance(told, adn.RunError)
    assert str(told).startswith("process 1 failed: ZeroDivisionError: a bug; what was trained")
    assert Checkpoints(a).names() == {"mlp-seed0"} and Checkpoints(b).names() == {"mlp-seed3"}
    assert stored(a) == stored(b) == ["mlp-seed1"]

    seeds = {a: set(), b: set()}
    first, second = on_hosts(
        host(b, on_scalars=lambda run, *_: seeds[b].add(run.seed)),
        host(a, on_scalars=lambda run, *_: seeds[a].add(run.seed)),
    )
    assert seeds == {a: {0}, b: {2, 3}}
    assert_same_results(adn.load_run(b), unbroken)
    assert first.runs == second.runs == unbroken.runs
    assert not Checkpoints(a).names() and not Checkpoints(b).names()


@pytest.mark.slow
def test_a_new_process_0_gets_every_result_without_training(tmp_path, unbroken):
    old = shutil.copytree(unbroken.path, tmp_path / "old")
    trained = []
    options = {
        "changes": {"seeds": 2, "first_seed": 2},
        "on_scalars": lambda *told: trained.append(told),
    }
    on_hosts(*(host(folder, **options) for folder in (tmp_path / "0", tmp_path / "1", old)))
    assert not trained
    assert_same_results(adn.load_run(tmp_path / "0"), unbroken)


@pytest.mark.slow
def test_a_new_folder_joins_one_of_format_1_and_one_table_is_printed(tmp_path, unbroken, capsys):
    old = shutil.copytree(unbroken.path, tmp_path / "old")
    content = json.loads((old / "results.json").read_text())
    del content["objects"]
    (old / "results.json").write_text(json.dumps(content | {"format": 1}))
    commands = [["run", *sweep_flags(), f"--out={out}"] for out in (tmp_path / "new", old)]
    assert on_hosts(*(functools.partial(cli.main, command) for command in commands)) == [0, 0]
    assert capsys.readouterr().out.count("final AA") == 1
    assert len(adn.load_run(tmp_path / "new").runs) == len(unbroken.runs)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"train.learning_rate": 0.02}, "train.learning_rate is 0.01 there, not 0.02"),
        ({"seeds": 5}, "seeds is 4 there, not 5"),
    ],
)
def test_hosts_with_different_configs_are_refused(tmp_path, change, named):
    for error in on_hosts(host(tmp_path), host(tmp_path, change)):
        assert isinstance(error, adn.InputError)
        assert f"process 0 differs from process 1: {named}; give every host" in str(error)
    assert not list(tmp_path.iterdir())


def test_a_run_goes_to_the_process_with_its_latest_checkpoint():
    sizes = [{"a": 10, "d": 5}, {"a": 20, "b": 7}, {"b": 7}]
    assert deal("abcd", sizes) == [1, 1, 2, 0]


def meet_twice(error=None):
    """The error of a first round, and the result of a second."""

    def action():
        job = hosts.current_hosts()
        with pytest.raises(BaseException) as first, job.together():
            if error:
                raise error
            job.all_gather("first")
        with job.together():
            return first.value, job.all_gather(job.number)

    return action


@pytest.mark.parametrize("error", [adn.InputError("no file"), adn.Interrupted(signal.SIGTERM)])
def test_an_error_reaches_every_process_and_a_script_can_go_on(error):
    for raised, later in on_hosts(meet_twice(), meet_twice(), meet_twice(error)):
        assert type(raised) is type(error) and str(raised).endswith(str(error))
        assert later == [0, 1, 2]


def test_a_process_that_falls_silent_counts_as_gone(monkeypatch):
    exits, never = [], threading.Event()
    monkeypatch.setattr(hosts, "_skip_shutdown", lambda *how: exits.append(how))
    job = hosts.Hosts(0, 3, lambda data: never.wait())
    with pytest.raises(adn.RunError, match="another process has gone"), job.together():
        job.all_gather(None, seconds=0.01)
    ((code, linger_seconds),) = exits
    assert code == 1 and linger_seconds > hosts.SILENCE_SECONDS


def test_a_busy_port_is_named():
    address = free_address()
    busy = socket.create_server(("127.0.0.1", int(address.partition(":")[2])))
    with busy, pytest.raises(adn.InputError, match=f"cannot listen on {address}"):
        adn.join_hosts(address, 2, 0)


@pytest.mark.parametrize(
    ("place", "detection", "listens_on"),
    [
        ({"cluster": "tpu"}, "gcetpu", None),
        ({"cluster": "slurm"}, "slurm", None),
        (
            {"coordinator": "127.0.0.1:9", "num_processes": 2, "process_id": 1},
            "deactivate",
            "127.0.0.1:9",
        ),
    ],
)
def test_jax_looks_only_for_the_cluster_that_was_named(monkeypatch, place, detection, listens_on):
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "libtpu")
    monkeypatch.setenv("SLURM_STEP_NODELIST", "n[1-2]")
    adn.join_hosts(**place)
    assert given["cluster_detection_method"] == detection
    assert given["coordinator_bind_address"] == listens_on and given["local_device_ids"] == []


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ("--coordinator=127.0.0.1", "must be HOST:PORT"),
        ("--coordinator=127.0.0.1:1 --num-processes=2 --process-id=2", "--process-id 0 to N-1"),
        ("--cluster=slurm", "only in a task that srun has started"),
        ("--cluster=slurm --shard=0/2", "leave out --shard"),
    ],
)
def test_bad_host_flags_are_refused(refused, monkeypatch, flags, line):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    assert line in refused("run", "demo", *flags.split())


def test_joining_after_jax_has_started_is_refused():
    jax.devices()
    with pytest.raises(adn.RunError, match="before using JAX"):
        adn.join_hosts(free_address(), 2, 0)


def ended(processes):
    try:
        return [process.communicate(timeout=PATIENCE_SECONDS) for process in processes]
    finally:
        for process in processes:
            process.kill()


def start_job(folder, size, command=PAUSING_COMMAND, numbers=None):
    """Starts the processes of a joined job, each with a folder of its own."""
    flags = ["run", *sweep_flags(), "--devices=1", "--runs-per-device=1", "--quiet"]
    flags += [f"--coordinator={free_address()}", f"--num-processes={size}"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [
        subprocess.Popen(
            [sys.executable, "-c", command, *flags, f"--process-id={number}", f"--out={number}"],
            cwd=folder,
            env=without_proxies(),
            **options,
        )
        for number in numbers or range(size)
    ]


def signal_in_training(folder, size, victim, number):
    """Returns each process's exit code, stdout and stderr, after a signal to one of them."""
    (folder / "paused").mkdir()
    processes = start_job(folder, size)
    try:
        wait_until(lambda: len(paused_ids(folder)) == size or any(p.poll() for p in processes))
        os.kill(processes[victim].pid, number)
    finally:
        outputs = ended(processes)
    shutil.rmtree(folder / "paused")
    return [(p.returncode, *output) for p, output in zip(processes, outputs, strict=True)]


@pytest.mark.slow
@cpu_only
def test_a_job_outlives_a_kill_of_another_process_and_one_of_process_0(tmp_path, unbroken):
    *others, _ = signal_in_training(tmp_path, 3, victim=2, number=signal.SIGKILL)
    for number, (code, table, log) in enumerate(others):
        assert (code, table, log.count("\n")) == (1, "", 1), log
        assert log.startswith("adn: error: another process has gone")
        assert Checkpoints(tmp_path / str(number)).names() == {f"mlp-seed{number}"}

    _, (code, table, _) = signal_in_training(tmp_path, 2, victim=0, number=signal.SIGKILL)
    assert code != 0 and not table

    processes = start_job(tmp_path, 2)
    (table, log), other = ended(processes)
    assert [process.returncode for process in processes] == [0, 0], log
    assert table.startswith("model") and other == ("", "")
    assert_same_results(adn.load_run(tmp_path / "0"), unbroken)


@pytest.mark.slow
@cpu_only
def test_sigterm_to_one_process_has_all_save_and_say_so(tmp_path, unbroken):
    line = "adn: stopped and saved; run the same command again to resume\n"
    outcomes = signal_in_training(tmp_path, 2, victim=1, number=signal.SIGTERM)
    assert outcomes == [(128 + signal.SIGTERM, "", line)] * 2
    assert [Checkpoints(tmp_path / own).names() for own in "01"] == [{"mlp-seed0"}, {"mlp-seed1"}]


@pytest.mark.slow
def test_a_host_that_never_comes_is_named(tmp_path):
    impatient = PAUSING_COMMAND.replace("hosts._LINGER_SECONDS = 6", "hosts.JOIN_SECONDS = 1")
    (process,) = start_job(tmp_path, 2, impatient, numbers=[0])
    ((_, log),) = ended([process])
    assert (process.returncode, log.count("\n")) == (1, 1) and "did not all join" in log, log


def test_a_process_has_the_job_s_number_where_a_tpu_slice_gives_it_another(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: None)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_index", lambda backend=None: 1 if backend == "cpu" else 0)
    monkeypatch.setattr(hosts, "_configure_jax", lambda _: None)
    monkeypatch.setattr(hosts, "_joined", hosts._joined.__wrapped__)
    assert adn.join_hosts("127.0.0.1:1", num_processes=2, process_id=1) == 1


SCRIPT = """
import json, sys
import jax
import adn_jax as adn
from tests.sweep.joined import sweep

address, number = sys.argv[1], int(sys.argv[2])
{join}
results = adn.run(sweep(), sys.argv[3], quiet=True, runs_per_device=1)
place = [jax.process_index(), jax.process_count(), jax.local_device_count()]
print(json.dumps([*place, results.runs]))
"""
JOINS = {
    "join_hosts": "adn.join_hosts(address, 2, number, cpu_devices=1 + number)",
    "jax.distributed": """
jax.config.update("jax_num_cpu_devices", 1 + number)
jax.distributed.initialize(
    address, 2, number, cluster_detection_method="deactivate", coordinator_bind_address=address
)""",
}


@pytest.mark.slow
@cpu_only
@pytest.mark.parametrize("join", JOINS)
def test_scripts_with_unequal_cores_all_get_the_whole_results(tmp_path, unbroken, join):
    command = [sys.executable, "-c", SCRIPT.format(join=JOINS[join]), free_address()]
    folders = [tmp_path / "0", shutil.copytree(unbroken.path, tmp_path / "1")]
    trains = join == "join_hosts"  # The other case need only meet.
    if trains:
        (folders[1] / "runs" / "mlp-seed1.npz").unlink()
    processes = [
        subprocess.Popen(
            [*command, str(number), folder], stdout=subprocess.PIPE, cwd=ROOT, env=without_proxies()
        )
        for number, folder in enumerate(folders)
    ]
    printed = [json.loads(out) for out, _ in ended(processes)]
    assert printed == [[0, 2, 1, unbroken.runs], [1, 2, 2, unbroken.runs]]
    assert [process.returncode for process in processes] == [0, 0]
    assert_same_results(adn.load_run(folders[0]), unbroken)
