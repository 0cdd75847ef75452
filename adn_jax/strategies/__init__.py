"""Continual-learning strategies: pure functions that work with any model, and combine."""

from adn_jax.strategies.agem import agem
from adn_jax.strategies.base import Lesson, Strategy
from adn_jax.strategies.combination import combine
from adn_jax.strategies.declared import (
    Anchored,
    Projection,
    Quadratic,
    Recording,
    Rehearsal,
    Replacement,
    Silencing,
    path_integral,
)
from adn_jax.strategies.derpp import derpp, reservoir
from adn_jax.strategies.importance import ewc, si
from adn_jax.strategies.lda import lda
from adn_jax.strategies.lwf import lwf
from adn_jax.strategies.protect import protect
from adn_jax.strategies.rehearsal import joint, replay
from adn_jax.strategies.xdg import xdg

__all__ = [
    "Anchored",
    "Lesson",
    "Projection",
    "Quadratic",
    "Recording",
    "Rehearsal",
    "Replacement",
    "Silencing",
    "Strategy",
    "agem",
    "combine",
    "derpp",
    "ewc",
    "joint",
    "lda",
    "lwf",
    "path_integral",
    "protect",
    "replay",
    "reservoir",
    "si",
    "xdg",
]
