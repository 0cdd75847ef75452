"""The optimisers that a config can name.

The order of each chain is part of the checkpoint format.
"""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import optax

from adn_jax.config.settings import Settings
from adn_jax.errors import InputError, explained
from adn_jax.training.optimizers import EPSILON, KnownAdam, Rates, descend

_SELECTION = jax.tree_util.DictKey("selection")


def _decay(settings: Settings) -> optax.GradientTransformation:
    return optax.add_decayed_weights(settings["train.weight_decay"])


def _moments(settings: Settings) -> optax.GradientTransformation:
    return optax.scale_by_adam(*settings["train.betas"], eps=EPSILON)


def _rate_of(settings: Settings, path: jax.tree_util.KeyPath) -> chex.Numeric:
    """Only a modular net has logits, so only such a net reads their rate."""
    if path[:1] != (_SELECTION,):
        return settings["train.learning_rate"]
    rate = settings["train.selection_rate"]
    if not jax.tree_util.keystr(path[1:], simple=True).startswith("modules_"):
        return rate
    own = settings["train.module_selection_rate"]  # Where it is traced, None is infinite.
    return rate if own is None else jnp.where(jnp.isinf(own), rate, own)


def _descent(settings: Settings) -> optax.GradientTransformation:
    return descend(functools.partial(_rate_of, settings))


def _rates(settings: Settings) -> Rates:
    rate, decay = settings["train.learning_rate"], settings["train.weight_decay"]
    own_rates = functools.partial(_rate_of, settings)
    return Rates(rate, decay, *settings["train.betas"], own_rates=own_rates)


def _adamw(settings: Settings) -> optax.GradientTransformation:
    chain = optax.chain(_moments(settings), _decay(settings), _descent(settings))
    return KnownAdam.of(chain, _rates(settings))


def _adam(settings: Settings) -> optax.GradientTransformation:
    """The decay is added to the gradient, as in PyTorch."""
    chain = optax.chain(_decay(settings), _moments(settings), _descent(settings))
    # Runs of any decay may share a program, so only the choice of engine may depend on this.
    has_decay = bool(settings.peek("train.weight_decay"))
    return KnownAdam.of(chain, _rates(settings)._replace(is_coupled=True, has_decay=has_decay))


def _sgd(settings: Settings) -> optax.GradientTransformation:
    return optax.chain(_decay(settings), _descent(settings))


OPTIMIZERS: dict[str, Callable[[Settings], optax.GradientTransformation]] = {
    "adamw": _adamw,
    "adam": _adam,
    "sgd": _sgd,
}


def build_optimizer(settings: Settings) -> optax.GradientTransformation:
    optimizer = _chosen(settings)
    if (norm := settings["train.clip_norm"]) is None:
        return optimizer
    clipping = optax.chain(optax.clip_by_global_norm(norm), optimizer)
    if isinstance(optimizer, KnownAdam):
        return KnownAdam.of(clipping, optimizer.rates._replace(clip_norm=norm))
    return clipping


def _chosen(settings: Settings) -> optax.GradientTransformation:
    chosen = settings["train.optimizer"]
    if isinstance(chosen, str):
        return OPTIMIZERS[chosen](settings)
    if isinstance(chosen, optax.GradientTransformation):
        return chosen
    with explained("train.optimizer", "it is called with the learning rate"):
        built = chosen(settings["train.learning_rate"])
    if not isinstance(built, optax.GradientTransformation):
        raise InputError(f"train.optimizer must return an Optax optimiser, not {built!r:.40}")
    return built


def needs_plain_rate(chosen: object) -> bool:
    """Whether a user's function branches on the rate, as Optax's warm-up schedules do."""
    if not callable(chosen):
        return False

    def one_step(rate: jax.Array) -> optax.Updates:
        optimizer = optax.with_extra_args_support(chosen(rate))  # pyright: ignore[reportArgumentType]
        return optimizer.update(rate, optimizer.init(rate), rate, value=rate)[0]

    try:
        jax.eval_shape(one_step, jax.ShapeDtypeStruct((), jnp.float32))
    except jax.errors.JAXTypeError:
        return True
    except Exception:  # It needs real params; the learner's checks report what is really wrong.
        return False
    return False
