"""The sparse engine, which trains as the dense one does but visits only the units that fire."""

from adn_jax.engines.fast import FastEngine
from adn_jax.engines.sparse import needs
from adn_jax.engines.sparse.engine import sparse_engine

SPARSE = FastEngine(sparse_engine, needs.pays, needs.needs)

__all__ = ["SPARSE"]
