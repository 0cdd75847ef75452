"""What runs computed in format 1, where that has since been corrected.

A folder that was begun then goes on as it began, so that its runs stay comparable.
"""

import inspect
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.models import ADN, Variables
from adn_jax.models.from_linen import from_linen
from adn_jax.models.interface import Model, Output
from adn_jax.strategies import Strategy
from adn_jax.strategies.rehearsal import rehearse
from adn_jax.tasks import Tasks


def replay(capacity: int) -> Strategy:
    """Each task but the last had a fixed share of the buffer, used or not."""

    def kept_rows(counts: jax.Array) -> jax.Array:
        share, spare = divmod(capacity, len(counts))
        return jnp.minimum(counts, share + (jnp.arange(len(counts)) < spare))

    return rehearse(kept_rows)


def model(module: nn.Module) -> Model:
    """Any second parameter got the context, and only `params` ever changed."""

    def call(bound: Any, x: jax.Array, context: jax.Array | None, training: bool) -> jax.Array:
        takes_context = len(inspect.signature(bound.__call__).parameters) > 1
        return bound(x, context) if takes_context else bound(x)

    current = from_linen(module, call)

    def apply(
        variables: Variables, x: jax.Array, context: jax.Array | None, key: chex.PRNGKey | None
    ) -> Output:
        return current.apply(variables, x, context, key)._replace(changed={})

    return current._replace(apply=apply)


def tasks(cued: Tasks, strategies: tuple[object, ...]) -> Tasks:
    """Rows were flat, and of the strategies with a gate only the name `xdg` hid the task."""
    inferred = cued.has_cues or "xdg" in strategies
    return cued.replace(means=cued.means if inferred else None, input_shape=None)


def engine(wanted: str, model: object) -> str:
    """`auto` was the dense engine for all but a κWTA ADN on a CPU."""
    had_choice = isinstance(model, ADN) and model.activation == "kwta"
    is_kept = wanted != "auto" or (had_choice and jax.default_backend() == "cpu")
    return wanted if is_kept else "dense"
