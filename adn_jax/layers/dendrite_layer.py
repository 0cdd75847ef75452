"""One hidden layer of an Active Dendrite Network."""

import flax.linen as nn
import jax

from adn_jax.layers.dendrites import DendriticGate
from adn_jax.layers.k_winners import KWinners
from adn_jax.layers.sparse_linear import SparseLinear


class DendriteLayer(nn.Module):
    """A `SparseLinear`, a `DendriticGate` and `KWinners` in turn, called with `(x, context)`.

    It acts on the last axis of `x`, so tokens and image positions count as further rows. The
    context is one vector for the whole batch, or one for each example.

    Args:
        width: the number of units.
        kappa: the share of the units that win.
        segments: the dendritic segments of each unit. With 0 there are no dendrites.
        weight_sparsity: the share of the feed-forward weights that is masked.
        dendrite_sparsity: the share of the dendrite weights that is masked.
        input_density: the share of `x` that is non-zero, which after another such layer is that
            layer's `kappa`. It scales the initial weights.
        context_density: the share of a context that is non-zero. It scales the initial dendrites.
        frozen_dendrites: keeps the dendrites at their initial weights.
        gating: how segments make a gate; see `DendriticGate`.
        boost: how strongly idle units are favoured; see `KWinners`.
        masks: `"fixed"`, or `"initial"` to let masked weights start at zero and then train.

    >>> layer = DendriteLayer(width=100, kappa=0.1, segments=4)
    >>> tokens, context = jax.numpy.ones((2, 8, 16)), jax.numpy.ones(20)
    >>> jax.eval_shape(layer.init_with_output, jax.random.key(0), tokens, context)[0].shape
    (2, 8, 100)
    """

    width: int
    kappa: float = 0.01
    segments: int = 4
    weight_sparsity: float = 0.5
    dendrite_sparsity: float = 0.9
    input_density: float = 1.0
    context_density: float = 0.05
    frozen_dendrites: bool = False
    gating: str = "absolute_max"
    boost: float = 0.0
    masks: str = "fixed"

    @nn.compact
    def __call__(self, x: jax.Array, context: jax.Array | None = None) -> jax.Array:
        y = SparseLinear(
            self.width, self.weight_sparsity, self.input_density, self.masks, name="linear"
        )(x)
        if self.segments:
            y = DendriticGate(
                self.segments,
                self.dendrite_sparsity,
                self.context_density,
                self.frozen_dendrites,
                self.gating,
                self.masks,
                name="dendrites",
            )(y, context)
        return KWinners(self.kappa, self.boost, name="winners")(y)
