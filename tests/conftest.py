import contextlib
import gc
import itertools
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

# Before JAX starts. Subprocesses inherit these, and so share compiled programs.
# The nets are tiny, so optimising their programs would take longer than running them.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10."),
)
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("ADN_JAX_CACHE", str(Path(__file__).resolve().parents[1] / ".test_cache"))
# Under a size limit, JAX reads through its whole cache at every write, so the tests set none.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.environ["ADN_JAX_CACHE"] + "/unlimited")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
os.environ.pop("ADN_JAX_TRACEBACK", None)

import jax
import pytest

from adn_jax import cli

gc.set_threshold(100_000)  # Tracing makes many short-lived objects.
_TESTS = itertools.count()


@pytest.fixture(autouse=True)
def in_an_empty_folder():
    """Keeps a test from finding, or changing, the runs in the folder that pytest started in."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


@pytest.fixture(autouse=True)
def with_room_for_programs():
    """Frees compiled programs before they use up the 65,530 memory maps that Linux allows."""
    maps = Path("/proc/self/maps")
    if next(_TESTS) % 10 == 0 and maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def adn_command(capsys):
    """Runs the command in this process; returns its exit code, stdout and stderr."""

    def call(*arguments):
        capsys.readouterr()
        return cli.main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


@pytest.fixture
def refused(adn_command):
    """Returns the one line with which the command refuses its arguments."""

    def call(*arguments):
        code, out, error = adn_command(*arguments)
        assert (code, out, error.count("\n")) == (2, "", 1), error
        return error

    return call
