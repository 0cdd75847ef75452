"""The optimisers that a config can name. Rates and decay may be traced."""

from typing import Any

import jax
import optax

EPSILON = 1e-8


def named_optimizer(
    name: str,
    learning_rate: Any,
    weight_decay: Any,
    betas: tuple[float, float] = (0.9, 0.999),
    selection_rate: Any = None,
) -> optax.GradientTransformation:
    """`adamw` decouples the decay; `adam` and `sgd` add it to the gradient, as PyTorch does.

    Parameters under `selection`, the modular nets' logits, move at `selection_rate`.
    """
    decay = optax.add_decayed_weights(weight_decay)
    adam = optax.scale_by_adam(*betas, eps=EPSILON)
    direction = {"adamw": (adam, decay), "adam": (decay, adam), "sgd": (decay,)}[name]

    def scale(path: jax.tree_util.KeyPath, update: jax.Array) -> jax.Array:
        selects = selection_rate is not None and path[:1] == (jax.tree_util.DictKey("selection"),)
        rate: Any = selection_rate if selects else learning_rate
        return -rate * update

    descend = optax.stateless(lambda updates, _: jax.tree.map_with_path(scale, updates))
    return optax.chain(*direction, descend)
