"""The errors that users are meant to read."""

import contextlib
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

_LIBRARIES = (
    str(Path(__file__).parent),
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
)


class InputError(ValueError):
    """A setting, file or folder that cannot be used. The message names the cause and the fix.

    >>> import adn_jax as adn
    >>> adn.preset("demo", {"seeds": 0})
    Traceback (most recent call last):
    adn_jax.errors.InputError: seeds must be a whole number from 1 to 100000, not 0
    """


class RunError(RuntimeError):
    """A run that could not go on, such as on a full disk. What was saved before is intact."""


class Interrupted(KeyboardInterrupt):
    """A run that a signal stopped, after it saved a checkpoint.

    Args:
        signal_number: the signal, which stays as an attribute.
        is_saved: whether the run had a folder to save into.
    """

    def __init__(self, signal_number: int, is_saved: bool = True) -> None:
        resume = "stopped and saved; run the same command again to resume"
        super().__init__(resume if is_saved else "stopped; give a run folder to be able to resume")
        self.signal_number = signal_number


def listed(items: Sequence[object]) -> str:
    """Joins items for a message, and shortens long items and long lists."""
    names = [f"{item!s:.40}" for item in items]
    return ", ".join(names if len(names) <= 20 else [*names[:12], "...", *names[-4:]])


@contextlib.contextmanager
def explained(what: str, fix: str) -> Iterator[None]:
    """Turns an error in a user's code into one line, with the place in that code."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
        place = f" at {Path(theirs[-1].filename).name}:{theirs[-1].lineno}" if theirs else ""
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"{what} failed{place} ({type(error).__name__}: {reason}); {fix}"
        ) from error
