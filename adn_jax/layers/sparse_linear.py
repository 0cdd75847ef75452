"""A linear layer under a random mask."""

import flax.linen as nn
import jax

from adn_jax.layers.masks import masked_weights, uniform
from adn_jax.layers.precision import full_precision
from adn_jax.layers.watching import marked


class SparseLinear(nn.Module):
    """Computes `x @ kernel + bias`, with the same number of masked weights in every unit.

    Args:
        features: the number of units.
        sparsity: the share of each unit's weights that is masked.
        input_density: the share of the inputs that is non-zero. It scales the initial weights.
        masks: `"fixed"` keeps the mask in the collection `masks`. With `"initial"`, masked
            weights start at zero and then train.

    >>> x = jax.numpy.ones((1, 6))
    >>> jax.eval_shape(SparseLinear(4).init, jax.random.key(0), x)["masks"]["kernel"].shape
    (6, 4)
    """

    features: int
    sparsity: float = 0.5
    input_density: float = 1.0
    masks: str = "fixed"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        # The sparse engine asks for these inputs where a trunk computes them.
        x = marked(self, "inputs", lambda same: same, x)
        fan_in = x.shape[-1]
        shape = (fan_in, self.features)
        kernel = masked_weights(
            self, "kernel", shape, self.sparsity, self.input_density, masks=self.masks
        )
        bias = self.param("bias", uniform, (self.features,), fan_in**-0.5)
        with full_precision():
            return x @ kernel + bias
