"""Builds the optional CPU kernels on first use, and calls them. Each engine has a library."""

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
import threading
from collections.abc import Sequence
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.cache import cache_folder

_HERE = Path(__file__).parent  # It has common.h, which every library includes.
_SOURCES = {
    "sparse": _HERE.parent / "sparse" / "sparse.cc",
    "fused": _HERE.parent / "fused" / "fused.cc",
    "draws": _HERE / "draws.cc",
}
KERNELS = {
    "sparse": (
        "product",
        "dense_product",
        "winners",
        "winners_of_product",
        "use_huge_pages",
        "begin_step",
        "settle",
        "dense_step",
        "backward",
        "integrate",
        "tie",
        "tied_step",
        "untie",
    ),
    "fused": ("modular_outputs", "modular_epoch"),
    "draws": ("fold_in", "random_bits", "argsort", "written_out"),  # Any engine may use these.
}
# The kernels unroll their own loops, and -O3 would only double the time of their build.
_FLAGS = "-O2 -ftree-vectorize -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=fast"
_X86_FLAGS = "-march=native -mprefer-vector-width=512"
_BUILDING = {engine: threading.Lock() for engine in KERNELS}
log = logging.getLogger("adn_jax")
Result = tuple[tuple[int, ...], jax.typing.DTypeLike]


def _command(engine: str) -> list[str]:
    tuning = _X86_FLAGS if platform.machine().lower() in ("x86_64", "amd64") else ""
    compiler = os.environ.get("CXX") or "c++"
    flags = shlex.split(f"{compiler} -std=c++17 -shared -fPIC -w {_FLAGS} {tuning}")
    return [*flags, "-I", jax.ffi.include_dir(), "-I", str(_HERE), str(_SOURCES[engine])]


def _identity(engine: str) -> str:
    """Hashes the sources, the command and the processor, which differs among a cluster's nodes."""
    processor = platform.machine()
    with contextlib.suppress(OSError, StopIteration), open("/proc/cpuinfo") as file:
        processor += next(line for line in file if line.startswith(("flags", "Features")))
    facts = repr((_command(engine), jax.__version__, processor)).encode()
    files = [_SOURCES[engine], *sorted(_HERE.parent.glob("*/*.h"))]
    return hashlib.sha256(facts + b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _library(engine: str) -> ctypes.CDLL:
    """Loads or builds a library. Its name holds a checksum, since a truncated one would crash."""
    cache = cache_folder()
    stem = f"kernels-{_identity(engine)}"
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        folder = Path(cache or scratch)
        for path in folder.glob(f"{stem}-*.so"):
            if path.name == f"{stem}-{_checksum(path)}.so":
                return ctypes.CDLL(str(path))
            path.unlink(missing_ok=True)
        built = Path(scratch, "built.so")
        subprocess.run([*_command(engine), "-o", built], check=True, capture_output=True)
        path = built.replace(folder / f"{stem}-{_checksum(built)}.so")
        return ctypes.CDLL(str(path))


def _failure(error: Exception, engine: str) -> tuple[int, str]:
    """Returns the level and the text with which to log a library that is missing."""
    fallback = f"so the {engine} engine runs in pure JAX"
    if isinstance(error, FileNotFoundError):
        return logging.INFO, f"no C++17 compiler (see CXX), {fallback}"
    if isinstance(error, subprocess.CalledProcessError):
        lines = error.stderr.decode(errors="replace").splitlines() or [str(error)]
        reason = next((line for line in lines if "error" in line), lines[0])
        return logging.WARNING, f"warning: the C++ kernels did not build, {fallback}: {reason:.300}"
    return logging.WARNING, f"warning: the C++ kernels did not load, {fallback}: {error}"


def load_kernels(engine: str = "sparse") -> bool:
    """Builds an engine's kernels if need be, and registers them. Says why if it cannot."""
    try:
        library = _library(engine)
    except (subprocess.CalledProcessError, OSError, ValueError) as error:
        level, text = _failure(error, engine)
        # What stops the draws stops the engine's own kernels too, and one message is enough.
        log.log(logging.DEBUG if engine == "draws" else level, "%s", text)
        return False
    for name in KERNELS[engine]:
        handler = jax.ffi.pycapsule(getattr(library, f"adn_{name}"))
        jax.ffi.register_ffi_target(f"adn_{name}", handler, "cpu")
    return True


_load_once = functools.cache(load_kernels)


def are_wanted() -> bool:
    """Tells whether kernels may be used, which is on a CPU unless `ADN_JAX_KERNELS=off`."""
    return os.environ.get("ADN_JAX_KERNELS") != "off" and jax.default_backend() == "cpu"


@functools.cache
def load_soon(library: str) -> None:
    """Builds a library in a thread, once, while other work goes on."""
    threading.Thread(target=has_kernels, args=[library]).start()


def has_kernels(engine: str = "sparse") -> bool:
    """Loads an engine's kernels if they are wanted, and tells whether they can be called."""
    if engine not in KERNELS or not are_wanted():
        return False
    with _BUILDING[engine]:
        return _load_once(engine)


def like(*arrays: jax.Array) -> list[Result]:
    return [(array.shape, array.dtype) for array in arrays]


def call(
    name: str,
    results: Sequence[Result],
    *arguments: chex.Array,
    in_place: dict[int, int] | None = None,
    takes_many: bool = False,
) -> Sequence[jax.Array]:
    """Calls a kernel by name. Under `vmap` it is called for each run, unless it `takes_many`."""
    shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in results]
    # The kernels read raw memory, so another width would be read as nonsense.
    for array in arguments:
        assert array.dtype in (jnp.float32, jnp.int32, jnp.uint32, jnp.bool_), array.dtype
    # A loop over the runs in XLA would be slow to compile, and would copy each run's arrays.
    # So common.h has that loop, and counts the axes of the runs on one more scalar.
    arguments = arguments if takes_many else (*arguments, np.float32(0))
    method = "broadcast_all" if takes_many or in_place else "expand_dims"
    kernel = jax.ffi.ffi_call(
        f"adn_{name}", shapes, vmap_method=method, input_output_aliases=in_place
    )
    return kernel(*arguments)
