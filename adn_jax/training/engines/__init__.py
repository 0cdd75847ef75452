"""Ways to compute the same epoch, and the choice among them."""

from adn_jax.training.engines.choice import ENGINES, Training, choose_engine, with_engine_for_tasks

__all__ = ["ENGINES", "Training", "choose_engine", "with_engine_for_tasks"]
