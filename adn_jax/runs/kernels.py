"""Builds the sparse engine's optional CPU kernels on first use, and loads them."""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

import jax

from adn_jax.runs.devices import cache_folder
from adn_jax.training.sparse import native

SOURCE = Path(native.__file__).with_name("kernels.cc")
_FLAGS = "-O3 -std=c++17 -shared -fPIC -fopenmp-simd -fno-math-errno -fno-trapping-math -w"
_X86_FLAGS = "-march=native -mprefer-vector-width=512"
log = logging.getLogger("adn_jax")


def _command() -> list[str]:
    tuning = _X86_FLAGS if platform.machine().lower() in ("x86_64", "amd64") else ""
    flags = shlex.split(f"{os.environ.get('CXX') or 'c++'} {_FLAGS} {tuning}")
    return [*flags, "-I", jax.ffi.include_dir(), str(SOURCE)]


def _identity() -> str:
    """Nodes that share a home folder may have different processors."""
    processor = platform.machine()
    with contextlib.suppress(OSError, StopIteration), open("/proc/cpuinfo") as file:
        processor += next(line for line in file if line.startswith(("flags", "Features")))
    facts = repr((_command(), jax.__version__, processor)).encode()
    return hashlib.sha256(facts + SOURCE.read_bytes()).hexdigest()[:16]


def _library() -> ctypes.CDLL:
    folder = cache_folder()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(folder or scratch, f"kernels-{_identity()}.so")
        if not path.exists():
            built = Path(scratch, "built.so")
            subprocess.run([*_command(), "-o", built], check=True, capture_output=True)
            built.replace(path)
        return ctypes.CDLL(str(path))


@functools.cache
def has_kernels() -> bool:
    """Loads the kernels if it can. `ADN_JAX_KERNELS=off` keeps to pure JAX."""
    if os.environ.get("ADN_JAX_KERNELS") == "off" or jax.default_backend() != "cpu":
        return False
    try:
        library = _library()
    except (OSError, ValueError, subprocess.CalledProcessError):
        log.info("no working C++17 compiler (see CXX), so the sparse engine runs in pure JAX")
        return False
    for name in native.KERNELS:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), "cpu")
    return True
