"""The multilayer perceptron that both kinds of network are compared with."""

import flax.linen as nn
import jax

from adn_jax.layers import SparseLinear
from adn_jax.layers.watching import expose


class MLP(nn.Module):
    """ReLU layers under a linear head. It ignores the context.

    Args:
        outputs: the number of logits.
        hidden: the width of each hidden layer.
        pruning: the share of each unit's weights that is removed at random before training.

    >>> x = jax.numpy.ones((1, 8))
    >>> sorted(jax.eval_shape(MLP(2, (16,)).init, jax.random.key(0), x)["params"])
    ['head', 'linear_0']
    """

    outputs: int
    hidden: tuple[int, ...] = (2048, 2048)
    pruning: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, context: jax.Array | None = None) -> jax.Array:
        for layer, width in enumerate(self.hidden):
            x = nn.relu(SparseLinear(width, self.pruning, name=f"linear_{layer}")(x))
            x = expose(self, x)
        return SparseLinear(self.outputs, self.pruning, name="head")(x)
