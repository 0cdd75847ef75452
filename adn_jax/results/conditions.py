"""Groups runs by condition, and names each condition for tables."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import TypeVar

from adn_jax.config.objects import OWN_OBJECT, Json
from adn_jax.results.entry import Entry

SPLIT_KEY = "task.split_seed"
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def done(runs: Iterable[Entry]) -> list[Entry]:
    return [run for run in runs if run["status"] == "done"]


def show(value: Json) -> str:
    """Writes a config value as the command line takes it, and a user's object by its name."""
    if isinstance(value, list | tuple):
        return ",".join(map(show, value))
    if isinstance(value, dict):
        return " ".join(f"{name}:{show(item)}" for name, item in value.items())
    if isinstance(value, str) and value.startswith(OWN_OBJECT):
        return re.sub(r"(#[0-9a-f]{6})[0-9a-f]{6}", r"\1", value.removeprefix(OWN_OBJECT))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _varying(runs: Sequence[Entry]) -> set[str]:
    settings = [run["overrides"] | {"variant": run["variant"]} for run in runs]
    keys = {key for of_run in settings for key in of_run}
    return {key for key in keys if len({json.dumps(of_run.get(key)) for of_run in settings}) > 1}


def by_condition(runs: Sequence[Entry], ignoring: Collection[str] = ()) -> dict[str, list[Entry]]:
    """Groups runs by the label of their condition. Seeds and splits are repeats of one condition.

    A label is the variant with its swept values, or the user's name with what varies under it.
    """
    named = grouped(runs, lambda run: run.get("condition"))
    varying = {name: _varying(members) for name, members in named.items() if name is not None}

    def label(run: Entry) -> str:
        name = run.get("condition")
        keys = sorted(run["overrides"].keys() - {SPLIT_KEY, *ignoring})
        words = [run["variant"]]
        if name is not None:
            keys = [key for key in keys if key in varying[name]]
            words = [name, *words] if "variant" in varying[name] else [name]
        words += [f"{key.rpartition('.')[2]}={show(run['overrides'][key])}" for key in keys]
        return " ".join(words)

    return grouped(runs, label)
