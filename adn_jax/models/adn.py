"""The Active Dendrite Network."""

import functools
from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax

from adn_jax.errors import InputError
from adn_jax.layers import DendriticGate, KWinners, SparseLinear
from adn_jax.models.exposure import expose
from adn_jax.models.interface import Variables


def per_layer(kappa: float | Sequence[float], layers: int) -> tuple[float, ...]:
    if not isinstance(kappa, Sequence):
        return (kappa,) * layers
    if len(kappa) != layers:
        raise InputError(
            f"kappa has {len(kappa)} values for {layers} layers; give one, or one each"
        )
    return tuple(kappa)


class ADN(nn.Module):
    """Layers of sparse weights, dendritic gates and κWTA, under one sparse linear head.

    The ablations are `segments=0` (no dendrites), `activation="relu"` and `frozen_dendrites`.
    """

    outputs: int
    hidden: tuple[int, ...] = (2048, 2048)
    kappa: float | tuple[float, ...] = 0.01  # For all layers, or for each.
    segments: int = 4
    weight_sparsity: float = 0.5
    dendrite_sparsity: float = 0.9
    context_density: float = 0.05
    activation: Literal["kwta", "relu"] = "kwta"
    frozen_dendrites: bool = False
    gating: str = "absolute_max"
    boost: float = 0.0
    masks: str = "fixed"  # Or "initial": dead weights start at zero, and then train.

    @nn.nowrap
    def kappas(self) -> tuple[float, ...]:
        return per_layer(self.kappa, len(self.hidden))

    @nn.compact
    def __call__(self, x: jax.Array, context: jax.Array | None = None) -> jax.Array:
        linear = functools.partial(SparseLinear, sparsity=self.weight_sparsity, masks=self.masks)
        density = 1.0
        for layer, (width, kappa) in enumerate(zip(self.hidden, self.kappas(), strict=True)):
            x = linear(width, input_density=density, name=f"linear_{layer}")(x)
            if self.segments:
                if context is None:
                    raise InputError("an ADN with dendrites needs a context; or set segments=0")
                x = DendriticGate(
                    self.segments,
                    self.dendrite_sparsity,
                    self.context_density,
                    self.frozen_dendrites,
                    self.gating,
                    self.masks,
                    name=f"dendrites_{layer}",
                )(x, context)
            if self.activation == "kwta":
                x = KWinners(kappa, self.boost, name=f"winners_{layer}")(x)
                density = kappa
            else:
                x = nn.relu(x)
            x = expose(self, x)
        return linear(self.outputs, input_density=density, name="head")(x)


def dendrite_weights(variables: Variables) -> list[jax.Array]:
    """The segments `[context, segment, unit]` of each `DendriticGate`, by its numbered name."""
    found = {}
    for collection in ("params", "frozen"):
        for path, weights in jax.tree.leaves_with_path(variables.get(collection)):
            if path[-1:] == (jax.tree_util.DictKey("segments"),) and weights.ndim == 3:
                found[jax.tree_util.keystr(path)] = weights
    # Shorter names first, so that layer 10 comes after layer 9.
    return [found[name] for name in sorted(found, key=lambda name: (len(name), name))]
