"""Hierarchically modular networks, whose wiring is chosen per task.

Inside, arrays keep the examples on their last axis: the other axes are too short for SIMD.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.layers import select_one, select_top
from adn_jax.layers.masks import uniform
from adn_jax.layers.precision import full_precision
from adn_jax.layers.selection import select_softly
from adn_jax.layers.watching import EXPOSED, expose
from adn_jax.models.parts import call_part, require_linen

Indices = tuple["int | Indices", ...]


class Routing(NamedTuple):
    """The wiring of a modular net, as nested tuples of indices.

    Args:
        inputs: `[layer][task][module or slot][input]`, a unit of the layer before.
        outputs: `[task][output]`, a unit of the last layer.
        modules: `[layer][task][slot]`, a module of the pool, if there is one.

    >>> one_module = Routing(inputs=((((0, 2),),),), outputs=((0,),))
    >>> Modular(outputs=1, num_tasks=1, layers=(1,), routing=one_module).routing.outputs
    ((0,),)
    """

    inputs: Indices
    outputs: Indices
    modules: Indices = ()


class Modules(nn.Module):
    """Runs `count` small MLPs at once, from `[count, input, example]` to `[count, example]`."""

    count: int
    hidden: int = 12
    frozen: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        inputs, count, hidden = x.shape[-2], self.count, self.hidden

        def weights(name: str, shape: tuple[int, ...], fan_in: int) -> jax.Array:
            def draw() -> jax.Array:
                return uniform(self.make_rng("params"), shape, fan_in**-0.5)

            return self.variable("frozen" if self.frozen else "params", name, draw).value

        kernel = weights("kernel", (count, inputs, hidden), inputs)
        bias = weights("bias", (count, hidden), inputs)
        readout = weights("readout", (count, hidden), hidden)
        readout_bias = weights("readout_bias", (count,), hidden)
        h = nn.relu(jnp.einsum("mih,mie->mhe", kernel, x) + bias[..., None])
        return jnp.einsum("mh,mhe->me", readout, h) + readout_bias[:, None]


def _run_copies(module: nn.Module, training: bool, frozen: bool, x: jax.Array) -> jax.Array:
    """Runs a user's module with separate variables on each of `x[count, input, example]`."""

    def run(module: nn.Module, rows: jax.Array) -> jax.Array:
        y = call_part(module, rows, None, training, frozen)
        if y.shape not in (rows.shape[:1], (rows.shape[0], 1)):
            raise InputError(
                f"`module` must return one number for each row of its inputs {rows.shape}, "
                f"not an array of shape {y.shape}"
            )
        return y.reshape(-1)

    stacked = flax.core.DenyList(EXPOSED)
    copies = nn.vmap(run, variable_axes={stacked: 0}, split_rngs={True: True})
    return copies(module, x.swapaxes(1, 2))


class Selection(nn.Module):
    """Holds all of a net's selection logits, with one row for each task."""

    temperature: chex.Numeric
    gumbel_noise: bool
    softness: jax.Array | None = None

    @nn.compact
    def __call__(
        self,
        name: str,
        task: jax.Array,
        values: jax.Array,
        units: tuple[int, ...],
        count: int | None,
        fixed: int | Indices | None,
    ) -> jax.Array:
        """Returns each unit's picks of `values[candidate, example]`, as `[*units, count, example]`.

        Without a count, each unit picks one of its own `values[unit, candidate, example]`.
        """
        candidates = values.shape[-2]

        def select(logits: jax.Array) -> jax.Array:
            if self.softness is not None:
                picks = select_softly(logits, count or 1, self.temperature, self.softness)
                return picks if count else picks[..., 0, :]
            if count is None:
                return select_one(logits, self.temperature)
            return select_top(logits, count, self.temperature)

        if fixed is not None:
            weights = jax.nn.one_hot(jnp.array(fixed), candidates)
        else:
            shape = (len(task), *units, candidates)
            logits = self.param(name, nn.initializers.normal(1.0, jnp.float32), shape)
            if self.gumbel_noise and self.has_rng("noise"):
                logits = jnp.tensordot(task, logits, (0, 0))
                noise = jax.random.gumbel(self.make_rng("noise"), logits.shape)
                return jnp.sum(jnp.moveaxis(select(logits + noise), 0, -1) * values, axis=-2)
            weights = select(logits)
        # One product serves all tasks, since an example's values are zeroed for the other tasks.
        by_task = task[:, None] * values[..., None, :, :]
        return jnp.einsum("tun,utne->ue" if count is None else "t...n,tne->...e", weights, by_task)


class Modular(nn.Module):
    """Layers of small modules, each of which picks its inputs by the example's task.

    It is called with `(x, task)`. The task is a number or a one-hot, for the batch or for each row.

    Args:
        outputs: the number of logits.
        num_tasks: the number of tasks, each of which has its own wiring.
        layers: the number of modules in each layer.
        pool: if given, the layers hold slots, and each slot picks one of this many modules.
        module_inputs: how many inputs a module picks from the layer before.
        module_hidden: the hidden units of a module.
        temperature: divides the selection logits in the backward pass.
        gumbel_noise: adds Gumbel noise to the selection logits in training.
        outputs_from_all_layers: lets the outputs pick from every layer, and not only the last.
        routing: a fixed wiring, in place of a learned one.
        frozen_modules: keeps the modules in the collection `frozen`, so only the wiring trains.
        module: a Linen module to use in place of our small MLP. It maps `[row, module_inputs]` to
            one number for each row. Each copy has its own variables, stacked on a first axis.
        is_boolean: whether its tasks are known to be Boolean, so that `read_circuit` needs none.
        annealing_steps: if given, the picks in training fade from soft to hard over so many steps,
            again and again. Each soft phase lets the net leave a wrong wiring. The picks in
            testing are always hard. The steps are counted in the collection `annealing`.

    >>> model = Modular(outputs=1, num_tasks=2, layers=(3,))
    >>> variables = jax.eval_shape(model.init, jax.random.key(0), jnp.ones((1, 6)), 0)
    >>> variables["params"]["selection"]["inputs_0"].shape  # [task, module, candidate]
    (2, 3, 6)
    """

    outputs: int
    num_tasks: int
    layers: tuple[int, ...]
    pool: int | None = None
    module_inputs: int = 2
    module_hidden: int = 12
    temperature: chex.Numeric = 2.0
    gumbel_noise: bool = False
    outputs_from_all_layers: bool = False
    routing: Routing | None = None
    frozen_modules: bool = False
    module: nn.Module | None = None
    is_boolean: bool = False
    annealing_steps: int | None = None

    @nn.nowrap
    def _one_hots(self, task: jax.Array | None, rows: int) -> jax.Array:
        """Returns the tasks as one-hots `[task, example]`."""
        fix = 'give the tasks one-hot contexts, as with_cues(tasks, contexts="one_hot") does'
        if task is None:
            raise InputError(f"a modular net must be told each row's task; {fix}")
        task = jnp.asarray(task)
        if jnp.issubdtype(task.dtype, jnp.integer):
            task = jax.nn.one_hot(task, self.num_tasks)
        if task.shape[-1:] not in ((), (1,), (self.num_tasks,)):
            raise InputError(
                f"a modular net for {self.num_tasks} tasks got contexts of size "
                f"{task.shape[-1]}; {fix}"
            )
        return jnp.broadcast_to(task, (rows, self.num_tasks)).T

    @nn.nowrap
    def _modules(self, count: int, name: str, train: bool) -> Callable[[jax.Array], jax.Array]:
        if self.module is None:
            return Modules(count, self.module_hidden, self.frozen_modules, name=name)
        require_linen("module", self.module)
        copy = self.module.copy(name=name)
        return functools.partial(_run_copies, copy, train, self.frozen_modules)

    @nn.nowrap
    def _softness(self, train: bool) -> jax.Array | None:
        """Returns how soft this step's picks are, or None if they are hard, and counts the step."""
        if not self.annealing_steps or self.routing:
            return None
        step = self.variable("annealing", "step", jnp.zeros, (), jnp.int32)
        if not train or self.is_initializing():
            return None
        softness = 1 - step.value / self.annealing_steps
        step.value = (step.value + 1) % self.annealing_steps
        return softness

    @nn.compact
    @full_precision()
    def __call__(self, x: jax.Array, task: jax.Array, train: bool = False) -> jax.Array:
        task = self._one_hots(task, x.shape[0])
        select = Selection(
            self.temperature, self.gumbel_noise, self._softness(train), name="selection"
        )
        size = self.pool or 0
        pool = self._modules(size, "pool", train) if size else None
        routing = self.routing
        values = x.T
        produced = []
        for layer, width in enumerate(self.layers):
            fixed = routing.inputs[layer] if routing else None
            inputs = select(f"inputs_{layer}", task, values, (width,), self.module_inputs, fixed)
            if pool is None:
                values = self._modules(width, f"layer_{layer}", train)(inputs)
            else:
                # Every module of the pool runs on every slot's inputs, as further examples.
                inputs = inputs.swapaxes(0, 1).reshape(self.module_inputs, -1)
                results = pool(jnp.broadcast_to(inputs, (size, *inputs.shape)))
                results = results.reshape(size, width, -1).swapaxes(0, 1)
                fixed = routing.modules[layer] if routing else None
                values = select(f"modules_{layer}", task, results, (width,), None, fixed)
            values = expose(self, values.T).T
            produced.append(values)
        if self.outputs_from_all_layers:
            values = jnp.concatenate(produced)
        fixed = routing.outputs if routing else None
        return select("outputs", task, values, (), self.outputs, fixed).T
