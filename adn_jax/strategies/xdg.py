"""Context-dependent gating: each task gets a fixed random part of every hidden layer."""

from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp

from adn_jax.errors import InputError
from adn_jax.models.interface import by_path
from adn_jax.models.tracing import TracedLayer
from adn_jax.strategies.base import Lesson, Params, Strategy
from adn_jax.strategies.hooks import Silencing

# The state has a mask `[task, unit]` for each hidden module, under its path with a final slash.
# Where zeroing a module's weights is not enough, these two entries hold the masks again.
_READERS, _EXPOSED = "readers", "exposed"
Masks = dict[str, Any]


def _hidden_kernels(
    params: Params, lesson: Lesson, layers: Sequence[TracedLayer]
) -> dict[str, jax.Array]:
    """Returns every `kernel` but the head's, by the path of its module."""
    kernels = {
        path.removesuffix("kernel"): weights
        for path, weights in by_path(params).items()
        if path.endswith("kernel")
    }
    outputs = lesson.tasks.model_outputs
    heads = (
        [layer.kernel.removesuffix("kernel") for layer in layers if layer.kernel and layer.is_head]
        or [module for module in kernels if module.endswith("head/")]
        or [module for module, weights in kernels.items() if weights.shape[-1] == outputs]
    )
    return {module: kernels[module] for module in sorted(kernels) if module not in heads}


def _after_activations(kept: Masks, layers: Sequence[TracedLayer]) -> Masks:
    """Repeats a layer's mask wherever a norm or a sigmoid has made its zeros non-zero."""
    again: Masks = {}
    for layer in layers:
        mask = kept.get(layer.kernel.removesuffix("kernel")) if layer.kernel else None
        for place in layer.revived if mask is not None else ():
            masks = again.setdefault(_EXPOSED if isinstance(place, int) else _READERS, {})
            masks[str(place)] = masks.get(str(place), True) & mask
    return again


def xdg(fraction: chex.Numeric = 0.8) -> Strategy:
    """Context-dependent gating, which silences a fixed random part of each layer in each task.

    Every module with a `kernel` counts as a hidden layer, except the one that gives the logits.
    A silenced unit is zero also after a norm or a sigmoid.

    Masse, Grant and Freedman, "Alleviating catastrophic forgetting using context-dependent gating
    and synaptic stabilization" (PNAS 2018, arXiv 1802.01569).

    Args:
        fraction: the share of each layer's units that a task silences.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.adam(1e-3), xdg(fraction=0.8))
    """

    def init(params: Params, lesson: Lesson) -> Masks:
        layers = lesson.layers()
        kept = {}
        for index, (module, kernel) in enumerate(_hidden_kernels(params, lesson, layers).items()):
            units = kernel.shape[-1]
            key = jax.random.fold_in(lesson.key, index)
            rank = jax.random.uniform(key, (lesson.tasks.num_tasks, units)).argsort(axis=1)
            kept[module] = rank < jnp.maximum(jnp.round((1 - fraction) * units), 1)
        if not kept:
            raise InputError("xdg found no hidden layer with a 'kernel'; give the model one")
        return kept | _after_activations(kept, layers)

    def masks(kept: Masks, params: Params, task: jax.Array) -> dict[str, jax.Array]:
        arrays, found = by_path(params), {}
        for module in sorted(kept.keys() - {_READERS, _EXPOSED}):
            paths = [path for path in (f"{module}kernel", f"{module}bias") if path in arrays]
            found |= dict.fromkeys(paths, kept[module][task])
        for path, units in kept.get(_READERS, {}).items():
            if path not in arrays:
                raise InputError(f"xdg cannot silence the inputs of {path}, which does not train")
            tokens = arrays[path].shape[-2] // units.shape[1]
            found[path] = found.get(path, True) & jnp.tile(units[task], tokens)[:, None]
        return found

    def active_units(kept: Masks, task: jax.Array) -> dict[int, jax.Array]:
        return {int(layer): units[task] for layer, units in kept.get(_EXPOSED, {}).items()}

    return Strategy(init=init, gate=Silencing(masks), active_units=active_units)
