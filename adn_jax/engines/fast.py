"""What a fast engine declares, so that it can be chosen where it applies and pays."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from adn_jax.models import Variables
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Engine, Setup
from adn_jax.training.state import State

Needs = dict[str, bool]  # Each need in words, and whether it is met.


class Trial(NamedTuple):
    """A learner on its tasks. The functions trace the model, so they are called on demand."""

    setup: Setup
    rates: Rates | None  # If the optimiser is known to be Adam.
    precision: str
    variable_shapes: Callable[[], Variables]
    blank_state: Callable[[], State]


class FastEngine(NamedTuple):
    """An engine that can stand in for the dense one.

    Attributes:
        make: builds the engine for Adam's rates.
        pays: whether it is the faster engine on a platform, if its needs are met.
        needs: yields its needs in groups. Each group may rely on those before it being met.
    """

    make: Callable[[Rates], Engine]
    pays: Callable[[Trial, str], bool]
    needs: Callable[[Trial], Iterator[Needs]]
