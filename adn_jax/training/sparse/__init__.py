"""The sparse engine: the dense engine's training for κWTA networks, on the winners alone."""

from adn_jax.training.sparse.engine import CueSizes, sparse_engine

__all__ = ["CueSizes", "sparse_engine"]
