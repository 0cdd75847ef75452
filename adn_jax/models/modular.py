"""Hierarchically modular networks, whose wiring is chosen per task.

Inside, arrays keep the examples on their last axis: the other axes are too short for SIMD.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.layers import select_one, select_top
from adn_jax.layers.masks import uniform
from adn_jax.models.calling import expose


class Routing(NamedTuple):
    """A fixed wiring, as nested tuples of indices."""

    inputs: tuple[Any, ...]  # [layer][task][module or slot][input] -> candidate
    outputs: tuple[Any, ...]  # [task][output] -> candidate
    modules: tuple[Any, ...] = ()  # [layer][task][slot] -> module of the pool


def mix(weights: jax.Array, values: jax.Array) -> jax.Array:
    """The sum over n of `weights[..., n, example] * values[..., n, example]`."""
    return jnp.sum(weights * values, axis=-2)


class Modules(nn.Module):
    """`count` small MLPs side by side: `[..., count, input, example]` to `[..., count, example]`."""

    count: int
    hidden: int = 12

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        inputs, count, hidden = x.shape[-2], self.count, self.hidden
        kernel = self.param("kernel", uniform, (count, inputs, hidden), inputs**-0.5)
        bias = self.param("bias", uniform, (count, hidden), inputs**-0.5)
        readout = self.param("readout", uniform, (count, hidden), hidden**-0.5)
        readout_bias = self.param("readout_bias", uniform, (count,), hidden**-0.5)
        h = nn.relu(mix(kernel.mT[..., None], x[..., None, :, :]) + bias[..., None])
        return mix(readout[..., None], h) + readout_bias[:, None]


class Selection(nn.Module):
    """All of a net's selection matrices. Its methods give weights `[..., candidate, example]`."""

    temperature: Any
    gumbel_noise: bool

    @nn.compact
    def __call__(
        self, name: str, task: jax.Array, shape: tuple[int, ...], count: int | None, fixed: Any
    ) -> jax.Array:
        """Picks `count` candidates of the last axis of `shape`, or by a softmax one (None)."""

        def select(logits: jax.Array) -> jax.Array:
            if count is None:
                return select_one(logits, self.temperature)
            return select_top(logits, count, self.temperature)

        if fixed is not None:
            return jnp.tensordot(jax.nn.one_hot(jnp.array(fixed), shape[-1]), task, (0, 1))
        logits = self.param(name, nn.initializers.normal(1.0), (task.shape[1], *shape))
        if self.gumbel_noise and self.has_rng("noise"):
            logits = jnp.tensordot(task, logits, 1)
            noise = jax.random.gumbel(self.make_rng("noise"), logits.shape)
            return jnp.moveaxis(select(logits + noise), 0, -1)
        return jnp.tensordot(select(logits), task, (0, 1))


class Modular(nn.Module):
    """Layers of modules, each picking its inputs from the layer before, by the example's task.

    With a `pool`, the layers hold slots instead, and each slot also picks one of that many
    modules, which all slots and layers share. The second argument is the task: its number or
    its one-hot, once or per example.
    """

    outputs: int
    num_tasks: int
    layers: tuple[int, ...]
    pool: int | None = None
    module_inputs: int = 2
    module_hidden: int = 12
    temperature: Any = 2.0
    gumbel_noise: bool = False
    outputs_from_all_layers: bool = False
    routing: Routing | None = None

    @nn.compact
    def __call__(self, x: jax.Array, task: jax.Array) -> jax.Array:
        task = jnp.asarray(task)
        if jnp.issubdtype(task.dtype, jnp.integer):
            task = jax.nn.one_hot(task, self.num_tasks)
        task = jnp.broadcast_to(task, (len(x), self.num_tasks))
        select = Selection(self.temperature, self.gumbel_noise, name="selection")
        pool = Modules(self.pool, self.module_hidden, name="pool") if self.pool else None
        routing, values, produced = self.routing, x.T, []
        for layer, width in enumerate(self.layers):
            fixed = routing and routing.inputs[layer]
            shape = (width, len(values))
            inputs = mix(select(f"inputs_{layer}", task, shape, self.module_inputs, fixed), values)
            if pool is None:
                values = Modules(width, self.module_hidden, name=f"layer_{layer}")(inputs)
            else:
                fixed = routing and routing.modules[layer]
                choice = select(f"modules_{layer}", task, (width, pool.count), None, fixed)
                values = mix(choice, pool(inputs[:, None]))
            values = expose(self, values.T).T
            produced.append(values)
        if self.outputs_from_all_layers:
            values = jnp.concatenate(produced)
        fixed = routing and routing.outputs
        return mix(select("outputs", task, (len(values),), self.outputs, fixed), values).T
