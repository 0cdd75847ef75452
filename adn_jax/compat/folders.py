"""Brings an older folder to today's format, and says under which rules it goes on."""

import dataclasses
import json
from pathlib import Path

from adn_jax.compat import checkpoints_1, rules_1, rules_2
from adn_jax.config.header import with_labels_of
from adn_jax.config.objects import describe, holds_object
from adn_jax.config.study import Study
from adn_jax.config.sweeps import Condition
from adn_jax.store.content import FORMAT, RESULTS, Content, read_results
from adn_jax.store.files import write_json

_BEGUN_IN = "begun_in_format"
_RULES = {1: rules_2.RULES | rules_1.RULES, 2: rules_2.RULES}


def upgraded(content: Content) -> Content:
    """Returns the content of results.json in today's format."""
    if content["format"] == FORMAT:
        return content
    begun_in = content.get(_BEGUN_IN, content["format"])
    if content["format"] == 1:
        content = _with_keys_of_format_2(content)
    return content | {"format": FORMAT, _BEGUN_IN: begun_in}


def _with_keys_of_format_2(content: Content) -> Content:
    """Format 1 had one environment for all runs, and no digests of objects."""
    environment = content.get("environment", {})
    return content | {
        "file_digests": content.get("file_digests", []),
        "objects": {"seed": 0, "aliases": {}, "versions": None, "digests": {}},
        "runs": [run | {"environment": environment} for run in content["runs"]],
    }


def upgrade_folder(folder: Path) -> None:
    """Rewrites an older folder's files. A kill in between leaves a folder that opens."""
    if not (folder / RESULTS).exists():
        return
    content = read_results(folder / RESULTS)
    if content["format"] != FORMAT:
        write_json(folder / RESULTS, upgraded(content))
    checkpoints_1.convert(folder)


def origin_of(content: Content) -> Content:
    """Returns the keys of an upgraded header that say which release began the folder."""
    return {_BEGUN_IN: content[_BEGUN_IN]} if _BEGUN_IN in content else {}


def as_begun(study: Study, content: Content) -> Study:
    """Gives a study the labels of an upgraded folder, and the rules that its runs began under."""
    if _BEGUN_IN not in content:
        return with_labels_of(content, study)
    study = with_labels_of(content, _with_hashed_numbers(content, study))
    return study.with_values(_RULES[content[_BEGUN_IN]])


def _with_hashed_numbers(stored: Content, study: Study) -> Study:
    """Keeps the hashes with which an older folder labels NumPy's numbers in a sweep."""
    known = [stored["config"]["sweep"], *(run["overrides"] for run in stored["runs"])]
    if not holds_object(known):
        return study
    known_text = json.dumps(known)

    def relabelled(condition: Condition) -> Condition:
        labels = dict(condition.overrides)
        for key, value in condition.swept.items():
            old = None if holds_object(labels[key]) else describe(value)
            if holds_object(old) and json.dumps(old) in known_text:
                labels[key] = old
        return dataclasses.replace(condition, overrides=labels)

    return study.with_conditions(map(relabelled, study.conditions))
