"""What a fast engine declares, so that it can be chosen where it applies and pays."""

from collections.abc import Callable
from typing import NamedTuple

from adn_jax.losses import LossLike
from adn_jax.models import Variables
from adn_jax.strategies import Strategy
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Engine, Setup
from adn_jax.training.state import State

Needs = dict[str, bool]  # Each need in words, and whether it is met.


class Training(NamedTuple):
    """What is known of a learner before its tasks are."""

    model: object
    rates: Rates | None  # If the optimiser is known to be Adam.
    strategy: Strategy
    loss: LossLike
    protocol: str
    reset_optimizer: bool
    precision: str
    batch_size: int | None


class Trial(NamedTuple):
    """A learner on its real tasks. Its functions trace the model, so they are called on demand."""

    setup: Setup
    variable_shapes: Callable[[], Variables]
    blank_state: Callable[[], State]


class FastEngine(NamedTuple):
    """An engine that can stand in for the dense one.

    Attributes:
        make: builds the engine for Adam's rates.
        pays: whether it is the faster engine for such a model on a platform, if its needs are met.
        needs_of_learner: what it needs of the learner.
        needs_of_tasks: what else it needs, which shows only on the real tasks.
    """

    make: Callable[[Rates], Engine]
    pays: Callable[[Training, str], bool]
    needs_of_learner: Callable[[Training], Needs]
    needs_of_tasks: Callable[[Trial], Needs]
