"""Finds the run of another folder that a warm start goes on from."""

import json
from pathlib import Path

from adn_jax.config.features import FEATURE_KEYS
from adn_jax.config.objects import Json, describe, holds_object
from adn_jax.config.schema import keys_of
from adn_jax.config.study import Study, value_of_run
from adn_jax.config.sweeps import Condition, Run
from adn_jax.errors import InputError
from adn_jax.results.conditions import done, grouped, show
from adn_jax.results.entry import Entry
from adn_jax.results.reopen import Reopener
from adn_jax.store.content import MISSING, read_content

KEY = "train.init_from"


def source_of(study: Study, run: Run) -> tuple[Reopener, Entry]:
    """Returns the folder, and its run of the same variant, seed and swept values."""
    settings, variant = run.condition.settings, run.condition.variant
    source, entries = study.cache.once(_opened, Path(settings[KEY]))
    config, of_variant = source.stored["config"], entries.get(variant, [])
    candidates = done(entry for entry in of_variant if entry["seed"] == run.seed)
    keys = study.cache.once(_varying_keys, source, variant)
    found = [e for e in candidates if all(_has(config, e, run.condition, k) for k in keys)]
    if len(found) != 1:
        fix = f"set {', '.join(sorted(keys))} as a finished one has" if keys else "use those it has"
        raise InputError(
            f"{KEY}: {source.path} has {len(found)} finished runs of {variant} with seed "
            f"{run.seed} to start from; {fix}"
        )
    for key in keys_of("cues"):  # With these and the seed unchanged, a task draws the same cues.
        if not _has(config, found[0], run.condition, key):
            old = show(value_of_run(config, found[0], key))
            raise InputError(f"{KEY}: its cues were drawn with {key}={old}; set that again")
    if settings["task.features"] or value_of_run(config, found[0], "task.features"):
        for key in FEATURE_KEYS:  # A function of the user's is compared by what it computes.
            old = value_of_run(config, found[0], key)
            are_own = holds_object(old) and callable(settings[key])
            if not (are_own or _has(config, found[0], run.condition, key)):
                raise InputError(f"{KEY}: its features had {key}={show(old)}; set that again")
    return source, found[0]


def _opened(folder: Path) -> tuple[Reopener, dict[str, list[Entry]]]:
    content = read_content(folder)
    return Reopener(folder, content), grouped(content["runs"], lambda run: run["variant"])


def _varying_keys(source: Reopener, variant: str) -> set[str]:
    """Returns the keys in which a variant's runs differ, those still to be trained included."""
    config = source.stored["config"]
    entries = [entry for entry in source.stored["runs"] if entry["variant"] == variant]
    planned = config["sweep"] if source.stored.get(MISSING) else {}
    varying = set()
    for key in {*planned, *(key for entry in entries for key in entry["overrides"])}:
        values = [*planned.get(key, ()), *(value_of_run(config, entry, key) for entry in entries)]
        if len(set(map(json.dumps, values))) > 1:
            varying.add(key)
    return varying


def _has(config: Json, entry: Entry, condition: Condition, key: str) -> bool:
    """Whether a source's run had the value that `condition` has."""
    labels = describe(condition.settings.get(key)), condition.overrides.get(key, ...)
    return value_of_run(config, entry, key) in labels
