"""The engines' optional C++ kernels for CPUs."""

from adn_jax.engines.kernels.libraries import are_wanted, call, has_kernels, like, load_soon

__all__ = ["are_wanted", "call", "has_kernels", "like", "load_soon"]
