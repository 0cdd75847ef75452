"""One line of a registry: how a part is built, and which config keys it takes."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

Settings = Mapping[str, Any]  # A condition's values, by dotted key.
Part = TypeVar("Part", covariant=True)


def _nothing(*_: object) -> tuple[()]:
    return ()


@dataclasses.dataclass(frozen=True)
class Builder(Generic[Part]):
    """Builds a task source, a model, an optimiser or a strategy from the keys that it declares.

    Attributes:
        build: takes the settings, and then whatever else its registry passes.
        static: the keys that it needs as plain values.
        traced: the keys that it also accepts as tracers. Runs that differ only in such keys
            share one compilation.
        ignores: names the declared keys that have no effect under the given settings, so that
            a user who sets one is warned.
    """

    build: Callable[..., Part]
    static: tuple[str, ...] = ()
    traced: tuple[str, ...] = ()
    ignores: Callable[..., Iterable[str]] = _nothing

    @property
    def keys(self) -> tuple[str, ...]:
        return self.static + self.traced

    def __call__(self, settings: Settings, *arguments: Any) -> Part:
        # It sees no other key, so its declaration cannot be incomplete.
        return self.build({key: settings[key] for key in self.keys}, *arguments)

    def used_keys(self, settings: Settings, *arguments: Any) -> set[str]:
        return set(self.keys) - set(self.ignores(settings, *arguments))
