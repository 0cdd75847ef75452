"""An ADN as the sparse engine holds it during an epoch, and the way there and back."""

from typing import Any, NamedTuple

import flax.traverse_util
import jax
import jax.numpy as jnp
import optax

from adn_jax.tasks import Tasks
from adn_jax.training.learner import Trainee
from adn_jax.training.sparse.adam import Owed, Weights
from adn_jax.training.sparse.tied import Cue, Tied, tie, untie

Path = tuple[str, str]  # A module, and the name of one of its arrays.


class CueSizes(NamedTuple):
    """Bounds on the non-zero entries of a context and a task vector; None for all entries."""

    context: int | None = None
    task_vector: int | None = None


class Plan(NamedTuple):
    """Where a layer's arrays are, and which constant inputs they meet."""

    kernel: Path
    inputs: int | None  # The kernel's rows that meet the data, if others meet a task vector.
    offsets: dict[Path, Cue]  # Their responses add up to the layer's bias.
    dendrites: dict[Path, Cue]  # One entry, or none.

    @property
    def cues(self) -> dict[Path, Cue]:
        return self.offsets | self.dendrites


class Layer(NamedTuple):
    matrix: Weights
    owed: Owed
    tied: dict[Path, Tied]


def plan_layers(trainee: Trainee, tasks: Tasks, task: jax.Array, sizes: CueSizes) -> list[Plan]:
    """The hidden layers, then the head."""
    arrays, features = weight_arrays(trainee), tasks.x.shape[1]
    depth, plans = sum(name == "kernel" for _, name in arrays) - 1, []
    for layer, module in enumerate([*(f"linear_{i}" for i in range(depth)), "head"]):
        offsets, dendrites, inputs = {(module, "bias"): Cue.of(jnp.ones(1), None)}, {}, None
        if layer == 0 and tasks.task_vectors is not None:
            vector, inputs = jnp.asarray(tasks.task_vectors)[task], features
            offsets[module, "kernel"] = Cue.of(vector, sizes.task_vector, first_row=features)
        if (path := (f"dendrites_{layer}", "segments")) in arrays:
            dendrites[path] = Cue.of(jnp.asarray(tasks.contexts)[task], sizes.context)
        plans.append(Plan((module, "kernel"), inputs, offsets, dendrites))
    return plans


def _flat(tree: Any) -> dict[Any, Any]:
    """By path, with each bias as the one row of weights on a constant 1."""
    flat: dict[Any, Any] = flax.traverse_util.flatten_dict(tree)
    return {path: leaf[None] if path[1] == "bias" else leaf for path, leaf in flat.items()}


def weight_arrays(trainee: Trainee) -> dict[Path, jax.Array]:
    return _flat(trainee.params) | _flat(trainee.variables.get("frozen", {}))


def _moments(trainee: Trainee) -> Any:
    return optax.tree.get(trainee.opt_state, "ScaleByAdamState")


def steps_taken(trainee: Trainee) -> jax.Array:
    return _moments(trainee).count


def with_moments(trainee: Trainee, trainable: Any) -> dict[Path, Weights]:
    """Every array of weights. `trainable` is a strategy's mask, or None."""
    m, v = _flat(_moments(trainee).mu), _flat(_moments(trainee).nu)
    masks, weights = _flat(trainee.variables.get("masks", {})), {}
    if trainable is not None:
        trainable = jax.tree.map(
            lambda t, p: jnp.broadcast_to(t, p.shape), trainable, trainee.params
        )
        masks |= {path: free & masks.get(path, True) for path, free in _flat(trainable).items()}
    for path, value in weight_arrays(trainee).items():
        if path in m:
            free = masks[path] if path in masks else jnp.ones(value.shape, bool)
            weights[path] = Weights(value, m[path], v[path], free)
        else:
            zeros = jnp.zeros_like(value)
            weights[path] = Weights(value, zeros, zeros, zeros.astype(bool))
    return weights


def pack(weights: dict[Path, Weights], plan: Plan) -> Layer:
    matrix = Weights(*(array[: plan.inputs] for array in weights[plan.kernel]))
    tied = {path: tie(weights[path], cue) for path, cue in plan.cues.items()}
    return Layer(matrix, Owed.nothing(len(matrix.value)), tied)


def unpack(weights: dict[Path, Weights], plan: Plan, layer: Layer) -> dict[Path, Weights]:
    """The layer's arrays, given a matrix that is owed nothing."""
    own = {path: untie(weights[path], cue, layer.tied[path]) for path, cue in plan.cues.items()}
    matrix = layer.matrix
    if plan.inputs is not None:
        pairs = zip(own[plan.kernel], matrix, strict=True)
        matrix = Weights(*(whole.at[: plan.inputs].set(part) for whole, part in pairs))
    return own | {plan.kernel: matrix}


def restore(trainee: Trainee, weights: dict[Path, Weights], count: jax.Array) -> Trainee:
    """Ordinary Flax variables and Optax state again."""

    def tree(field: str) -> Any:
        def leaf(path: Any, old: jax.Array) -> jax.Array:
            return getattr(weights[path[0].key, path[1].key], field).reshape(old.shape)

        return jax.tree.map_with_path(leaf, trainee.params)

    moments = optax.ScaleByAdamState(count, tree("m"), tree("v"))
    opt_state = optax.tree.set(trainee.opt_state, ScaleByAdamState=moments)
    return trainee.with_params(tree("value"))._replace(opt_state=opt_state)
