"""Which engine a learner gets, and why."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from adn_jax.errors import InputError
from adn_jax.losses import LossLike
from adn_jax.models import ADN, MLP, Modular
from adn_jax.strategies import Strategy
from adn_jax.training.engines.dense import DENSE
from adn_jax.training.engines.fused import fused_engine
from adn_jax.training.engines.sparse import sparse_engine
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Engine

ENGINES = ("auto", "dense", "sparse", "fused")
_HOOKS_OF_A_STEP = ("gate", "penalty", "gradient", "after_step", "end_step")
# Skipping a ReLU's zeros pays only from about this batch size and width.
RELU_BATCH = 1024
RELU_WIDTH = 1024
# A GPU gains where one step's winners cannot fill more than this share of a layer.
GPU_SHARE_IN_USE = 0.5


class Training(NamedTuple):
    """What the choice depends on."""

    model: object
    rates: Rates | None  # If the optimiser is known to be Adam.
    strategy: Strategy
    loss: LossLike
    all_at_once: bool
    reset_optimizer: bool
    precision: str
    batch_size: int | None


class _Fast(NamedTuple):
    make: Callable[[Rates], Engine]
    needs: Callable[[Training], dict[str, bool]]
    # Whether it is the faster engine for such a model on a platform, where its needs are met.
    pays: Callable[[Training, str], bool]


def _sparse_needs(training: Training) -> dict[str, bool]:
    rates = training.rates
    is_adamw = rates is not None and not (rates.is_coupled and rates.has_decay)
    return {
        "an ADN or MLP": type(training.model) in (ADN, MLP),
        "the continual protocol": not training.all_at_once,
        "AdamW, or Adam without decay, and no Optax schedule (ours work)": is_adamw,
        # Otherwise what an idle row is owed would grow without bound.
        "betas with β1² < β2": rates is None or rates.b1**2 < rates.b2,
        "an optimiser that is reset for each task": training.reset_optimizer,
        "float32 precision": training.precision == "float32",
        "a strategy with no gate and no hook at each step": not any(
            getattr(training.strategy, hook) for hook in _HOOKS_OF_A_STEP
        ),
    }


def _sparse_pays(training: Training, platform: str) -> bool:
    model, batch_size = training.model, training.batch_size
    if not isinstance(model, ADN | MLP):
        return False
    if isinstance(model, MLP) or model.activation == "relu":
        is_wide = any(width >= RELU_WIDTH for width in model.hidden)
        is_large = is_wide and (batch_size is None or batch_size >= RELU_BATCH)
        return platform == "cpu" and is_large
    if platform == "gpu":
        return (
            batch_size is not None
            and batch_size * max(model.kappas(), default=1) <= GPU_SHARE_IN_USE
        )
    return platform == "cpu"


def _fused_needs(training: Training) -> dict[str, bool]:
    model, rates = training.model, training.rates
    if type(model) is not Modular:
        return {"a modular net": False}
    return {
        "the multi-task protocol": training.all_at_once,
        "modules that have two inputs, and train": model.module_inputs == 2
        and not model.frozen_modules,
        "learned routing, without Gumbel noise": not (model.routing or model.gumbel_noise),
        "outputs from the last layer": not model.outputs_from_all_layers,
        "Adam or AdamW, without clipping or an Optax schedule (ours work)": rates is not None
        and rates.clip_norm is None,
        "binary cross-entropy": training.loss in (None, "binary_cross_entropy"),
        "float32 precision": training.precision == "float32",
    }


def _fused_pays(training: Training, platform: str) -> bool:
    return isinstance(training.model, Modular) and platform == "cpu"


_FAST = {
    "sparse": _Fast(sparse_engine, _sparse_needs, _sparse_pays),
    "fused": _Fast(fused_engine, _fused_needs, _fused_pays),
}


def choose_engine(
    wanted: str, training: Training, platform: str | None = None
) -> tuple[Engine, str | None]:
    """The engine; and if `auto` had to pass over a faster one, what that one needs."""
    if wanted not in ENGINES:
        raise InputError(f"`engine` must be one of {', '.join(ENGINES)}, not '{wanted}'")
    name = wanted
    if wanted == "auto":
        platform = platform or jax.default_backend()
        name = next((own for own, fast in _FAST.items() if fast.pays(training, platform)), "dense")
    if name == "dense":
        return DENSE, None
    unmet = [need for need, met in _FAST[name].needs(training).items() if not met]
    if unmet and wanted != "auto":
        raise InputError(f"the engine {name} needs {unmet[0]}; change that, or use `engine=auto`")
    if unmet:
        return DENSE, f"the faster {name} engine needs {', and '.join(unmet)}"
    assert training.rates is not None
    return _FAST[name].make(training.rates), None
