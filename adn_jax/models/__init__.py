"""Flax models. Each is called as `model.apply(variables, x, context)` and returns logits."""

from adn_jax.layers.watching import expose
from adn_jax.models.adn import ADN
from adn_jax.models.calling import forward, initialise
from adn_jax.models.interface import Variables
from adn_jax.models.mlp import MLP
from adn_jax.models.modular import Modular, Routing
from adn_jax.models.tracing import TracedLayer

__all__ = [
    "ADN",
    "MLP",
    "Modular",
    "Routing",
    "TracedLayer",
    "Variables",
    "expose",
    "forward",
    "initialise",
]
