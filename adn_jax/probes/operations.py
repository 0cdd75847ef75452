"""Sizes and operation counts. A multiplication and an addition count one each."""

import math
from typing import Any

import flax.linen as nn
import flax.traverse_util
import numpy as np

from adn_jax.models import Modular, Variables


def live_sizes(variables: Variables) -> dict[tuple[str, ...], int]:
    """The number of live entries of each weight array, frozen ones included."""
    masks: dict[Any, Any] = flax.traverse_util.flatten_dict(variables.get("masks", {}))
    weights = {}
    for collection in ("params", "frozen"):
        weights |= flax.traverse_util.flatten_dict(variables.get(collection, {}))
    return {
        path: int(np.count_nonzero(masks[path])) if path in masks else math.prod(leaf.shape)
        for path, leaf in weights.items()
    }


def forward_operations(model: nn.Module, variables: Variables, inputs: int) -> int:
    """The operations of one example's forward pass: two per weight that it goes through.

    A bias takes the place of the addition that a sum of n products saves. Activations are free.
    """
    if not isinstance(model, Modular):
        return 2 * sum(size for path, size in live_sizes(variables).items() if path[-1] != "bias")
    module = 2 * model.module_hidden * (model.module_inputs + 1)
    candidates = sum(model.layers) if model.outputs_from_all_layers else model.layers[-1]
    if model.routing is not None:
        return module * sum(model.layers)
    # Straight-through selection needs every candidate, and every module of the pool.
    unit = model.pool * (module + 2) if model.pool else module
    layers = zip((inputs, *model.layers), model.layers, strict=False)
    hidden = sum(width * (2 * model.module_inputs * before + unit) for before, width in layers)
    return hidden + 2 * model.outputs * candidates


def training_operations(forward: int, rows: int, epochs: int) -> int:
    """A backward pass counts as two forward passes; the optimiser and validation are free."""
    return 3 * forward * rows * epochs
