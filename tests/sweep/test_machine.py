"""A process takes the cores, memory and GPUs of its job or container, not of the whole host."""

import importlib.metadata
import os
from types import SimpleNamespace

import jax
import psutil
import pytest
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

import adn_jax as adn
from adn_jax.sweep import machine
from tests.helpers import cpu_only

GIB = 2**30
POOL = "XLA_PYTHON_CLIENT_MEM_FRACTION"
TWO_TASKS = {"SLURM_STEP_TASKS_PER_NODE": "3(x2),2", "SLURM_NODEID": "2", "SLURM_LOCALID": "1"}
FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "SLURM_GPUS_ON_NODE": "4"}


@pytest.fixture
def on_node(tmp_path, monkeypatch):
    """Sets up a node of 64 cores and 256 GiB, with these variables and control groups."""
    of_the_job = ("SLURM_", "CUDA_", "ROCR_", "JAX_LOCAL_", "XLA_PYTHON_", "XLA_CLIENT_")
    others = {name: value for name, value in os.environ.items() if not name.startswith(of_the_job)}
    monkeypatch.setattr(os, "environ", others)
    monkeypatch.setattr(machine, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GIB))
    monkeypatch.setattr(machine, "CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "self")

    def set_up(variables=(), files=()):
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, value)
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return set_up


JOB_V2 = {
    "self": "0::/slurm/job_7/step_0/task_1",
    "slurm/memory.max": 200 * GIB,
    "slurm/job_7/memory.max": 4 * GIB,
    "slurm/job_7/step_0/task_1/memory.max": "max",
    "slurm/job_7/cpu.max": "max 100000",
}
JOB_V1 = {
    "self": "5:pids:/other\n4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/",
    "memory/memory.limit_in_bytes": 2**63 - 4096,
    "memory/other/memory.limit_in_bytes": GIB,
    "memory/slurm/job_7/memory.limit_in_bytes": 4 * GIB,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
}
CONTAINER_V2 = {"self": "0::/", "memory.max": 3 * GIB, "cpu.max": "200000 100000"}
# It is told its path on the host, but sees its own group as the root.
CONTAINER_V1 = {
    "self": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
    "memory/memory.limit_in_bytes": 3 * GIB,
    "cpu/cpu.cfs_quota_us": 150000,
    "cpu/cpu.cfs_period_us": 100000,
}
LIMITS = {
    "none": ({}, {}, 64, 256),
    "job, v2": ({}, JOB_V2, 64, 4),
    "job, v1": ({}, JOB_V1, 64, 4),
    "container, v2": ({}, CONTAINER_V2, 2, 3),
    "container, v1": ({}, CONTAINER_V1, 2, 3),
    "two tasks share a job's": (TWO_TASKS | {"SLURM_CPUS_ON_NODE": "8"}, JOB_V2, 4, 2),
    "a task's own": (TWO_TASKS, JOB_V2 | {"slurm/job_7/step_0/task_1/memory.max": GIB}, 64, 1),
    "--mem": ({"SLURM_MEM_PER_NODE": "4096", "SLURM_CPUS_PER_TASK": "3"}, {}, 3, 4),
    "--mem=0": (TWO_TASKS | {"SLURM_MEM_PER_NODE": "0"}, {}, 64, 128),
    "--mem-per-cpu": ({"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "6"}, {}, 6, 12),
    "--mem-per-gpu": (TWO_TASKS | FOUR_GPUS | {"SLURM_MEM_PER_GPU": "8192"}, {}, 64, 16),
}


@pytest.mark.parametrize("case", LIMITS)
def test_cores_and_memory_are_those_of_the_job(on_node, case):
    variables, files, cores, gibibytes = LIMITS[case]
    on_node(variables, files)
    assert (machine.cpu_cores(), machine.host_memory()) == (cores, gibibytes * GIB)


@cpu_only
def test_a_container_gets_a_worker_for_each_of_its_cores(on_node):
    on_node(files=CONTAINER_V2)
    found = machine.this_machine(None, None)
    assert (len(found.devices), found.host_bytes) == (2, 0.8 * (3 * GIB))


GPUS = {
    "one task a node": (FOUR_GPUS | {"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, None),
    "an array's task": (FOUR_GPUS | {"SLURM_ARRAY_TASK_ID": "3", "SLURM_LOCALID": "0"}, None),
    "--gpus-per-task=1": (
        TWO_TASKS | {"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"},
        None,
    ),
    "--gpus-per-task=4": (TWO_TASKS | FOUR_GPUS | {"SLURM_GPUS_PER_TASK": "4"}, None),
    "bound by the site": (TWO_TASKS | FOUR_GPUS | {"CUDA_VISIBLE_DEVICES": "6,7"}, None),
    "--gpus-per-node=4": (TWO_TASKS | FOUR_GPUS, "1,3"),
    "--gpu-bind=none": (
        TWO_TASKS | FOUR_GPUS | {"SLURM_GPUS_PER_TASK": "2", "SLURM_GPU_BIND": "none"},
        "1,3",
    ),
    "GPUs that Slurm does not manage": (TWO_TASKS, "1"),
    "the user's choice": (TWO_TASKS | FOUR_GPUS | {"JAX_LOCAL_DEVICE_IDS": "2"}, "2"),
}


@pytest.mark.parametrize("case", GPUS)
def test_a_task_uses_the_gpus_that_it_was_given(on_node, monkeypatch, case):
    variables, visible = GPUS[case]
    on_node(variables)
    options = {}
    monkeypatch.setattr(jax.config, "update", options.__setitem__)
    machine.use_own_gpus()
    assert options.get("jax_cuda_visible_devices") == visible
    assert POOL not in os.environ


def task_of(tasks, number, visible, on_node=2, **more):
    variables = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": number}
    variables |= {"CUDA_VISIBLE_DEVICES": visible, "SLURM_GPUS_ON_NODE": on_node}
    return {name: str(value) for name, value in (variables | more).items()}


SHARED_GPUS = {
    "four tasks on two": (task_of(4, 3, "0,1"), "1", 0.375),
    "three tasks on two, in company": (task_of(3, 2, "0,1"), "0", 0.375),
    "three tasks on two, alone": (task_of(3, 1, "0,1"), "1", None),
    "closest, all near": (task_of(2, 1, "0,1", SLURM_GPU_BIND="closest"), "1", None),
    "closest, half near": (task_of(4, 1, "0,1", 4, SLURM_GPU_BIND="closest"), None, 0.375),
    "single": (task_of(6, 4, "1", SLURM_TRES_BIND="gres/gpu:single:3"), None, 0.25),
    "not managed by Slurm": (task_of(4, 2, "", ""), "0", 0.375),
    "the user's fraction": (task_of(4, 3, "0,1", **{POOL: 0.1}), "1", 0.1),
    "under its other name": (task_of(4, 3, "0,1", XLA_CLIENT_MEM_FRACTION=0.1), "1", 0.1),
}


@pytest.mark.parametrize("case", SHARED_GPUS)
def test_tasks_on_one_gpu_get_equal_parts_of_it(on_node, monkeypatch, case):
    variables, visible, fraction = SHARED_GPUS[case]
    on_node(variables, dict.fromkeys(["nvidia0", "nvidia1", "nvidiactl"], ""))
    options = {}
    monkeypatch.setattr(jax.config, "update", options.__setitem__)
    machine.use_own_gpus()
    assert options.get("jax_cuda_visible_devices") == visible
    assert generate_pjrt_gpu_plugin_options().get("memory_fraction") == fraction


def test_the_budget_of_a_gpu_lies_within_the_pool_of_jax(on_node, monkeypatch):
    def gpu(pool):
        return SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": pool})

    monkeypatch.setattr(jax, "local_devices", lambda: [gpu(60e9), gpu(30e9)])
    assert machine.this_machine(1, None).device_bytes == 48e9
    assert machine.this_machine(None, None).device_bytes == 24e9
    assert machine.this_machine(1, 60).device_bytes == 60e9
    with pytest.raises(adn.InputError, match=rf"--memory-gb=70, but JAX has 60\.0 GB.*{POOL}"):
        machine.this_machine(1, 70)


@cpu_only
@pytest.mark.parametrize(
    ("plugin", "platforms", "warns"),
    [("xla_cuda13", None, True), ("xla_cuda13", "cpu", False), ("other", None, False)],
)
def test_a_gpu_plugin_that_is_not_used_is_named(monkeypatch, caplog, plugin, platforms, warns):
    values = jax.config.values | {"jax_platforms": platforms}
    monkeypatch.setattr(type(jax.config), "values", values)
    plugins = SimpleNamespace(names={plugin})
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: plugins)
    machine.this_machine(None, None)
    assert ("xla_cuda13 found no GPU" in caplog.text) == warns
