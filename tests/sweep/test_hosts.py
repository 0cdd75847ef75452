"""Joined hosts: one sweep, with or without a shared folder, and what a failure does to the rest."""

import functools
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
from jax._src.clusters import cloud_tpu_cluster

import adn_jax as adn
from adn_jax import cli
from adn_jax.store.checkpoints import Checkpoints
from adn_jax.sweep import hosts, meeting
from adn_jax.sweep.links import Link
from adn_jax.sweep.pooling import divide
from tests.helpers import ROOT, all_arrays, assert_identical, cpu_only, start_command, train
from tests.sweep.joined import free_address, on_hosts, sweep, sweep_flags, without_proxies

ENDLESS = {"train.max_epochs": 10**7}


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


def test_hosts_that_share_a_folder_each_train_their_own_runs(tmp_path, unbroken, monkeypatch):
    monkeypatch.delattr(socket.socket, "sendfile")  # No result needs to travel.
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


def test_an_error_stops_all_and_they_resume_with_their_numbers_swapped(tmp_path, unbroken):
    a, b = tmp_path / "a", tmp_path / "b"
    a_is_training = threading.Event()

    def wait_for_the_failure(run, task, epoch, scalars):
        a_is_training.set()
        team = hosts.team()
        with pytest.raises(adn.RunError):
            team.gather(None)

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


def test_a_new_folder_follows_one_of_format_1_and_one_table_is_printed(tmp_path, unbroken, capsys):
    old = shutil.copytree(unbroken.path, tmp_path / "old")
    content = json.loads((old / "results.json").read_text())
    del content["objects"]
    (old / "results.json").write_text(json.dumps(content | {"format": 1}))
    commands = [["run", *sweep_flags(), f"--out={out}"] for out in (tmp_path / "new", old)]
    assert on_hosts(*(functools.partial(cli.main, command) for command in commands)) == [0, 0]
    assert capsys.readouterr().out.count("final AA") == 1
    assert adn.load_run(tmp_path / "new").header["begun_in_format"] == 1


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


def test_runs_go_to_the_furthest_checkpoint_and_results_travel_once():
    planned = {name: ("mlp", seed) for seed, name in enumerate("abcd")}
    holdings = [
        {"finished": [], "checkpoints": {"a": 10, "d": 5}},
        {"finished": [["mlp", 3]], "checkpoints": {"a": 20, "b": 7}},
        {"finished": [["mlp", 3]], "checkpoints": {"b": 7}},
    ]
    assert divide(planned, holdings) == [
        {"names": ["d"], "done": [("mlp", 3)], "deliver": []},
        {"names": ["a", "b"], "done": [], "deliver": [("mlp", 3)]},
        {"names": ["c"], "done": [], "deliver": []},
    ]


def meet_twice(error=None):
    """The error of a first round, and the result of a second."""

    def action():
        team = hosts.team()
        with pytest.raises(BaseException) as first, team.together():
            if error:
                raise error
            team.from_leader(lambda: "first")
        with team.together():
            return first.value, team.from_leader(lambda: "second")

    return action


@pytest.mark.parametrize("error", [adn.InputError("no file"), adn.Interrupted(signal.SIGTERM)])
def test_an_error_reaches_every_process_and_a_script_can_go_on(error):
    for raised, later in on_hosts(meet_twice(), meet_twice(), meet_twice(error)):
        assert type(raised) is type(error) and str(raised).endswith(str(error))
        assert later == "second"


def test_all_learn_which_process_has_gone():
    def wait():
        with hosts.team().together():
            hosts.team().from_leader(lambda: None)

    *errors, _ = on_hosts(wait, wait, lambda: None)
    assert [str(error)[:18] for error in errors] == ["process 2 has gone"] * 2


def test_a_length_of_over_4_gib_is_read_whole():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sender = socket.create_connection(listener.getsockname())
        with sender, listener.accept()[0] as receiver:
            sender.sendall((2**32 + 2).to_bytes(8) + b"{}")
            sender.shutdown(socket.SHUT_WR)
            with pytest.raises(EOFError):  # Cut to 32 bits, the length would be that of "{}".
                Link(receiver).receive()


def meetings(address, *places):
    with ThreadPoolExecutor(8) as threads:
        found = [hosts.find_place(address, size, number, None) for size, number in places]
        futures = [threads.submit(hosts.meet, place) for place in found]
        return [str(future.exception()) for future in futures]


@pytest.mark.parametrize(
    ("places", "line"),
    [
        ([(2, 0), (3, 1)], "--num-processes is 2 on process 0, but 3 on process 1"),
        ([(3, 0), (3, 1), (3, 1)], "two processes have --process-id 1"),
    ],
)
def test_processes_that_do_not_fit_together_are_all_told(places, line):
    assert all(line in error for error in meetings(free_address(), *places))


def test_a_host_that_never_comes_and_a_busy_port_are_named(monkeypatch):
    monkeypatch.setattr(meeting, "WAIT_SECONDS", 0)
    address = free_address()
    assert "process 1 of 2 did not join" in meetings(address, (2, 0))[0]
    assert f"process 0 did not answer at {address}" in meetings(address, (2, 1))[0]
    with socket.create_server(meeting.Address.parse(address)):
        assert "cannot listen on" in meetings(address, (2, 0))[0]


def test_process_0_listens_on_its_address_alone_and_ignores_a_health_check():
    place = hosts.find_place(free_address(), 2, 0, None)
    with meeting.listen(place.listens_on) as listener:
        assert listener.getsockname() == place.coordinator
        with socket.create_connection(place.coordinator) as check, ThreadPoolExecutor() as threads:
            check.sendall(b"GET / HTTP/1.1\r\n\r\n")
            called = threads.submit(meeting.call, place.coordinator, 1, 2)
            links = meeting.admit(listener, 2) | called.result()
    assert sorted(links) == [0, 1]
    for link in links.values():
        link.close()


def test_a_tpu_pod_is_read_from_its_metadata(monkeypatch):
    metadata = {
        "agent-worker-number": "1",
        "worker-network-endpoints": "a:0:127.0.0.1,b:1:127.0.0.2",
        "tpu-env": "",
    }
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", lambda key: (metadata[key], 200))
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", True)
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)
    assert hosts.find_place(None, None, None, "tpu") == (("127.0.0.1", 8482), 2, 1, ("::", 8482))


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
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert line in refused("run", "demo", *flags.split())


def test_joining_after_jax_has_started_is_refused():
    jax.devices()
    with pytest.raises(adn.RunError, match="before using JAX"):
        adn.join_hosts(free_address(), 2, 0)


def ended(processes):
    try:
        return [process.communicate(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_when_process_0_is_killed_the_other_saves_and_says_so(tmp_path):
    flags = ["run", *sweep_flags(ENDLESS), "--devices=1", "--runs-per-device=1"]
    flags += [f"--coordinator={free_address()}", "--num-processes=2", "--out", tmp_path]
    leader = start_command(*flags, "--process-id=0")
    other = start_command(*flags, "--process-id=1", "--tensorboard")
    try:
        while not (tmp_path / "tensorboard").exists():  # It appears after the first epoch.
            with pytest.raises(subprocess.TimeoutExpired):
                other.wait(0.1)
    finally:
        leader.kill()
        _, (table, log) = ended([leader, other])
    assert (other.returncode, table, log.count("\n")) == (1, "", 1), log
    assert log.startswith("adn: error: process 0 has gone")
    assert Checkpoints(tmp_path).names() == {"mlp-seed1"}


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
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(
    address, 2, number, cluster_detection_method="deactivate", coordinator_bind_address=address
)""",
}


@cpu_only
@pytest.mark.parametrize("join", JOINS)
def test_scripts_with_unequal_cores_all_get_the_whole_results(tmp_path, unbroken, join):
    command = [sys.executable, "-c", SCRIPT.format(join=JOINS[join]), free_address()]
    folders = [tmp_path / "0", shutil.copytree(unbroken.path, tmp_path / "1")]
    # As with no shared home: process 0 has the programs, and process 1 does not.
    variables = [without_proxies(), without_proxies() | {"ADN_JAX_CACHE": str(tmp_path / "cache")}]
    trains = join == "join_hosts"  # The other case need only meet.
    if trains:
        (folders[1] / "runs" / "mlp-seed1.npz").unlink()
    processes = [
        subprocess.Popen([*command, str(number), folder], stdout=subprocess.PIPE, cwd=ROOT, env=env)
        for number, (folder, env) in enumerate(zip(folders, variables, strict=True))
    ]
    printed = [json.loads(out) for out, _ in ended(processes)]
    assert printed == [[0, 2, 1, unbroken.runs], [1, 2, 2, unbroken.runs]]
    assert [process.returncode for process in processes] == [0, 0]
    assert_same_results(adn.load_run(folders[0]), unbroken)
