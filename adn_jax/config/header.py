"""The header of results.json, which says what a folder holds, and the comparison of two headers."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from adn_jax.config.file_tasks import file_digests
from adn_jax.config.objects import Json, describe, holds_object, without_hashes
from adn_jax.config.schema import SETTINGS
from adn_jax.config.study import Study, condition_key
from adn_jax.config.sweeps import Condition
from adn_jax.errors import InputError

Header = dict[str, Any]
# The versions of these shape a traced program, and the closures that a label is made from.
_TRACING_LIBRARIES = ("adn-jax", "jax", "flax", "optax")


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("adn-jax", "jax", "jaxlib", "flax", "optax", "numpy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def environment(processes: int = 1) -> Json:
    """Describes the software and the hardware of this command."""
    devices = [device.device_kind for device in jax.local_devices()]
    return {"versions": versions(), "devices": devices, "processes": processes}


def _tracing_versions() -> dict[str, str | None]:
    python = ".".join(platform.python_version_tuple()[:2])
    return {name: versions().get(name) for name in _TRACING_LIBRARIES} | {"python": python}


def can_compare_objects(stored: Header) -> bool:
    """Whether the folder's labels and digests of objects were made as this process makes them."""
    return stored["objects"]["versions"] == _tracing_versions()


def header_of(
    study: Study, digests: Mapping[Condition, dict[str, str]], seed: int, processes: int = 1
) -> Header:
    """Describes a study. `seed` is the one whose data the `digests` cover."""
    config = study.to_json()
    by_key = {
        condition_key(config, condition.variant, condition.overrides): of_condition
        for condition, of_condition in digests.items()
        if of_condition
    }
    return {
        "config": config,
        "file_digests": file_digests(study.values["task.files"]),
        "environment": environment(processes),
        "objects": {
            "seed": seed,
            "aliases": study.aliases,
            "versions": _tracing_versions(),
            "digests": by_key,
        },
    }


def with_labels_of(stored: Header, study: Study) -> Study:
    """Gives the study's swept objects the labels that they already have in a folder."""
    aliases = stored["objects"]["aliases"]
    if not can_compare_objects(stored):
        aliases = aliases | _matched_by_name(study, stored)
    if not aliases:
        return study

    def relabelled(condition: Condition) -> Condition:
        labels = {k: aliases.get(json.dumps(v), v) for k, v in condition.overrides.items()}
        return dataclasses.replace(condition, overrides=labels)

    study = dataclasses.replace(study, aliases=aliases)
    return study.with_conditions(map(relabelled, study.conditions))


def _matched_by_name(study: Study, stored: Header) -> dict[str, Json]:
    """Another version's hashes say nothing, so objects are matched by their names and order."""
    aliases = {}
    for key, labels in study.to_json()["sweep"].items():
        used = [run["overrides"].get(key) for run in stored["runs"]]
        known = {json.dumps(old): old for old in [*stored["config"]["sweep"].get(key, ()), *used]}
        unmatched = [old for old in known.values() if old not in labels]
        for label in labels:
            if not holds_object(label) or json.dumps(label) in known:
                continue
            alike = [old for old in unmatched if without_hashes(old) == without_hashes(label)]
            if alike:
                aliases[json.dumps(label)] = alike[0]
                unmatched.remove(alike[0])
    return aliases


def differences(stored: Header, wanted: Header) -> Iterator[str]:
    """Yields what keeps a study out of a folder. Seeds, variants and swept values may differ."""
    yield from value_differences(stored, wanted)
    if not can_compare_objects(stored):
        return
    yield from digest_differences(stored, wanted["objects"]["digests"])
    # An object with a new label is still the same if its digest is.
    compared = {key for key, _, _ in _digest_pairs(stored, wanted["objects"]["digests"])}
    for key, _, _ in _changed_labels(stored, wanted):
        if key not in compared:
            yield f"{key} was another object"


def value_differences(stored: Header, wanted: Header) -> Iterator[str]:
    """Yields the differences in plain values and in the content of files."""
    for key, before, now in _changed_labels(stored, wanted):
        are_objects = holds_object(before) and holds_object(now)
        if not are_objects or _plain_part(before) != _plain_part(now):
            yield f"{key} is {json.dumps(before):.80} there, not {json.dumps(now):.80}"
    if stored["file_digests"] != wanted["file_digests"]:
        yield "task.files had other contents"


def digest_differences(stored: Header, digests: Mapping[str, dict[str, str]]) -> Iterator[str]:
    """Yields the user's objects that compute something else. `digests` are by condition."""
    for key, before, now in _digest_pairs(stored, digests):
        if before != now:
            yield f"{key} computes something else now"


def refuse_differences(folder: Path, found: Iterator[str], fix: str) -> None:
    if difference := next(found, None):
        raise InputError(f"{folder} holds another run: {difference}; {fix}")


def unchecked_objects(
    folder: Path, stored: Header, digests: Mapping[str, dict[str, str]]
) -> str | None:
    """Returns a warning if the study has objects whose digests the folder cannot vouch for."""
    keys = sorted({key.partition("@")[0] for by_key in digests.values() for key in by_key})
    if not keys or can_compare_objects(stored):
        return None
    return (
        f"{folder} was written with other versions, "
        f"so a change of {', '.join(keys)} would go unnoticed"
    )


def _digest_pairs(
    stored: Header, digests: Mapping[str, dict[str, str]]
) -> Iterator[tuple[str, str, str]]:
    for condition, by_key in digests.items():
        before = stored["objects"]["digests"].get(condition, {})
        for key, digest in by_key.items():
            if key in before:
                yield key.partition("@")[0], before[key], digest


def _changed_labels(stored: Header, wanted: Header) -> Iterator[tuple[str, Json, Json]]:
    before = _labels(stored["config"])
    for key, label in _labels(wanted["config"]).items():
        if key in before and before[key] != label:
            yield key, before[key], label


def _labels(config: Json) -> dict[str, Json]:
    labels = {f"models['{name}']": label for name, label in config.get("models", {}).items()}
    for key, setting in SETTINGS.items():
        group, name = key.split(".")
        labels[key] = config[group].get(name, describe(setting.default))
    del labels["task.files"]  # Their contents count, wherever they lie.
    return labels


def _plain_part(label: Json) -> Json:
    if isinstance(label, list):
        return [_plain_part(item) for item in label]
    if isinstance(label, dict):
        return {key: _plain_part(item) for key, item in label.items()}
    return None if holds_object(label) else label
