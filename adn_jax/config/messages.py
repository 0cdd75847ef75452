"""Rewrites the core's errors for users who gave a config and not the core's own arguments."""

import contextlib
import re
from collections.abc import Iterator

from adn_jax.config.schema import SETTINGS
from adn_jax.errors import InputError

# Most arguments of the core have the last part of their key as their name.
_KEYS = {key.partition(".")[2]: key for key in SETTINGS}
_ARGUMENT = re.compile(r"`(\w+)(=[^`]*)?`")


def _as_key(argument: re.Match[str]) -> str:
    name, value = argument.groups("")
    return _KEYS[name] + value if name in _KEYS else argument[0]


@contextlib.contextmanager
def naming_config_keys() -> Iterator[None]:
    """Replaces each argument that an error names in backticks with its config key.

    The core writes "raise `num_bits`", and a user of a config reads "raise task.num_bits".
    """
    try:
        yield
    except InputError as error:
        error.args = (_ARGUMENT.sub(_as_key, str(error)),)
        raise
