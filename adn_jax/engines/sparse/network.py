"""Converts a model's variables to and from the form that the sparse engine holds in an epoch.

The engine computes the plain layers at the model's end itself. Whatever comes before them is the
trunk, which Flax runs and ordinary AdamW trains.
"""

from typing import Any, NamedTuple

import flax.traverse_util
import jax
import jax.numpy as jnp
import optax

from adn_jax.engines.sparse.adam import Weights
from adn_jax.engines.sparse.tied import Cue
from adn_jax.layers.k_winners import DutyCycles
from adn_jax.models.calling import is_stock
from adn_jax.models.interface import Params, Variables, by_path, with_arrays
from adn_jax.models.tracing import PlainLayer
from adn_jax.tasks import Tasks
from adn_jax.training.optimizers import adam_state, with_adam_state
from adn_jax.training.setup import Setup
from adn_jax.training.state import State

Arrays = dict[str, jax.Array]  # They go by their paths among the params.


class Plan(NamedTuple):
    """Where a layer's arrays are, and which constant inputs they meet.

    Attributes:
        plain: the layer, as tracing found it.
        kernel: the path of its kernel.
        inputs: how many of the kernel's rows meet the data, if the others meet a task vector.
        offsets: the cues whose responses add up to the layer's bias, by the path of their weights.
        dendrites: the context, by the path of the dendrites, if the layer has any.
    """

    plain: PlainLayer
    kernel: str
    inputs: int | None
    offsets: dict[str, Cue]
    dendrites: dict[str, Cue]

    @property
    def cues(self) -> dict[str, Cue]:
        return self.offsets | self.dendrites


def plain_tail(setup: Setup, variables: Variables) -> tuple[PlainLayer, ...]:
    """Returns the model's last layers that are plain both in testing and in training."""
    tail = setup.network(variables).tail
    if is_stock(setup.model.source):
        return tail
    # Dropout, for one, is there only in training.
    in_training = setup.network(variables, training=True).tail
    return in_training if in_training == tail[len(tail) - len(in_training) :] else ()


def plan_layers(tail: tuple[PlainLayer, ...], tasks: Tasks, task: jax.Array) -> list[Plan]:
    plans = []
    for plain in tail:
        kernel, bias, segments = plain.layer.kernel, plain.layer.bias, plain.layer.segments
        assert kernel is not None and bias is not None
        offsets = {bias: Cue.of(jnp.ones(1), None)}
        inputs = None
        if not plans and plain.inputs is None and tasks.task_vectors is not None:
            inputs = tasks.x.shape[1]
            vector = jnp.asarray(tasks.task_vectors)[task]
            offsets[kernel] = Cue.of(vector, tasks.active_vector, first_row=inputs)
        dendrites = {}
        if segments is not None:
            dendrites[segments] = Cue.of(jnp.asarray(tasks.contexts)[task], tasks.active_context)
        plans.append(Plan(plain, kernel, inputs, offsets, dendrites))
    return plans


def _flat(tree: Params | None, plans: list[Plan]) -> Arrays:
    """Lists arrays by path, with each planned bias as one row of weights on a constant 1."""
    biases = {plan.plain.layer.bias for plan in plans}
    return {path: leaf[None] if path in biases else leaf for path, leaf in by_path(tree).items()}


def weight_arrays(state: State, plans: list[Plan]) -> Arrays:
    return _flat(state.params, plans) | _flat(state.variables.get("frozen"), plans)


def trunk_paths(state: State, plans: list[Plan]) -> list[str]:
    """Lists the params that belong to none of the planned layers."""
    planned = {path for plan in plans for path in (plan.kernel, *plan.cues)}
    return [path for path in by_path(state.params) if path not in planned]


def duty_cycles(variables: Variables, plan: Plan) -> DutyCycles | None:
    if not plan.plain.boost:
        return None
    found: dict[Any, Any] = flax.traverse_util.flatten_dict(variables["boosting"])
    return DutyCycles(*(found[*plan.plain.winners_path, name] for name in DutyCycles._fields))


def with_duty_cycles(variables: Variables, plan: Plan, new: DutyCycles | None) -> Variables:
    if new is None:
        return variables
    module = "boosting", *plan.plain.winners_path
    arrays = {"/".join((*module, name)): value for name, value in new._asdict().items()}
    return with_arrays(variables, arrays)


def with_moments(state: State, plans: list[Plan], trainable: Params | None) -> dict[str, Weights]:
    """Returns every array of weights with its moments. `trainable` is a strategy's mask."""
    adam = adam_state(state.opt_state)
    m, v = _flat(adam.mu, plans), _flat(adam.nu, plans)
    masks = _flat(state.variables.get("masks"), plans)
    for path in trunk_paths(state, plans):  # In the trunk, Flax applies the masks.
        masks.pop(path, None)
    if trainable is not None:
        whole = jax.tree.map(lambda t, p: jnp.broadcast_to(t, p.shape), trainable, state.params)
        masks |= {path: free & masks.get(path, True) for path, free in _flat(whole, plans).items()}
    weights = {}
    for path, value in weight_arrays(state, plans).items():
        if path in m:
            free = masks[path] if path in masks else jnp.ones(value.shape, bool)
            weights[path] = Weights(value, m[path], v[path], free)
        else:
            zeros = jnp.zeros_like(value)
            weights[path] = Weights(value, zeros, zeros, zeros.astype(bool))
    return weights


def restore(state: State, weights: dict[str, Weights], count: jax.Array) -> State:
    """Writes the weights and moments back as ordinary Flax variables and Optax state."""

    def tree(field: str) -> Params:
        arrays = {
            path: getattr(weights[path], field).reshape(old.shape)
            for path, old in by_path(state.params).items()
        }
        return with_arrays(state.params, arrays)

    moments = optax.ScaleByAdamState(count, tree("m"), tree("v"))
    opt_state = with_adam_state(state.opt_state, moments)
    return state.with_params(tree("value")).replace(opt_state=opt_state)
