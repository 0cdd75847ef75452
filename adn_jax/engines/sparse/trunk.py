"""Runs and trains whatever a model has before the layers that the sparse engine computes."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from adn_jax.engines.sparse import network
from adn_jax.engines.sparse.adam import Weights, stepped
from adn_jax.engines.sparse.network import Arrays, Plan
from adn_jax.layers.watching import Request
from adn_jax.models.interface import Variables, requesting, with_arrays
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Setup
from adn_jax.training.state import State


def run(
    setup: Setup,
    state: State,
    plans: list[Plan],
    x: jax.Array,
    task: jax.Array,
    key: chex.PRNGKey | None = None,
) -> tuple[jax.Array, list[jax.Array], Variables]:
    """Returns the trunk's outputs, its exposed layers, and the collections that it changed.

    The whole model is applied. Nothing uses the later layers' results, so XLA drops them.
    A model without a trunk passes its rows on unchanged.
    """
    first = plans[0].plain
    if first.inputs is None:
        return x, [], {}
    variables = requesting(state.variables, Request(expose=frozenset([first.inputs])))
    output = setup.forward(state.replace(variables=variables), x, task, key)
    changed = output.changed
    # The engine keeps its own layers' duty cycles.
    for plan in plans:
        changed = network.with_duty_cycles(
            changed, plan, network.duty_cycles(state.variables, plan)
        )
    return output.hidden[first.exposed_before], output.hidden[: first.exposed_before], changed


class Trunk(NamedTuple):
    """What training changes of a trunk: its weights, and collections such as batch statistics."""

    weights: dict[str, Weights]
    statistics: Variables

    def forward(
        self,
        setup: Setup,
        state: State,
        plans: list[Plan],
        x: jax.Array,
        task: jax.Array,
        key: chex.PRNGKey | None,
    ) -> tuple[jax.Array, Callable[[jax.Array], Arrays], "Trunk"]:
        """Returns the outputs, a map from their gradient to the weights', and the new trunk."""
        state = state.replace(variables={**state.variables, **self.statistics})

        def outputs(values: Arrays) -> tuple[jax.Array, Variables]:
            now = state.with_params(with_arrays(state.params, values))
            features, _, changed = run(setup, now, plans, x, task, key)
            return features, changed

        values = {path: own.value for path, own in self.weights.items()}
        features, pull_back, changed = jax.vjp(outputs, values, has_aux=True)

        def gradients(back: jax.Array) -> Arrays:
            (grads,) = pull_back(back)
            return {path: jnp.where(own.free, grads[path], 0) for path, own in self.weights.items()}

        return features, gradients, self._replace(statistics=self.statistics | changed)

    def stepped(self, grads: Arrays, rates: Rates, count: jax.Array) -> "Trunk":
        """Takes one step of ordinary AdamW."""
        weights = {
            path: stepped(own, grads[path], rates, count) for path, own in self.weights.items()
        }
        return self._replace(weights=weights)
