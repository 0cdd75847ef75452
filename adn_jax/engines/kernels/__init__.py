"""The engines' optional C++ kernels for CPUs."""

from adn_jax.engines.kernels.build import are_wanted, has_kernels, load_soon
from adn_jax.engines.kernels.calling import call, like

__all__ = ["are_wanted", "call", "has_kernels", "like", "load_soon"]
