"""Ways to compute the same epoch, and the choice among them."""

from adn_jax.engines.choice import ENGINES, choose_engine, with_engine_for_tasks
from adn_jax.engines.fast import Training, Trial

__all__ = ["ENGINES", "Training", "Trial", "choose_engine", "with_engine_for_tasks"]
