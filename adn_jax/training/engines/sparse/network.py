"""An ADN or MLP as the sparse engine holds it during an epoch, and the way there and back."""

from typing import Any, NamedTuple

import flax.traverse_util
import jax
import jax.numpy as jnp
import optax

from adn_jax.layers.k_winners import DutyCycles
from adn_jax.models import ADN, MLP
from adn_jax.models.interface import Params
from adn_jax.tasks import Tasks
from adn_jax.training.engines.sparse.adam import Skipped, Weights
from adn_jax.training.engines.sparse.tied import Cue, Tied, tie, untie
from adn_jax.training.optimizers import adam_state, with_adam_state
from adn_jax.training.state import State

Path = tuple[str, str]  # A module, and the name of one of its arrays.


class Plan(NamedTuple):
    """Where a layer's arrays are, and which constant inputs they meet."""

    kernel: Path
    inputs: int | None  # The kernel's rows that meet the data, if others meet a task vector.
    offsets: dict[Path, Cue]  # Their responses add up to the layer's bias.
    dendrites: dict[Path, Cue]  # One entry, or none.
    activation: str = "none"  # Or `kwta` or `relu`.
    gating: str = "absolute_max"
    kappa: float = 1.0
    boost: float = 0.0
    boosting: str | None = None  # The module that has the layer's duty cycles.

    @property
    def cues(self) -> dict[Path, Cue]:
        return self.offsets | self.dendrites


class Layer(NamedTuple):
    matrix: Weights
    skipped: Skipped
    tied: dict[Path, Tied]
    duty_cycles: DutyCycles | None


def _with_activation(plan: Plan, model: ADN | MLP, layer: int) -> Plan:
    if isinstance(model, MLP):
        return plan._replace(activation="relu")
    if model.activation != "kwta":
        return plan._replace(activation="relu", gating=model.gating)
    return plan._replace(
        activation="kwta",
        gating=model.gating,
        kappa=model.kappas()[layer],
        boost=model.boost,
        boosting=f"winners_{layer}" if model.boost else None,
    )


def plan_layers(model: ADN | MLP, state: State, tasks: Tasks, task: jax.Array) -> list[Plan]:
    """The hidden layers, then the head."""
    arrays = weight_arrays(state)
    modules = [*(f"linear_{layer}" for layer in range(len(model.hidden))), "head"]
    plans = []
    for layer, module in enumerate(modules):
        offsets = {(module, "bias"): Cue.of(jnp.ones(1), None)}
        inputs = None
        if layer == 0 and tasks.task_vectors is not None:
            inputs = tasks.x.shape[1]
            vector = jnp.asarray(tasks.task_vectors)[task]
            offsets[module, "kernel"] = Cue.of(vector, tasks.active_vector, first_row=inputs)
        dendrites = {}
        if (path := (f"dendrites_{layer}", "segments")) in arrays:
            dendrites[path] = Cue.of(jnp.asarray(tasks.contexts)[task], tasks.active_context)
        plan = Plan((module, "kernel"), inputs, offsets, dendrites)
        plans.append(plan if module == "head" else _with_activation(plan, model, layer))
    return plans


def _flat(tree: Params) -> dict[Path, jax.Array]:
    """By path, with each bias as the one row of weights on a constant 1."""
    flat: dict[Any, Any] = flax.traverse_util.flatten_dict(tree)
    return {path: leaf[None] if path[1] == "bias" else leaf for path, leaf in flat.items()}


def weight_arrays(state: State) -> dict[Path, jax.Array]:
    return _flat(state.params) | _flat(state.variables.get("frozen", {}))


def duty_cycles(state: State, plan: Plan) -> DutyCycles | None:
    return DutyCycles(**state.variables["boosting"][plan.boosting]) if plan.boosting else None


def with_duty_cycles(state: State, plan: Plan, new: DutyCycles | None) -> State:
    if new is None:
        return state
    boosting = {**state.variables["boosting"], plan.boosting: new._asdict()}
    return state.replace(variables={**state.variables, "boosting": boosting})


def with_moments(state: State, trainable: Params | None) -> dict[Path, Weights]:
    """Every array of weights. `trainable` is a strategy's mask, or None."""
    adam = adam_state(state.opt_state)
    m, v = _flat(adam.mu), _flat(adam.nu)
    masks = _flat(state.variables.get("masks", {}))
    if trainable is not None:
        whole = jax.tree.map(lambda t, p: jnp.broadcast_to(t, p.shape), trainable, state.params)
        masks |= {path: free & masks.get(path, True) for path, free in _flat(whole).items()}
    weights = {}
    for path, value in weight_arrays(state).items():
        if path in m:
            free = masks[path] if path in masks else jnp.ones(value.shape, bool)
            weights[path] = Weights(value, m[path], v[path], free)
        else:
            zeros = jnp.zeros_like(value)
            weights[path] = Weights(value, zeros, zeros, zeros.astype(bool))
    return weights


def pack(state: State, weights: dict[Path, Weights], plan: Plan) -> Layer:
    matrix = Weights(*(array[: plan.inputs] for array in weights[plan.kernel]))
    tied = {path: tie(weights[path], cue) for path, cue in plan.cues.items()}
    return Layer(matrix, Skipped.nothing(len(matrix.value)), tied, duty_cycles(state, plan))


def unpack(weights: dict[Path, Weights], plan: Plan, layer: Layer) -> dict[Path, Weights]:
    """The layer's arrays, given a matrix that is skipped nothing."""
    untied = {path: untie(weights[path], cue, layer.tied[path]) for path, cue in plan.cues.items()}
    matrix = layer.matrix
    if plan.inputs is not None:
        pairs = zip(untied[plan.kernel], matrix, strict=True)
        matrix = Weights(*(whole.at[: plan.inputs].set(part) for whole, part in pairs))
    return untied | {plan.kernel: matrix}


def restore(state: State, weights: dict[Path, Weights], count: jax.Array) -> State:
    """Ordinary Flax variables and Optax state again."""

    def tree(field: str) -> Params:
        def leaf(path: Any, old: jax.Array) -> jax.Array:
            return getattr(weights[path[0].key, path[1].key], field).reshape(old.shape)

        return jax.tree.map_with_path(leaf, state.params)

    moments = optax.ScaleByAdamState(count, tree("m"), tree("v"))
    opt_state = with_adam_state(state.opt_state, moments)
    return state.with_params(tree("value")).replace(opt_state=opt_state)
