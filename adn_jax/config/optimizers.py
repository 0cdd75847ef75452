"""The optimisers that a config can name.

The order of each chain is part of the checkpoint format.
"""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from adn_jax.config.objects import Same
from adn_jax.config.settings import Settings
from adn_jax.errors import InputError, explained
from adn_jax.models.interface import Params
from adn_jax.training.optimizers import (
    EPSILON,
    AnyOptimizer,
    KnownAdam,
    Rates,
    as_transformation,
    descend,
)

Optimizer = optax.GradientTransformation
_SELECTION = jax.tree_util.DictKey("selection")


def _rate_keys(path: jax.tree_util.KeyPath) -> tuple[str, ...]:
    """Returns the keys that set a parameter's rate. A second key wins unless it is none."""
    if path[:1] != (_SELECTION,):
        return ("train.learning_rate",)
    if jax.tree_util.keystr(path[1:], simple=True).startswith("modules_"):
        return ("train.selection_rate", "train.module_selection_rate")
    return ("train.selection_rate",)


def _rate_of(settings: Settings, path: jax.tree_util.KeyPath) -> chex.Numeric:
    rate, *preferred = (settings[key] for key in _rate_keys(path))
    if not preferred or preferred[0] is None:
        return rate
    # Where the key is traced, none arrives as infinity.
    return jnp.where(jnp.isinf(preferred[0]), rate, preferred[0])


def rate_keys_of(params: Params) -> set[str]:
    return {key for path, _ in jax.tree.leaves_with_path(params) for key in _rate_keys(path)}


def _decay(settings: Settings) -> Optimizer:
    return optax.add_decayed_weights(settings["train.weight_decay"])


def _moments(settings: Settings) -> Optimizer:
    return optax.scale_by_adam(*settings["train.betas"], eps=EPSILON)


def _descent(settings: Settings) -> Optimizer:
    return descend(functools.partial(_rate_of, settings))


def _rates(settings: Settings) -> Rates:
    rate, decay = settings["train.learning_rate"], settings["train.weight_decay"]
    own_rates = functools.partial(_rate_of, settings)
    return Rates(rate, decay, *settings["train.betas"], own_rates=own_rates)


def _adamw(settings: Settings) -> Optimizer:
    chain = optax.chain(_moments(settings), _decay(settings), _descent(settings))
    return KnownAdam.of(chain, _rates(settings))


def _adam(settings: Settings) -> Optimizer:
    """Adds the decay to the gradient, as PyTorch does."""
    chain = optax.chain(_decay(settings), _moments(settings), _descent(settings))
    return KnownAdam.of(chain, _rates(settings)._replace(is_coupled=True))


def _sgd(settings: Settings) -> Optimizer:
    return optax.chain(_decay(settings), _descent(settings))


OPTIMIZERS: dict[str, Callable[[Settings], Optimizer]] = {
    "adamw": _adamw,
    "adam": _adam,
    "sgd": _sgd,
}


def optimizer_parts(chosen: object) -> tuple[str, ...]:
    """Names the owners of an optimiser's keys. A finished one of a user's takes no rate."""
    if isinstance(chosen, str):
        return "optimizer", chosen
    return ("optimizer",) if isinstance(chosen, AnyOptimizer) else ("optimizer", "own_optimizer")


def build_optimizer(settings: Settings, has_decay: bool) -> Optimizer:
    """Builds a named optimiser, a user's own or their function of the rate, with its clipping.

    Runs of any decay may share a program, so only the choice of engine depends on `has_decay`.
    """
    chosen = settings["train.optimizer"]
    if isinstance(chosen, str):
        optimizer = OPTIMIZERS[chosen](settings)
    elif isinstance(chosen, AnyOptimizer):
        optimizer = as_transformation(chosen)
    else:
        optimizer = _from_rate(chosen, settings)
    rates = optimizer.rates if isinstance(optimizer, KnownAdam) else None
    if (norm := settings["train.clip_norm"]) is not None:
        optimizer = optax.chain(optax.clip_by_global_norm(norm), optimizer)
    if rates is None:
        return optimizer
    rates = rates._replace(clip_norm=norm, has_decay=has_decay)
    return KnownAdam.of(optax.with_extra_args_support(optimizer), rates)


def _from_rate(function: Callable[[chex.Numeric], Any], settings: Settings) -> Optimizer:
    with explained("train.optimizer", "it is called with the learning rate"):
        built = function(settings["train.learning_rate"])
    if not isinstance(built, AnyOptimizer):
        raise InputError(f"train.optimizer must return an Optax optimiser, not {built!r:.40}")
    return as_transformation(built)


@functools.lru_cache(maxsize=64)
def needs_plain_rate(function: Same) -> bool:
    """Whether a user's function branches on the rate, as Optax's warm-up schedules do."""

    def one_step(rate: jax.Array) -> optax.Updates:
        optimizer = optax.with_extra_args_support(as_transformation(function.value(rate)))
        return optimizer.update(rate, optimizer.init(rate), rate, value=rate)[0]

    try:
        jax.eval_shape(one_step, jax.ShapeDtypeStruct((), jnp.float32))
    except jax.errors.JAXTypeError:
        return True
    except Exception:  # It needs real params, and the learner's checks report any real fault.
        return False
    return False
