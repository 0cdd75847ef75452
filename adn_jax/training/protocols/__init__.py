"""The three ways to present tasks: one after another, all at once, or as one stream of rows."""

from adn_jax.training.protocols.continual import Protocol
from adn_jax.training.protocols.multi_task import MultiTask
from adn_jax.training.protocols.stream import Stream

PROTOCOLS = {protocol.name: protocol for protocol in (Protocol(), MultiTask(), Stream())}

__all__ = ["PROTOCOLS", "Protocol"]
