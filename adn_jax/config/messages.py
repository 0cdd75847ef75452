"""Rewrites the core's messages for users who gave a config and not the core's own arguments."""

import contextlib
import logging
import re
from collections.abc import Iterator

from adn_jax.config.schema import SETTINGS
from adn_jax.errors import InputError

# Most arguments of the core have the last part of their key as their name.
_KEYS = {key.partition(".")[2]: key for key in SETTINGS} | {
    "columns.labels": "task.label_column",
    "columns.task": "task.task_column",
    "columns.group": "task.group_column",
    "columns.ignored": "task.ignore_columns",
    "test_paths": "task.test_files",
    "data": "task.source",
    "keep": "--keep",
    "task_of_rows": "--task-column",
    "graph_name": "task.graphs",
    "multi_label": "train.loss",
    "output_columns": "task.label_column",
    "path": "task.files",
    "regression": "train.loss",
}
# These arguments take other values than their keys do.
_ASSIGNMENTS = {
    "distinct_classes=True": "task.scenario=class",
    "multi_label=True": "train.loss=binary_cross_entropy",
    "regression=True": "train.loss=squared_error",
}
_ARGUMENT = re.compile(r"`([\w.]+)(=[^`]*)?`")


def _as_key(argument: re.Match[str]) -> str:
    name, value = argument.groups("")
    if name + value in _ASSIGNMENTS:
        return _ASSIGNMENTS[name + value]
    return _KEYS[name] + value if name in _KEYS else argument[0]


def with_config_keys(message: str) -> str:
    """Replaces each argument that `message` names in backticks with its config key.

    >>> with_config_keys("raise `num_bits`, or set `regression=True`")
    'raise task.num_bits, or set train.loss=squared_error'
    """
    return _ARGUMENT.sub(_as_key, message)


@contextlib.contextmanager
def naming_config_keys() -> Iterator[None]:
    """Applies `with_config_keys` to the errors raised and the warnings logged inside the block."""

    # Each block has a filter of its own, so that leaving an inner block keeps the outer one's.
    def translate(record: logging.LogRecord) -> bool:
        record.msg, record.args = with_config_keys(record.getMessage()), ()
        return True

    log = logging.getLogger("adn_jax")
    log.addFilter(translate)
    try:
        yield
    except InputError as error:
        error.args = (with_config_keys(str(error)),)
        raise
    finally:
        log.removeFilter(translate)
