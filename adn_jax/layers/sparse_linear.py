"""A linear layer under a random mask."""

import flax.linen as nn
import jax

from adn_jax.layers.masks import masked_weights, uniform
from adn_jax.layers.precision import full_precision


class SparseLinear(nn.Module):
    """`x @ kernel + bias`, where each unit has the same share `sparsity` of dead weights.

    The mask lies in the collection `masks`. `input_density`, the share of inputs that are
    non-zero, only scales the initial weights. With `masks="initial"`, dead weights start at zero
    and then train.
    """

    features: int
    sparsity: float = 0.5
    input_density: float = 1.0
    masks: str = "fixed"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        fan_in = x.shape[-1]
        shape = (fan_in, self.features)
        kernel = masked_weights(
            self, "kernel", shape, self.sparsity, self.input_density, masks=self.masks
        )
        bias = self.param("bias", uniform, (self.features,), fan_in**-0.5)
        with full_precision():
            return x @ kernel + bias
