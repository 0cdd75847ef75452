"""Parsers for config values.

Each takes command-line text or a Python value. It raises a ValueError that says what it wants.
"""

import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Parsed = TypeVar("Parsed")
Parser = Callable[[Any], Parsed]


def number(low: float = 0, high: float = math.inf, *, ends: str = "[]") -> Parser[float]:
    """Parses a finite float within bounds. The brackets in `ends` say whether a bound counts."""
    wanted = f"a number in {ends[0]}{low:g}, {high:g}{ends[1] if high < math.inf else ')'}"

    def parse(value: Any) -> float:
        try:
            parsed = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            parsed = math.nan
        excluded = (parsed == low and ends[0] == "(") or (parsed == high and ends[1] == ")")
        if not (math.isfinite(parsed) and low <= parsed <= high) or excluded:
            raise ValueError(wanted)
        return parsed

    return parse


def integer(low: int = 1, high: int = 2**31 - 1) -> Parser[int]:
    def parse(value: object) -> int:
        try:
            if (parsed := number(low, high)(value)).is_integer():
                return int(parsed)
        except ValueError:
            pass
        raise ValueError(f"a whole number from {low} to {high}")

    return parse


def boolean(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "false", "1", "0", "yes", "no"):
        raise ValueError("true or false")
    return text in ("true", "1", "yes")


def text(value: object) -> str:
    return _name(value, "a name")


def path(value: object) -> str:
    name = os.fspath(value) if isinstance(value, os.PathLike) else text(value)
    return os.path.abspath(os.path.expanduser(name))


def choice(*names: str, own: Callable[[object], bool] = lambda value: False) -> Parser[object]:
    """Parses one of `names` in any letter case, or a Python object that `own` accepts."""

    def parse(value: object) -> object:
        if isinstance(value, str) and value.strip().lower() in names:
            return value.strip().lower()
        if isinstance(value, str) or not own(value):
            raise ValueError(f"one of {', '.join(names)}")
        return value

    return parse


def optional(parser: Parser[Parsed], word: str = "none") -> Parser[Parsed | None]:
    def parse(value: object) -> Parsed | None:
        if value is None or (isinstance(value, str) and value.strip().lower() in (word, "none")):
            return None
        try:
            return parser(value)
        except ValueError as error:
            raise ValueError(f"{error}, or {word}") from None

    return parse


def several(
    parser: Parser[Parsed], least: int = 1, most: int = 10_000
) -> Parser[tuple[Parsed, ...]]:
    """Parses a tuple from `a,b`, `(a, b)`, a list or a single value."""

    def parse(value: Any) -> tuple[Parsed, ...]:
        items = _items(value)
        if not least <= len(items) <= most:
            count = f"{least}" if least == most else f"{least} to {most}"
            raise ValueError(f"{count} values with commas between them")
        try:
            return tuple(parser(item) for item in items)
        except ValueError as error:
            raise ValueError(f"values with commas between them, each {error}") from None

    return parse


def one_or_several(parser: Parser[Parsed]) -> Parser[Parsed | tuple[Parsed, ...]]:
    """Parses a tuple as `several` does, but returns a single value as it is."""

    def parse(value: object) -> Parsed | tuple[Parsed, ...]:
        try:
            values = several(parser)(value)
        except ValueError as error:
            raise ValueError(f"one or several {error}") from None
        return values[0] if len(values) == 1 else values

    return parse


def column(value: object) -> str:
    return _name(value, "a column's name or position")


def columns(value: object) -> tuple[str, ...] | None:
    wanted = "columns' names or positions with commas between them"
    return tuple(_name(item, wanted) for item in _items(value)) or None


def class_order(value: object) -> str | tuple[str, ...] | None:
    """Parses `seed`, or a list of classes."""
    names = tuple(
        _name(item, "seed, or classes with commas between them") for item in _items(value)
    )
    return "seed" if names == ("seed",) else names or None


def class_groups(value: object) -> tuple[tuple[str, ...], ...] | None:
    """Parses `0+1,2+3`, or a list of lists."""
    wanted = "groups of different classes, such as 0+1,2+3"
    groups = []
    for group in _items(value):
        members = group.split("+") if isinstance(group, str) else _items(group)
        names = tuple(_name(member, wanted) for member in members)
        if not names or len(set(names)) < len(names):
            raise ValueError(wanted)
        groups.append(names)
    return tuple(groups) or None


def file_list(value: object) -> tuple[str, ...]:
    """Parses file names into absolute paths."""
    names = _file_names(value) if isinstance(value, str) else _items(value)
    if not all(isinstance(name, str | os.PathLike) and str(name).strip() for name in names):
        raise ValueError("file names with commas between them")
    return tuple(os.path.abspath(os.path.expanduser(name)) for name in names)


def _name(value: object, wanted: str) -> str:
    if not isinstance(value, str | numbers.Integral) or not str(value).strip():
        raise ValueError(wanted)
    return str(value).strip()


def _pieces(listed: str) -> list[str]:
    """Returns what stands between the commas of `a,b`, `(a, b)` or `[a, b]`."""
    listed = listed.strip()
    if listed[:1] + listed[-1:] in ("()", "[]"):
        listed = listed[1:-1]
    return listed.removesuffix(",").split(",") if listed else []


def _unquoted(piece: str) -> str:
    return piece.strip(" '\"")


def _items(value: Any) -> Sequence[Any]:
    if isinstance(value, str):
        return [_unquoted(piece) for piece in _pieces(value)]
    if hasattr(value, "tolist"):
        value = value.tolist()
    # A named tuple, such as a strategy, is one value.
    is_list = isinstance(value, list | tuple | range) and not hasattr(value, "_fields")
    return value if is_list else [value]


def _file_names(listed: str) -> list[str]:
    """Splits at the commas, except where a comma is part of an existing file's name."""

    def exists(name: str) -> bool:
        return os.path.exists(os.path.expanduser(name))

    pieces = _pieces(listed)
    if all(exists(_unquoted(piece)) for piece in pieces):
        return [_unquoted(piece) for piece in pieces]
    names = []
    while pieces:
        joined = [_unquoted(",".join(pieces[: count + 1])) for count in range(min(len(pieces), 20))]
        commas = max((count for count, name in enumerate(joined) if exists(name)), default=0)
        names.append(joined[commas])
        pieces = pieces[commas + 1 :]
    return names
