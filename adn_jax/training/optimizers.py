"""Parts of optimisers, schedules of their rates, and how the fast engines recognise Adam."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from adn_jax.errors import InputError
from adn_jax.models.interface import Params, by_path, with_arrays

EPSILON = 1e-8
RateOfParam = Callable[[jax.tree_util.KeyPath], chex.Numeric]
# A schedule maps the share of a task's steps that has been taken to a factor on the rate.
Schedule = Callable[[jax.Array], chex.Numeric]
WARM_UP = 0.1


class Rates(NamedTuple):
    """Adam's settings. All numbers but the betas may be traced."""

    learning_rate: chex.Numeric
    weight_decay: chex.Numeric
    b1: float
    b2: float
    clip_norm: chex.Numeric | None = None
    is_coupled: bool = False  # The decay is added to the gradient; if not, this is AdamW.
    own_rates: RateOfParam | None = None  # A modular net's params may differ in their rates.
    has_decay: bool = True  # This is false only where the decay is known to be zero.

    @property
    def keep(self) -> jax.Array:
        """The share of a weight that one step's decoupled decay leaves."""
        return jnp.asarray(1 - self.learning_rate * self.weight_decay)

    @property
    def gains(self) -> jax.Array:
        """The factors with which a gradient, and its square, enter the moments."""
        return jnp.array([1 - self.b1, 1 - self.b2])

    def corrections(self, count: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns Adam's two bias corrections at step `count`, which starts at 1."""
        return 1 - self.b1**count, 1 - self.b2**count

    def clipping(self, squares: chex.Numeric) -> jax.Array:
        """Returns the factor on a gradient of this squared norm."""
        assert self.clip_norm is not None
        norm = jnp.sqrt(squares)
        return jnp.where(norm < self.clip_norm, 1, self.clip_norm / norm)

    def of_param(self, path: jax.tree_util.KeyPath) -> chex.Numeric:
        return self.own_rates(path) if self.own_rates else self.learning_rate


class KnownAdam(optax.GradientTransformationExtraArgs):
    """An optimiser that is declared to be Adam with `rates`, so that it need not be inspected."""

    rates: Rates

    @classmethod
    def of(cls, optimizer: optax.GradientTransformationExtraArgs, rates: Rates) -> "KnownAdam":
        known = cls(*optimizer)
        known.rates = rates
        return known


# `MultiSteps` has `init` and `update`, but is no transformation.
AnyOptimizer = optax.GradientTransformation | optax.MultiSteps


def as_transformation(optimizer: AnyOptimizer) -> optax.GradientTransformation:
    if isinstance(optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)  # pyright: ignore[reportArgumentType]
    return optimizer


def has_part(opt_state: optax.OptState, kind: type) -> bool:
    """Tells whether a state of this class lies anywhere in an optimiser's state."""
    parts = jax.tree.leaves(opt_state, is_leaf=lambda part: isinstance(part, kind))
    return any(isinstance(part, kind) for part in parts)


def extra_arguments(
    opt_state: optax.OptState, loss: jax.Array, grads: Params, loss_of: Callable[[Params], Any]
) -> dict[str, Any]:
    """Returns what an optimiser's update may ask for, under Optax's names."""
    extra = {"value": loss, "grad": grads, "value_fn": loss_of}
    if has_part(opt_state, optax.contrib.SophiaState):
        extra["obj_fn"] = loss_of
    return extra


def descend(rate_of: RateOfParam) -> optax.GradientTransformation:
    """Scales each update by minus its param's rate."""

    def scale(path: jax.tree_util.KeyPath, update: jax.Array) -> jax.Array:
        return -jnp.asarray(rate_of(path)) * update

    return optax.stateless(lambda updates, _: jax.tree.map_with_path(scale, updates))


def reset_where(
    optimizer: optax.GradientTransformation,
    opt_state: optax.OptState,
    params: Params,
    chosen: Params,
) -> optax.OptState:
    """Gives the `chosen` weights a fresh optimiser state. Step counts are left as they are.

    An array of the state belongs to the param whose path its own path ends with.
    """
    weights, fresh = by_path(params), by_path(optimizer.init(params))
    masks = by_path(jax.tree.map(lambda mask, _: mask, chosen, params))
    changed = {}
    for path, old in by_path(opt_state).items():
        owners = [own for own in weights if not own or f"/{path}".endswith(f"/{own}")]
        owner = max(owners, key=len, default=None)
        if owner is not None and jnp.shape(old) == jnp.shape(weights[owner]):
            changed[path] = jnp.where(masks[owner], fresh[path], old)
        elif owner is not None and jnp.size(old) > 1:
            raise InputError(
                f"the optimiser's {path} does not have one entry for each weight, so "
                "reset_optimizer cannot reset single weights; use another optimiser, such as Adam"
            )
    return with_arrays(opt_state, changed)


def adam_state(opt_state: optax.OptState) -> Any:
    return optax.tree.get(opt_state, "ScaleByAdamState")


def with_adam_state(opt_state: optax.OptState, adam: optax.ScaleByAdamState) -> optax.OptState:
    return optax.tree.set(opt_state, ScaleByAdamState=adam)


def adam_rates(optimizer: optax.GradientTransformation) -> Rates | None:
    """Returns an optimiser's rates if it is an Adam that a fast engine can replace, or None."""
    return optimizer.rates if isinstance(optimizer, KnownAdam) else _optax_rates(optimizer)


def _links(update: Callable[..., Any]) -> list[tuple[str, dict[str, Any]]]:
    """Lists the Optax transformations that `update` chains, each with its settings."""
    if not inspect.isfunction(update) or not update.__module__.startswith("optax."):
        return [("unknown", {})]
    maker = update.__qualname__.partition(".")[0]
    settings = dict(inspect.getclosurevars(update).nonlocals)
    if maker == "chain" and "update_fns" in settings:
        return [link for inner in settings["update_fns"] for link in _links(inner)]
    if maker == "with_extra_args_support" and "tx" in settings:
        return _links(settings["tx"].update)
    return [(maker, settings)]


def _optax_rates(optimizer: optax.GradientTransformation) -> Rates | None:
    """Reads Adam's settings from Optax's closures, or returns None for anything unfamiliar."""
    links, clip_norm, is_coupled = _links(optimizer.update), None, False
    match links:
        case [("clip_by_global_norm", {"max_norm": norm}), *rest]:
            links, clip_norm = rest, norm
    match links:
        case [("scale_by_adam", adam), ("scale", {"step_size": step})]:
            decay = 0.0
        case [
            ("scale_by_adam", adam),
            ("add_decayed_weights", {"weight_decay": decay}),
            ("scale", {"step_size": step}),
        ]:
            pass
        case [
            ("add_decayed_weights", {"weight_decay": decay}),
            ("scale_by_adam", adam),
            ("scale", {"step_size": step}),
        ]:
            is_coupled = True
        case _:
            return None
    if callable(decay) or any(isinstance(value, jax.Array) for value in adam.values()):
        return None
    b1, b2 = adam.pop("b1", None), adam.pop("b2", None)
    plain = {"eps": EPSILON, "eps_root": 0.0, "mu_dtype": None, "nesterov": False}
    if b1 is None or b2 is None or adam != plain:
        return None
    return Rates(-step, decay, b1, b2, clip_norm, is_coupled)


def _cosine(progress: jax.Array) -> jax.Array:
    return (1 + jnp.cos(jnp.pi * progress)) / 2


def _warmup_cosine(progress: jax.Array) -> jax.Array:
    after = (progress - WARM_UP) / (1 - WARM_UP)
    return jnp.where(progress < WARM_UP, progress / WARM_UP, _cosine(after))


SCHEDULES: dict[str, Schedule | None] = {
    "constant": None,
    "linear": lambda progress: 1 - progress,
    "cosine": _cosine,
    "warmup_cosine": _warmup_cosine,
}
