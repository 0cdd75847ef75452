"""The sparse engine, which trains as the dense one does but visits only the units that fire."""

from adn_jax.training.engines.sparse.engine import sparse_engine

__all__ = ["sparse_engine"]
