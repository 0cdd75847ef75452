"""Faster ways to compute the dense engine's epoch, and the choice among them."""

from adn_jax.engines.choice import ENGINES, choose_engine
from adn_jax.engines.fast import Trial

__all__ = ["ENGINES", "Trial", "choose_engine"]
