"""How a model's layers show their activations, and say what they are while they are traced."""

import collections
import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

# Linen modules sow into a collection, since that passes through transforms such as `nn.remat`.
EXPOSED = "exposed"
# A call is named by its kind, and by how many of that kind came before it in the same pass.
Call = tuple[str, int]


class Mark(NamedTuple):
    """What a layer says about one of its calls.

    Attributes:
        call: the kind of call and its number.
        path: the path of the Linen module that made it.
        can_expose: whether its result can be handed out of the model.
        settings: the layer's settings, such as its number of winners.
    """

    call: Call
    path: tuple[str, ...]
    can_expose: bool
    settings: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Request:
    """What a caller wants of one pass through a model.

    Attributes:
        keep: a mask for some exposed layers, by their number. The other units are zeroed.
        expose: calls whose results are exposed, although the model does not do so itself.
        marks: if given, each call becomes one named step of the jaxpr, and is listed here.
    """

    keep: Mapping[int, jax.Array] = dataclasses.field(default_factory=dict)
    expose: frozenset[Call] = frozenset()
    marks: dict[str, Mark] | None = None


def kept_by_all(masks: Iterable[Mapping[int, jax.Array]]) -> dict[int, jax.Array]:
    """Joins several values of `Request.keep`, so that a unit stays only if each lets it."""
    joined: dict[int, jax.Array] = {}
    for by_layer in masks:
        for layer, mask in by_layer.items():
            joined[layer] = joined[layer] * mask if layer in joined else mask
    return joined


@dataclasses.dataclass
class _Watch:
    request: Request
    is_linen: bool
    hidden: list[jax.Array] = dataclasses.field(default_factory=list)
    calls: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def can_expose(self, module: object) -> bool:
        if isinstance(module, nn.Module):
            return module.is_mutable_collection(EXPOSED)
        return not self.is_linen


_WATCH: contextvars.ContextVar[_Watch | None] = contextvars.ContextVar("watch", default=None)
_MARK_NUMBERS = itertools.count()


@contextlib.contextmanager
def watching(request: Request, is_linen: bool = False) -> Iterator[list[jax.Array]]:
    """Serves `request` during one pass, and collects what is exposed outside Linen modules."""
    watch = _Watch(request, is_linen)
    token = _WATCH.set(watch)
    try:
        yield watch.hidden
    finally:
        _WATCH.reset(token)


def marked(
    module: object, kind: str, function: Callable[..., jax.Array], *inputs: Any, **settings: Any
) -> jax.Array:
    """Returns `function(*inputs)`, and lets a watching caller see it as one call of this `kind`."""
    watch = _WATCH.get()
    if watch is None:
        return function(*inputs)
    call = kind, watch.calls[kind]
    watch.calls[kind] += 1
    if watch.request.marks is None:
        result = function(*inputs)
        return expose(module, result) if call in watch.request.expose else result

    def step(*inputs: Any) -> jax.Array:
        # Without the copy, jit would drop a result that is just its input.
        return jnp.copy(function(*inputs))

    step.__name__ = f"mark_{next(_MARK_NUMBERS)}"
    is_linen = isinstance(module, nn.Module)
    path = module.path if is_linen else ()
    watch.request.marks[step.__name__] = Mark(
        call, path, is_linen and watch.can_expose(module), settings
    )
    return jax.jit(step)(*inputs)


def expose(module: object, activations: jax.Array) -> jax.Array:
    """Shows a hidden layer to probes and strategies, and returns it.

    Go on with the result, since a probe may zero neurons. The last axis counts as the units, and
    all others as rows. In a Linen model, dendrite layers are exposed without this call.

    Args:
        module: `self` in a Linen or NNX module at any depth, and None in a plain function.
        activations: the layer's values.

    >>> from adn_jax.models import forward
    >>> model = (lambda key: 2.0, lambda weight, x: 10 * expose(None, weight * x))
    >>> forward(model, {"params": 2.0}, 3.0)
    (60.0, [6.0])
    """
    watch = _WATCH.get()
    if watch is None:
        _sow_at_the_top(module, activations)
    if watch is None or not watch.can_expose(module):
        return activations
    number = watch.calls[EXPOSED]
    if number in watch.request.keep:
        activations = _kept(activations, watch.request.keep[number])
    activations = marked(module, EXPOSED, lambda same: same, activations)
    if isinstance(module, nn.Module):
        module.sow(EXPOSED, f"exposed_{number}", activations)
    else:
        watch.hidden.append(activations)
    return activations


def _sow_at_the_top(module: object, activations: jax.Array) -> None:
    """Lists the activations in `intermediates`, for callers of Flax's own `apply`."""
    if isinstance(module, nn.Module):
        while isinstance(module.parent, nn.Module):
            module = module.parent
        module.sow("intermediates", "hidden", activations)


def _kept(activations: jax.Array, mask: jax.Array) -> jax.Array:
    """Applies a mask with one entry for each unit, or for each of an example's values."""
    is_flat = activations.ndim > 2 and mask.size == activations[0].size
    return activations * (mask.reshape(activations.shape[1:]) if is_flat else mask)
