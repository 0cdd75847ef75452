"""The table of a strategy's hooks."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.layers.watching import kept_by_all
from adn_jax.strategies.base import Strategy


class Hook(NamedTuple):
    """How one of a `Strategy`'s hooks is called. Checks, `combine` and the engines all read this.

    Attributes:
        takes: the names of its arguments.
        returns: what it returns. A part that it also takes is passed from member to member.
        join: makes one answer of the members' other parts.
        each_step: whether it is called at every step, with the step's batch in its lesson.
        needs_boundaries: whether it acts by task, so that a batch must train under its own.
    """

    takes: tuple[str, ...]
    returns: tuple[str, ...]
    join: Callable[[list[Any]], Any] | None = None
    each_step: bool = False
    needs_boundaries: bool = False


def _each_flag(join: Callable[[Any, Any], Any]) -> Callable[[list[Any]], Any]:
    return lambda trees: jax.tree.map(lambda *flags: functools.reduce(join, flags), *trees)


def _merged(reports: list[Mapping[str, jax.Array]]) -> dict[str, jax.Array]:
    return {name: value for report in reports for name, value in report.items()}


_ALL, _ANY = _each_flag(jnp.logical_and), _each_flag(jnp.logical_or)
_LESSON = ("state", "params", "lesson")
# The hooks of a step come in the order of their calls.
HOOKS = {
    "gate": Hook(("state", "params", "task"), ("params",), needs_boundaries=True),
    "active_units": Hook(
        ("state", "task"), ("masks by layer",), kept_by_all, needs_boundaries=True
    ),
    "freeze_statistics": Hook(("state", "task"), ("a scalar",), _ANY, needs_boundaries=True),
    "start_task": Hook(_LESSON, ("state", "params"), needs_boundaries=True),
    "trainable": Hook(_LESSON, ("Booleans",), _ALL),
    "replace_batch": Hook(_LESSON, ("a Batch",), each_step=True),
    "penalty": Hook(_LESSON, ("a scalar",), sum, each_step=True),
    "gradient": Hook((*_LESSON, "grads"), ("grads",), each_step=True),
    "after_step": Hook(("state", "data_grads", "updates"), ("state",), each_step=True),
    "end_step": Hook(_LESSON, ("state", "params"), each_step=True),
    "reset_optimizer": Hook(_LESSON, ("Booleans",), _ANY, each_step=True),
    "end_epoch": Hook(
        (*_LESSON, "generalised", "share_spent"),
        ("state", "params", "go_on"),
        _ANY,
        needs_boundaries=True,
    ),
    "end_task": Hook(_LESSON, ("state", "params"), needs_boundaries=True),
    "report": Hook(("state",), ("a dict",), _merged),
    "most_awake": Hook(("lesson",), ("a scalar",), min),
}


def has_step_hooks(strategy: Strategy) -> bool:
    return any(hook.each_step and getattr(strategy, name) for name, hook in HOOKS.items())


def acts_by_task(strategy: Strategy) -> bool:
    return any(hook.needs_boundaries and getattr(strategy, name) for name, hook in HOOKS.items())


def changes_its_state(strategy: Strategy) -> bool:
    return any("state" in hook.returns and getattr(strategy, name) for name, hook in HOOKS.items())
