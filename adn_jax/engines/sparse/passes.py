"""The forward pass over the units that fire, which training and testing share."""

import dataclasses
import functools
from types import ModuleType

import jax
import jax.numpy as jnp

from adn_jax.engines import kernels
from adn_jax.engines.sparse import native, network, portable
from adn_jax.engines.sparse.hooks import kept_units
from adn_jax.engines.sparse.network import Arrays, Plan
from adn_jax.engines.sparse.portable import Sparse
from adn_jax.layers.dendrites import gate_of
from adn_jax.layers.k_winners import DutyCycles
from adn_jax.training.setup import Setup
from adn_jax.training.state import State

# Up to this batch size, a ReLU layer's time goes on passes over its weights, not on products.
SMALL_BATCH = 128


@dataclasses.dataclass(frozen=True)
class Passes:
    """One task's passes through one run's network."""

    setup: Setup
    plans: list[Plan]
    ops: ModuleType  # This is `native` or `portable`.

    @classmethod
    def of(cls, setup: Setup, state: State, task: jax.Array) -> "Passes":
        plans = network.plan_layers(network.plain_tail(setup, state.variables), setup.tasks, task)
        return cls(setup, plans, native if kernels.has_kernels("sparse") else portable)

    @property
    def has_trunk(self) -> bool:
        return self.plans[0].plain.inputs is not None

    def is_dense(self, plan: Plan, x: Sparse) -> bool:
        """Whether a layer has no winners on either side, and so nearly all its rows are in use."""
        has_winners = plan.plain.activation == "kwta" or x.places is not None
        return not has_winners and self.setup.batch_size <= SMALL_BATCH

    def offset_and_gate(
        self, plan: Plan, state: State, tasks: jax.Array, responses: Arrays
    ) -> tuple[jax.Array, jax.Array]:
        """Turns the responses to the cues of one task, or of each of some, into these two."""
        offset = jnp.asarray(sum(responses[path] for path in plan.offsets))
        gate = jnp.ones_like(offset)
        for path in plan.dendrites:
            gate = gate_of(responses[path], plan.plain.layer.gating)
        of_task = functools.partial(kept_units, self.setup, state, plan.plain)
        kept = jax.vmap(of_task)(tasks) if tasks.ndim else of_task(tasks)
        return offset, gate if kept is None else gate * kept

    def inputs(self, x: jax.Array, needs_gradient: bool = False) -> Sparse:
        """Returns the rows, or the trunk's outputs, as the first layer's inputs."""
        if needs_gradient:
            # With places for all entries, those that happen to be zero get a gradient too.
            return Sparse(x, jnp.broadcast_to(jnp.arange(x.shape[1]), x.shape))
        if self.has_trunk or not (active := self.setup.tasks.active_features):
            return Sparse(x)
        offset, gate = jnp.zeros_like(x[0]), jnp.ones_like(x[0])
        places = self.ops.winners(jnp.abs(x), offset, gate, active).places
        return Sparse(jnp.take_along_axis(x, places, axis=1), places)

    def outputs(
        self,
        plan: Plan,
        x: Sparse,
        matrix: jax.Array,
        offset: jax.Array,
        gate: jax.Array,
        duty_cycles: DutyCycles | None = None,
    ) -> tuple[Sparse, jax.Array]:
        """Returns a layer's outputs, and their values before the gate."""
        if plan.plain.activation != "kwta":
            if self.is_dense(plan, x):
                ungated = self.ops.dense_product(x.values, matrix) + offset
            else:
                ungated = self.ops.product(x, matrix) + offset
            y = ungated * gate
            return Sparse(jax.nn.relu(y) if plan.plain.activation == "relu" else y), ungated
        rank = gate if duty_cycles is None else gate * duty_cycles.boosts(plan.plain.boost)
        k = plan.plain.layer.winners
        ungated = self.ops.winners_of_product(x, matrix, offset, rank, k)
        return ungated._replace(values=ungated.values * ungated.at_places(gate)), ungated.values
