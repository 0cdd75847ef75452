"""A process takes the cores, memory and GPUs of its job or container, not of the whole host."""

import os
from types import SimpleNamespace

import jax
import psutil
import pytest

from adn_jax.sweep import machine
from tests.helpers import cpu_only

GIB = 2**30
TWO_TASKS = {"SLURM_STEP_TASKS_PER_NODE": "3(x2),2", "SLURM_NODEID": "2", "SLURM_LOCALID": "1"}
FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "SLURM_GPUS_ON_NODE": "4"}


@pytest.fixture
def on_node(tmp_path, monkeypatch):
    """Sets up a node of 64 cores and 256 GiB, with these variables and control groups."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "CUDA_", "ROCR_", "JAX_LOCAL_")):
            monkeypatch.delenv(name)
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
