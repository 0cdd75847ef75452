"""Continual-learning strategies: pure functions that work with any model, and combine."""

from adn_jax.training.strategies.base import Lesson, Strategy, combine
from adn_jax.training.strategies.importance import ewc, si
from adn_jax.training.strategies.protect import protect
from adn_jax.training.strategies.rehearsal import joint, replay
from adn_jax.training.strategies.xdg import xdg

__all__ = ["Lesson", "Strategy", "combine", "ewc", "joint", "protect", "replay", "si", "xdg"]
