"""Loads models that were trained with other software."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

from adn_jax.errors import InputError
from adn_jax.layers import num_winners
from adn_jax.models import ADN, Variables
from adn_jax.models.interface import Params


def load_dendritic_mlp(
    state: Mapping[str, Any],
    kappa: float | None = None,
    activation: Literal["kwta", "relu"] = "kwta",
    gating: str = "absolute_max",
) -> tuple[ADN, Variables]:
    """Converts Numenta's PyTorch `DendriticMLP` into an `ADN` and its variables.

    `model.apply(variables, x, context)` then gives the same logits, with several heads side by
    side. If masked weights have moved from zero they are kept, and the model has `masks="initial"`.
    A net whose segments have biases is refused. A state dict stores none of the last three
    arguments.

    Args:
        state: the net's `state_dict()`, of tensors or NumPy arrays.
        kappa: the share of each layer's units that win. A ReLU net needs none.
        activation: `"kwta"`, or `"relu"` for a net that was built with `kw=False`.
        gating: how segments make a gate; see `layers.DendriticGate`.

    >>> state = {
    ...     "_layers.0.module.weight": np.ones((8, 3)),
    ...     "_layers.0.module.bias": np.zeros(8),
    ...     "_output_layers.0.output_linear.module.weight": np.ones((2, 8)),
    ...     "_output_layers.0.output_linear.module.bias": np.zeros(2),
    ... }
    >>> model, variables = load_dendritic_mlp(state, kappa=0.25)
    >>> model.hidden, model.outputs
    ((8,), 2)
    """
    if not isinstance(state, Mapping):
        raise InputError(f"expected a state dict, not a {type(state).__name__}; use .state_dict()")
    if activation not in ("kwta", "relu"):
        raise InputError(f"`activation` must be kwta or relu, not {activation!r:.40}")
    if activation == "kwta" and kappa is None:
        raise InputError("give `kappa`, the share of the units that win, or `activation=relu`")
    _check_no_segment_biases(state)
    params: Params = {}
    masks: Params = {}

    def add(module: str, name: str, weights: np.ndarray, live: np.ndarray) -> None:
        # PyTorch puts units first and inputs last; we do the reverse.
        params.setdefault(module, {})[name] = jnp.asarray(weights.T)
        masks[module] = {name: jnp.asarray(live.T)}

    def add_linear(module: str, prefixes: list[str]) -> None:
        weights, live = zip(*(_masked(state, prefix) for prefix in prefixes), strict=True)
        add(module, "kernel", np.concatenate(weights), np.concatenate(live))
        biases = [_array(state, f"{prefix}.module.bias", f"{prefix}.bias") for prefix in prefixes]
        params[module]["bias"] = jnp.asarray(np.concatenate(biases))

    hidden, segments = [], 0
    for layer in range(_count(state, "_layers")):
        add_linear(f"linear_{layer}", [f"_layers.{layer}"])
        hidden.append(params[f"linear_{layer}"]["bias"].size)
        if kappa is not None and activation == "kwta":
            num_winners(kappa, hidden[-1])
        if any(name.startswith(f"_layers.{layer}.segments.") for name in state):
            weights, live = _masked(state, f"_layers.{layer}.segments")
            shape = (hidden[-1], -1, weights.shape[-1])  # A single segment has no axis.
            add(f"dendrites_{layer}", "segments", weights.reshape(shape), live.reshape(shape))
            segments = weights.reshape(shape).shape[1]
    heads = range(_count(state, "_output_layers"))
    add_linear("head", [f"_output_layers.{head}.output_linear" for head in heads])

    def sparsity(module: str, name: str) -> float:
        return 1 - float(np.mean(masks[module][name])) if module in masks else 0.0

    # Numenta's layers use all their weights, and zero the masked ones only when asked to.
    have_moved = any(
        np.any(np.asarray(params[module][name])[~np.asarray(live)])
        for module in masks
        for name, live in masks[module].items()
    )
    model = ADN(
        outputs=params["head"]["bias"].size,
        hidden=tuple(hidden),
        kappa=kappa or 1.0,
        segments=segments,
        weight_sparsity=sparsity("linear_0", "kernel"),
        dendrite_sparsity=sparsity("dendrites_0", "segments"),
        activation=activation,
        gating=gating,
        masks="initial" if have_moved else "fixed",
    )
    return model, {"params": params} if have_moved else {"params": params, "masks": masks}


def _check_no_segment_biases(state: Mapping[str, Any]) -> None:
    for name in state:
        if re.search(r"\.segments\.(module\.)?bias", name) and _array(state, name).any():
            raise InputError(
                f"'{name}' gives the segments biases, which an ADN's do not have; append them to "
                "the segments' weights as a further context entry, which is always 1"
            )


def _count(state: Mapping[str, Any], group: str) -> int:
    indices = [int(match[1]) for name in state if (match := re.match(rf"{group}\.(\d+)\.", name))]
    if not indices:
        raise InputError(f"no key starts with '{group}.0.'; pass a DendriticMLP's state_dict()")
    return max(indices) + 1


def _array(state: Mapping[str, Any], *names: str) -> np.ndarray:
    for name in names:
        if name in state:
            value = state[name]
            if hasattr(value, "detach"):
                value = value.detach().cpu().float()
            return np.asarray(value).astype(np.float32)
    raise InputError(f"the state dict lacks '{names[0]}'; pass a DendriticMLP's whole state_dict()")


def _masked(state: Mapping[str, Any], prefix: str) -> tuple[np.ndarray, np.ndarray]:
    weights = _array(state, f"{prefix}.module.weight", f"{prefix}.weights", f"{prefix}.weight")
    if f"{prefix}.zero_mask" not in state:
        return weights, np.ones(weights.shape, bool)
    dead = _array(state, f"{prefix}.zero_mask")
    if dead.shape != weights.shape:
        raise InputError(f"'{prefix}.zero_mask' is {dead.shape}, its weights {weights.shape}")
    return weights, dead == 0
