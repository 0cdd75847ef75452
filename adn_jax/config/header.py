"""The header of results.json, which says what a folder holds, and the comparison of two headers."""

import contextlib
import functools
import importlib.metadata
import json
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from adn_jax.config.file_tasks import FILE_KEYS, data_files, file_digests
from adn_jax.config.objects import Json, describe, holds_object
from adn_jax.config.schema import SETTINGS
from adn_jax.config.study import Study
from adn_jax.errors import InputError
from adn_jax.tasks.features import are_alike

Header = dict[str, Any]
# By condition, and then by the key that holds the object: a hash, or a function's fingerprint.
Digests = Mapping[str, Mapping[str, Json]]
# The versions of these shape a traced program.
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
    """Whether the folder's digests of objects were made as this process makes them."""
    return stored["objects"]["versions"] == _tracing_versions()


def header_of(study: Study, digests: Digests, seed: int, processes: int = 1) -> Header:
    """Describes a study. `seed` is the one whose data the `digests` cover."""
    return {
        "config": study.to_json(),
        "file_digests": file_digests(data_files(study.values)),
        "environment": environment(processes),
        "objects": {
            "seed": seed,
            "versions": _tracing_versions(),
            "digests": digests,
        },
    }


def differences(stored: Header, wanted: Header) -> Iterator[str]:
    """Yields what keeps a study out of a folder. Seeds, variants and swept values may differ."""
    yield from value_differences(stored, wanted)
    if can_compare_objects(stored):
        yield from digest_differences(stored, wanted["objects"]["digests"])


def value_differences(stored: Header, wanted: Header) -> Iterator[str]:
    """Yields the differences in plain values and in the content of files."""
    for key, before, now in _changed_labels(stored, wanted):
        are_objects = holds_object(before) and holds_object(now)
        if not are_objects or _plain_part(before) != _plain_part(now):
            yield f"{key} is {json.dumps(before):.80} there, not {json.dumps(now):.80}"
    if stored["file_digests"] != wanted["file_digests"]:
        yield "task.files had other contents"


def digest_differences(stored: Header, digests: Digests) -> Iterator[str]:
    """Yields the user's objects that compute something else."""
    for key, before, now in _digest_pairs(stored, digests):
        if not (before == now if isinstance(now, str) else are_alike(before, now)):
            is_swept = key in stored["config"]["sweep"]
            hint = " (in a sweep, a dict gives each new object a name of its own)" * is_swept
            yield f"{key} computes something else now{hint}"


def refuse_differences(folder: Path, found: Iterator[str], fix: str) -> None:
    if difference := next(found, None):
        raise InputError(f"{folder} holds another run: {difference}; {fix}")


def uncompared_keys(stored: Header, digests: Digests) -> set[str]:
    """Returns the keys whose objects both sides have digests of, but under no common condition."""
    there, here = (
        {key for own in side.values() for key in own}
        for side in (stored["objects"]["digests"], digests)
    )
    compared = {key for key, _, _ in _digest_pairs(stored, digests)}
    return {key for key in there & here if key.partition("@")[0] not in compared}


def unchecked_objects(folder: Path, stored: Header, digests: Digests) -> str | None:
    """Returns a warning if the study has objects whose digests the folder cannot vouch for."""
    if can_compare_objects(stored):
        cause = "has no run that this config could make again"
        # A swept object with a new label is a new one, and needs no comparing.
        keys = uncompared_keys(stored, digests) - stored["config"]["sweep"].keys()
    else:
        cause = "was written with other versions"
        keys = {key for by_key in digests.values() for key in by_key}
    names = ", ".join(sorted({key.partition("@")[0] for key in keys}))
    return f"{folder} {cause}, so a change of {names} would go unnoticed" if keys else None


def _digest_pairs(stored: Header, digests: Digests) -> Iterator[tuple[str, Json, Json]]:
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
    # Of files, the contents count, wherever they lie.
    labels["the number of task.test_files"] = len(labels["task.test_files"])
    return {key: label for key, label in labels.items() if key not in FILE_KEYS}


def _plain_part(label: Json) -> Json:
    if isinstance(label, list):
        return [_plain_part(item) for item in label]
    if isinstance(label, dict):
        return {key: _plain_part(item) for key, item in label.items()}
    return None if holds_object(label) else label
