"""Brings an older folder to today's format, and says under which rules it goes on."""

from pathlib import Path
from typing import Any

from adn_jax.compat import checkpoints_1, rules_1, rules_2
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


def rules_of(content: Content) -> dict[str, Any]:
    """Returns the settings under which an upgraded folder's runs compute what they always did."""
    return _RULES.get(content.get(_BEGUN_IN, FORMAT), {})
