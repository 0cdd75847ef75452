"""Where compiled programs and kernels are kept between commands."""

import contextlib
import os
from pathlib import Path

import filelock
import jax

CACHE_BYTES = 2**30


def cache_folder() -> Path | None:
    """Returns `ADN_JAX_CACHE` or the user's cache folder, or None if it is `off` or read-only."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = os.environ.get("ADN_JAX_CACHE") or os.path.join(home, "adn-jax")
    if name == "off":
        return None
    with contextlib.suppress(OSError):
        os.makedirs(name, exist_ok=True)
    return Path(name) if os.access(name, os.W_OK) else None


def use_compilation_cache() -> None:
    """Keeps compiled programs between commands, unless the user has set up JAX's cache."""
    folder = cache_folder()
    if folder and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(folder / "programs"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        with contextlib.suppress(OSError):  # This includes a lock that is not free in time.
            remove_unfinished_entries(folder / "programs")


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
