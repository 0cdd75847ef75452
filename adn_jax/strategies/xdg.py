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
from adn_jax.strategies.declared import Silencing

_READERS, _EXPOSED, _REFUSED = "readers/", "exposed/", "refused/"


@jax.tree_util.register_pytree_with_keys_class
class Masks(dict[str, Any]):
    """The state of `xdg`: the units `[task, unit]` that stay, by the path of each layer's kernel.

    Where a norm or a sigmoid makes a layer's zeros non-zero, its mask stands again under
    `readers/PATH` for each kernel that reads it, and under `exposed/NUMBER`. `biases` pairs the
    kernels with the biases that share their masks.
    A net that cannot be masked has only `refused/REASON`, and is refused when it is applied. So
    a stored net, which brings its own masks, always opens.
    """

    def __init__(self, masks: Any = (), biases: tuple[tuple[str, str], ...] = ()) -> None:
        super().__init__(masks)
        self.biases = biases

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, jax.Array]], Any]:
        names = tuple(sorted(self))
        return [(jax.tree_util.DictKey(name), self[name]) for name in names], (names, self.biases)

    @classmethod
    def tree_unflatten(cls, static: Any, masks: Sequence[jax.Array]) -> "Masks":
        names, biases = static
        return cls(zip(names, masks, strict=True), biases)

    def under(self, prefix: str) -> dict[str, jax.Array]:
        return {name.removeprefix(prefix): self[name] for name in self if name.startswith(prefix)}


def _hidden_layers(params: Params, lesson: Lesson) -> list[TracedLayer]:
    """Lists the layers that train, but for the head. A seed draws their masks in this order."""
    arrays, layers = by_path(params), lesson.layers()
    heads = {layer.kernel for layer in layers if layer.is_head}
    hidden = [layer for layer in layers if layer.kernel in arrays.keys() - heads]
    return sorted(hidden, key=lambda layer: f"{str(layer.kernel).rpartition('/')[0]}/")


def xdg(fraction: chex.Numeric = 0.8) -> Strategy:
    """Context-dependent gating, which silences a fixed random part of each layer in each task.

    Every dense or convolutional layer counts as hidden, except those that give the logits.
    The layers that read a silenced unit get zero, also after a norm or a sigmoid. A net with an
    operation that tracing does not know is refused.

    Masse, Grant and Freedman, "Alleviating catastrophic forgetting using context-dependent gating
    and synaptic stabilization" (PNAS 2018, arXiv 1802.01569).

    Args:
        fraction: the share of each layer's units that a task silences.

    >>> import optax, adn_jax as adn
    >>> learner = adn.learner(adn.models.MLP(1), optax.adam(1e-3), xdg(fraction=0.8))
    """

    def init(params: Params, lesson: Lesson) -> Masks:
        if reasons := [layer.unknown for layer in lesson.layers() if layer.unknown]:
            return Masks({_REFUSED + reasons[0]: jnp.zeros(0)})
        layers = _hidden_layers(params, lesson)
        pairs = ((own.kernel, own.bias) for own in layers if own.kernel and own.bias)
        kept = Masks(biases=tuple(pair for pair in pairs if pair[1] in by_path(params)))
        # A layer that is called twice has one mask.
        numbers = list(dict.fromkeys(layer.kernel for layer in layers))
        for layer in layers:
            key = jax.random.fold_in(lesson.key, numbers.index(layer.kernel))
            rank = jax.random.uniform(key, (lesson.tasks.num_tasks, layer.units)).argsort(axis=1)
            mask = rank < jnp.maximum(jnp.round((1 - fraction) * layer.units), 1)
            again = [f"{_EXPOSED if isinstance(at, int) else _READERS}{at}" for at in layer.revived]
            for name in (str(layer.kernel), *again):
                kept[name] = kept.get(name, True) & mask
        return kept

    def masks(kept: Masks, params: Params, task: jax.Array) -> dict[str, jax.Array]:
        for reason in kept.under(_REFUSED):
            raise InputError(
                f"xdg cannot silence this net's hidden units: {reason}; "
                "leave that out, or use another strategy"
            )
        if not kept:
            raise InputError("xdg found no hidden dense or convolutional layer; give the model one")
        arrays = by_path(params)
        found = {path: units[task] for path, units in kept.items() if path in arrays}
        found |= {bias: found[kernel] for kernel, bias in kept.biases if kernel in found}
        for path, units in kept.under(_READERS).items():
            if path not in arrays:
                raise InputError(f"xdg cannot silence the inputs of {path}, which does not train")
            tokens = arrays[path].shape[-2] // units.shape[1]
            found[path] = found.get(path, True) & jnp.tile(units[task], tokens)[:, None]
        return found

    def active_units(kept: Masks, task: jax.Array) -> dict[int, jax.Array]:
        return {int(layer): units[task] for layer, units in kept.under(_EXPOSED).items()}

    return Strategy(init=init, gate=Silencing(masks), active_units=active_units)
