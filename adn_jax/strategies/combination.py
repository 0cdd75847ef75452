"""Combines several strategies into one."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from adn_jax.strategies.base import Lesson, Memory, Params, Strategy
from adn_jax.strategies.hooks import HOOKS, Hook

Members = Sequence[tuple[int, Callable[..., Any]]]  # Each has its place and its own hook.


def _in_turn(hook: Hook, members: Members, *arguments: Any) -> Any:
    """Calls each member's hook with its own state, and with what those before it have changed."""
    given = dict(zip(hook.takes, arguments, strict=True))
    states, answers = list(given.get("state", ())), []
    for index, function in members:
        result = function(*(states[index] if key == "state" else given[key] for key in hook.takes))
        parts = result if len(hook.returns) > 1 else (result,)
        for kind, part in zip(hook.returns, parts, strict=True):
            if kind == "state":
                states[index] = part
            elif kind == "a Batch":
                given |= {kind: part, "lesson": given["lesson"]._replace(batch=part)}
            elif kind in hook.takes:
                given[kind] = part
            else:
                answers.append(part)
    given["state"] = tuple(states)
    joined = hook.join and hook.join(answers)
    results = [given.get(kind, joined) for kind in hook.returns]
    return tuple(results) if len(results) > 1 else results[0]


class Member(NamedTuple):
    """One strategy's own hook, and the place of its state among those that are combined."""

    hook: Any
    place: tuple[int, ...] = ()

    def state(self, states: Memory) -> Memory:
        return functools.reduce(operator.getitem, self.place, states)


def members_of(hook: Callable[..., Any] | None) -> list[Member]:
    """Lists the hooks that `combine` has made one of. Any other hook is its own only member."""
    if not (isinstance(hook, functools.partial) and hook.func is _in_turn):
        return [Member(hook)] if hook else []
    return [
        Member(member.hook, (index, *member.place))
        for index, own in hook.args[1]
        for member in members_of(own)
    ]


def _init(strategies: Sequence[Strategy], params: Params, lesson: Lesson) -> tuple[Memory, ...]:
    return tuple(strategy.init(params, lesson) for strategy in strategies)


def kind_of(strategy: Strategy) -> list[Any]:
    """Names the functions that write a strategy's state, since they decide what it means."""
    if isinstance(strategy.init, functools.partial) and strategy.init.func is _init:
        return list(map(kind_of, strategy.init.args[0]))
    writers = ["init", *(name for name, hook in HOOKS.items() if "state" in hook.returns)]
    hooks = [own for name in writers if (own := getattr(strategy, name))]
    hooks = [getattr(own, "func", getattr(own, "function", own)) for own in hooks]
    return [getattr(own, "__qualname__", type(own).__qualname__) for own in hooks]


def combine(*strategies: Strategy) -> Strategy:
    """Makes one strategy that applies several in order. Its state is a tuple of their states.

    Args:
        *strategies: the members. Their penalties add up, and a weight trains only if all let it.

    >>> from adn_jax.strategies import si, xdg
    >>> both = combine(si(1.0), xdg(0.8))
    >>> both.penalty is not None and both.gate is not None
    True
    """
    # A hook that no member has stays None, which is how engines know what they can skip.
    combined: dict[str, Any] = {}
    for name, hook in HOOKS.items():
        members = [(index, own) for index, s in enumerate(strategies) if (own := getattr(s, name))]
        if members:
            combined[name] = functools.partial(_in_turn, hook, members)
    return Strategy(functools.partial(_init, strategies), **combined)
