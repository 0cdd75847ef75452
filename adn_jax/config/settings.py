"""A condition's values by dotted key, and what else decides whether a key has an effect on it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from adn_jax.models.interface import Params
from adn_jax.training.setup import Setup

Settings = Mapping[str, Any]


def as_arguments(settings: Settings) -> dict[str, Any]:
    """Names each value by the last part of its key."""
    return {key.partition(".")[2]: value for key, value in settings.items()}


class Data(NamedTuple):
    """What a source has found in the user's data."""

    has_columns: bool = False
    needs_split: bool = True


class Facts(NamedTuple):
    """A condition as it has been built.

    Attributes:
        parts: the owners of keys that have a part in it, such as `parity`, `adn` and `si`.
        cues: the kind of each cue that the config decides on, such as `{"context": "u"}`.
    """

    settings: Settings
    parts: tuple[str, ...]
    data: Data
    cues: Mapping[str, str]
    setup: Setup
    params: Params
