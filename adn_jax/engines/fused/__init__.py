"""The fused engine, which trains a modular net for a whole epoch in one call of C++."""

from adn_jax.engines.fused.engine import FUSED

__all__ = ["FUSED"]
