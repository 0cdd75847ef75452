"""Flax layers, and the pure functions behind them."""

from adn_jax.layers.dendrite_layer import DendriteLayer
from adn_jax.layers.dendrites import DendriticGate, segment_responses, strongest_response
from adn_jax.layers.k_winners import KWinners, k_winners, num_winners
from adn_jax.layers.selection import select_one, select_top
from adn_jax.layers.sparse_linear import SparseLinear

__all__ = [
    "DendriteLayer",
    "DendriticGate",
    "KWinners",
    "SparseLinear",
    "k_winners",
    "num_winners",
    "segment_responses",
    "select_one",
    "select_top",
    "strongest_response",
]
