"""The Active Dendrite Network."""

import functools
from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax

from adn_jax.errors import InputError
from adn_jax.layers import DendriticGate, KWinners, SparseLinear
from adn_jax.layers.watching import expose
from adn_jax.models.parts import call_part, require_linen


def per_layer(kappa: float | Sequence[float], layers: int) -> tuple[float, ...]:
    """Returns one value of `kappa` for each layer."""
    if not isinstance(kappa, Sequence):
        return (kappa,) * layers
    if len(kappa) != layers:
        raise InputError(
            f"`kappa` has {len(kappa)} values for {layers} layers; give one, or one each"
        )
    return tuple(kappa)


class ADN(nn.Module):
    """An Active Dendrite Network: sparse layers with dendritic gates and κWTA, under one head.

    It is called with `(x, context)`. The model is that of Iyer et al., "Avoiding Catastrophe"
    (2022).

    Args:
        outputs: the number of logits.
        hidden: the width of each hidden layer.
        kappa: the share of a layer's units that win, for all layers or for each.
        segments: the dendritic segments of each unit. With 0 there are no dendrites.
        weight_sparsity: the share of the feed-forward weights that is masked.
        dendrite_sparsity: the share of the dendrite weights that is masked.
        context_density: the share of a context that is non-zero. It scales the initial dendrites.
        activation: `"kwta"` or `"relu"`.
        frozen_dendrites: keeps the dendrites at their initial weights.
        gating: how segments make a gate; see `layers.DendriticGate`.
        boost: how strongly idle units are favoured; see `layers.KWinners`.
        masks: `"fixed"`, or `"initial"` to let masked weights start at zero and then train.
        trunk: a Linen module that comes first, and whose outputs are flattened for each example.
            It gets the context and a training flag if it names them. Its variables lie under
            the name `trunk`.
        frozen_trunk: keeps the trunk's weights in the collection `frozen`, and runs it as in
            testing.

    >>> model, x, context = ADN(2, (50,), kappa=0.1), jax.numpy.ones((1, 8)), jax.numpy.ones(20)
    >>> sorted(jax.eval_shape(model.init, jax.random.key(0), x, context)["params"])
    ['dendrites_0', 'head', 'linear_0']
    """

    outputs: int
    hidden: tuple[int, ...] = (2048, 2048)
    kappa: float | tuple[float, ...] = 0.01
    segments: int = 4
    weight_sparsity: float = 0.5
    dendrite_sparsity: float = 0.9
    context_density: float = 0.05
    activation: Literal["kwta", "relu"] = "kwta"
    frozen_dendrites: bool = False
    gating: str = "absolute_max"
    boost: float = 0.0
    masks: str = "fixed"
    trunk: nn.Module | None = None
    frozen_trunk: bool = False

    @nn.nowrap
    def kappas(self) -> tuple[float, ...]:
        return per_layer(self.kappa, len(self.hidden))

    @nn.compact
    def __call__(
        self, x: jax.Array, context: jax.Array | None = None, train: bool = False
    ) -> jax.Array:
        if self.trunk is not None:
            require_linen("trunk", self.trunk)
            features = call_part(self.trunk, x, context, train, self.frozen_trunk)
            x = features.reshape(x.shape[0], -1)  # Unlike len, this can be symbolic in an export.
        elif self.frozen_trunk:
            raise InputError("`frozen_trunk` is set, but there is no `trunk`; give one")
        linear = functools.partial(SparseLinear, sparsity=self.weight_sparsity, masks=self.masks)
        density = 1.0
        for layer, (width, kappa) in enumerate(zip(self.hidden, self.kappas(), strict=True)):
            x = linear(width, input_density=density, name=f"linear_{layer}")(x)
            if self.segments:
                if context is None:
                    raise InputError("an ADN with dendrites needs a context; or set `segments=0`")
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
