"""Widens a stored net's arrays for the further tasks and classes of a warm start."""

from typing import Any

import numpy as np

from adn_jax.errors import InputError
from adn_jax.tasks import Tasks


def grown(
    earlier: Tasks, tasks: Tasks, is_model: bool, name: str, old: np.ndarray, fresh: Any
) -> np.ndarray:
    """Puts an array of the source into a larger one, for further tasks or classes."""
    adds_classes = tasks.outputs > earlier.outputs
    may_grow = adds_classes or tasks.num_tasks > earlier.num_tasks
    if not may_grow or old.ndim != fresh.ndim or np.any(np.less(fresh.shape, old.shape)):
        raise InputError(
            f"{name} has shape {old.shape} there, but {fresh.shape} here; "
            "use the same model sizes and features"
        )
    larger = np.array(fresh)
    widths = old.shape[-1], fresh.shape[-1]
    if adds_classes and widths == (earlier.model_outputs, tasks.model_outputs):
        old = _with_further_outputs(old, earlier.outputs, larger, tasks.outputs, is_model)
    larger[tuple(map(slice, old.shape))] = old
    return larger


def _with_further_outputs(
    old: np.ndarray, outputs: int, fresh: np.ndarray, new_outputs: int, is_model: bool
) -> np.ndarray:
    """Widens each head on the last axis of `old` from `outputs` to `new_outputs`."""
    heads = old.reshape(*old.shape[:-1], -1, outputs)
    wider = fresh.reshape(*fresh.shape[:-1], -1, new_outputs)
    wider = wider[tuple(map(slice, heads.shape[:-1]))].copy()
    if is_model:
        # A new class starts as a copy of the first with a lower bias, so that it never wins.
        is_bias = old.ndim == 1 and old.dtype.kind == "f"
        wider[...] = heads[..., :1] - 1 if is_bias else heads[..., :1]
    wider[..., :outputs] = heads
    return wider.reshape(*old.shape[:-1], -1)
