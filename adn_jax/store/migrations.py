"""Brings what an older format has stored to today's. It changes no result."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from adn_jax.store.arrays import Arrays

FORMAT = 4
BEGUN_IN = "begun_in_format"  # An older folder's content has this key, until a run is added.


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of results.json in today's format."""
    if content["format"] == FORMAT:
        return content
    if content["format"] == 1:  # It had one environment for all runs, and no digests of objects.
        environment = content.get("environment", {})
        content = content | {
            "file_digests": content.get("file_digests", []),
            "objects": {"seed": 0, "aliases": {}, "versions": None, "digests": {}},
            "runs": [run | {"environment": environment} for run in content["runs"]],
        }
    return content | {"format": FORMAT, BEGUN_IN: content.get(BEGUN_IN, content["format"])}


def with_all_masks(stored: Arrays, wanted: Mapping[str, Any]) -> Arrays:
    """Completes the state of an `xdg` that silenced nothing after a norm or a sigmoid."""
    later = [name for name in wanted if re.match(r"strategy_state/\d+/(readers|exposed)/", name)]
    return {name: np.ones(wanted[name].shape, bool) for name in later} | stored
