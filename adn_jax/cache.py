"""Where compiled programs and kernels are kept between commands."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock
import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

CACHE_BYTES = 2**30
_PRIVATE = 0o700


def cache_folder() -> Path | None:
    """Returns `ADN_JAX_CACHE` or the user's cache folder, or None if it is `off` or read-only."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = os.environ.get("ADN_JAX_CACHE") or os.path.join(home, "adn-jax")
    if name == "off":
        return None
    with contextlib.suppress(OSError):
        os.makedirs(name, _PRIVATE, exist_ok=True)
    return Path(name) if os.access(name, os.W_OK) else None


def _programs_folder() -> Path | None:
    """Returns a folder that only this user can read, since a program may have rows as constants."""
    if (folder := cache_folder()) is None:
        return None
    programs = folder / "programs"
    try:
        programs.mkdir(_PRIVATE, exist_ok=True)
        programs.chmod(_PRIVATE)
    except OSError:
        return None
    with contextlib.suppress(OSError):  # This includes a lock that is not free in time.
        remove_unfinished_entries(programs)
    return programs


@contextlib.contextmanager
def use_compilation_cache() -> Iterator[None]:
    """Keeps the programs that are compiled inside it, unless the user has set up JAX's cache."""
    if jax.config.values["jax_compilation_cache_dir"] or not (programs := _programs_folder()):
        yield
        return
    ours = {
        "jax_compilation_cache_dir": str(programs),
        "jax_compilation_cache_max_size": CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    before = {name: jax.config.values[name] for name in ours}
    try:
        _configure(ours)
        yield
    finally:
        _configure(before)


def _configure(options: dict[str, object]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    reset_cache()  # JAX would go on with the folder that it has opened, whatever its config says.


def remove_unfinished_entries(programs: Path) -> None:
    """Deletes the entries that a kill left without their `-atime` file, and maybe cut short.

    With one such entry in its cache, JAX 0.10.2 fails at every later write.
    """

    def unfinished() -> list[str]:
        names = set(os.listdir(programs))
        keys = (name.removesuffix("-cache") for name in names if name.endswith("-cache"))
        return [key for key in keys if f"{key}-atime" not in names]

    if unfinished():
        with filelock.FileLock(programs / ".lockfile", timeout=10):  # JAX holds it as it writes.
            for key in unfinished():
                (programs / f"{key}-cache").unlink(missing_ok=True)
