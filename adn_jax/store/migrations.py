"""Brings what an older format has stored to today's. It changes no result."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from adn_jax.config.objects import Json, holds_object, names_in
from adn_jax.config.study import Study
from adn_jax.config.sweeps import Condition
from adn_jax.store.arrays import Arrays, named_leaves
from adn_jax.tasks import Tasks
from adn_jax.tasks.finder import Found, Moments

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
            "objects": {"seed": 0, "versions": None, "digests": {}},
            "runs": [run | {"environment": environment} for run in content["runs"]],
        }
    return content | {"format": FORMAT, BEGUN_IN: content.get(BEGUN_IN, content["format"])}


def with_labels_of(stored: Mapping[str, Any], study: Study) -> Study:
    """Gives swept objects the labels that they have in a folder, by their names and their order.

    Up to format 3, a label had a hash of what its object was made from.
    """
    older: dict[tuple[str, str], Json] = {}
    for key, labels in study.to_json()["sweep"].items():
        used = [run["overrides"].get(key) for run in stored["runs"]]
        known = {json.dumps(old): old for old in [*stored["config"]["sweep"].get(key, ()), *used]}
        free = [old for old in known.values() if old not in labels]
        for label in labels:
            alike = [old for old in free if names_in(old) == names_in(label)]
            if alike and holds_object(label) and json.dumps(label) not in known:
                older[key, json.dumps(label)] = free.pop(free.index(alike[0]))

    def relabelled(condition: Condition) -> Condition:
        labels = {k: older.get((k, json.dumps(v)), v) for k, v in condition.overrides.items()}
        return dataclasses.replace(condition, overrides=labels)

    return study.with_conditions(map(relabelled, study.conditions)) if older else study


def upgraded_arrays(arrays: Arrays) -> Arrays:
    """Up to format 3, `xdg` kept one mask under a module's path for its kernel and its bias."""
    modules = [name for name in arrays if re.fullmatch(r"(state/)?strategy_state/.*/", name)]
    masks = {name + own: arrays[name] for name in modules for own in ("kernel", "bias")}
    return {name: array for name, array in arrays.items() if name not in modules} | masks


def upgraded_clusters(arrays: Arrays, tasks: Tasks) -> Arrays:
    """Up to format 3, found tasks were clusters, with only a mean and a number of rows each."""
    if not tasks.clusters or "inference/means" not in arrays:
        return arrays
    means = np.pad(arrays["inference/means"], ((0, 1), (0, 0)))  # This adds the spare place.
    rows = np.pad(arrays["inference/rows"], (0, 1))
    mean, zeros = np.pad(means, ((0, 0), (0, tasks.outputs))), np.zeros(len(rows), np.int32)
    latest = np.int32(max(np.count_nonzero(rows) - 1, 0))
    moments = Moments(rows, mean, 0 * mean, 0 * mean)  # pyright: ignore[reportArgumentType]
    found = Found(moments, means, latest, latest, rows > 0, zeros, None, zeros)  # pyright: ignore[reportArgumentType]
    return arrays | named_leaves({"inference": found})
