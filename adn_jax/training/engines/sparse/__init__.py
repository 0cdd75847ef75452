"""The sparse engine: the dense engine's training on the units that fire alone."""

from adn_jax.training.engines.sparse.engine import sparse_engine

__all__ = ["sparse_engine"]
