"""Counts weights and operations. A multiplication and an addition count one each."""

import math

import numpy as np

from adn_jax.models import Modular, Variables
from adn_jax.models.interface import by_path


def live_sizes(variables: Variables) -> dict[str, int]:
    """Counts the entries that are not masked in each weight array, frozen ones included."""
    masks = by_path(variables.get("masks"))
    sizes = {}
    for collection in ("params", "frozen"):
        for path, leaf in by_path(variables.get(collection)).items():
            live = np.count_nonzero(masks[path]) if path in masks else math.prod(leaf.shape)
            sizes[path] = int(live)
    return sizes


def _product_operations(variables: Variables, under: str = "") -> int:
    """Counts two operations for each live weight whose path starts with `under`, but no bias."""
    sizes = {path: size for path, size in live_sizes(variables).items() if path.startswith(under)}
    return 2 * sum(size for path, size in sizes.items() if path.split("/")[-1] != "bias")


def forward_operations(
    model: object, variables: Variables, inputs: int, whole_pool: bool = True
) -> int:
    """Counts the operations of one example's forward pass, at two for each weight that it uses.

    A bias takes the place of the addition that a sum of n products saves. Activations are free.
    A slot is charged for the `whole_pool`, or else only for the module that it picks.
    """
    if not isinstance(model, Modular):
        return _product_operations(variables)
    module = 2 * model.module_hidden * (model.module_inputs + 1)
    if model.module is not None:
        bank, copies = ("pool/", model.pool) if model.pool else ("layer_0/", model.layers[0])
        module = _product_operations(variables, bank) // copies
    candidates = sum(model.layers) if model.outputs_from_all_layers else model.layers[-1]
    if model.routing is not None:
        return module * sum(model.layers)
    # Straight-through selection needs every candidate, and every module of the pool.
    unit = model.pool * (module + 2) if model.pool and whole_pool else module
    layers = zip((inputs, *model.layers), model.layers, strict=False)
    hidden = sum(width * (2 * model.module_inputs * before + unit) for before, width in layers)
    return hidden + 2 * model.outputs * candidates


def training_operations(forward: int, rows: int, epochs: int) -> int:
    """Counts a backward pass as two forward passes, and the optimiser and validation as free."""
    return 3 * forward * rows * epochs
