"""What a study has read or computed from the user's data."""

import logging
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, TypeVarTuple, cast

import numpy as np

from adn_jax.errors import explained
from adn_jax.tasks.datasets import is_frame
from adn_jax.tasks.sequence import Tasks

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class DataCache:
    """Remembers what a study has read, so that each file is read, and warned about, once."""

    def __init__(self) -> None:
        self._results: dict[Hashable, object] = {}
        self._latest_own: tuple[object, int, Any] | None = None
        self._locks: dict[Hashable, threading.Lock] = {}
        self._in_use: weakref.WeakValueDictionary[Hashable, np.ndarray] = (
            weakref.WeakValueDictionary()
        )
        self._latest_in_use: np.ndarray | None = None

    def once(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return self.by_key((function, arguments), lambda: function(*arguments))

    def by_key(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computes a value once. Workers that want it meanwhile wait for it."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = compute()
        return cast(T, self._results[key])

    def while_in_use(self, key: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Does the same for a large array, which is kept while it is in use or is the latest."""
        with self._locks.setdefault(key, threading.Lock()):
            if (array := self._in_use.get(key)) is None:
                self._latest_in_use = None  # Its memory may be needed now.
                array = self._in_use[key] = compute()
            self._latest_in_use = array
        return array

    def warn(self, message: str | None) -> None:
        if message:
            self.once(logging.getLogger("adn_jax").warning, "warning: %s", message)

    def own_data(self, source: object, seed: int) -> Any:
        """Returns what a user's `task.source` gives for a seed. Only the latest answer is kept."""
        latest = self._latest_own
        if latest and latest[0] is source and latest[1] == seed:
            return latest[2]
        with explained("task.source", "it is called with the seed, and returns a list of (x, y)"):
            data: Any = source(seed) if callable(source) else source
            data = data if isinstance(data, Tasks) else [data] if is_frame(data) else list(data)
        self._latest_own = source, seed, data
        return data
