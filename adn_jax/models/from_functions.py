"""Adapts a pair of functions, `(init, apply)`, to a `Model`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax

from adn_jax.layers.watching import watching
from adn_jax.models.interface import (
    TRAINING_FLAGS,
    Model,
    Output,
    Variables,
    call,
    flags,
    own_collections,
    request_in,
)

_KEY_NAMES = ("key", "rng")


def from_functions(user_init: Callable[..., Any], user_apply: Callable[..., Any]) -> Model:
    """Wraps two functions. `init` returns params, or a dict of `params` and other collections."""
    takes_inputs = len(inspect.signature(user_init).parameters) > 1
    takes_flag = not TRAINING_FLAGS.keys().isdisjoint(inspect.signature(user_apply).parameters)

    def drawn(key: chex.PRNGKey, x: jax.Array, context: jax.Array | None) -> Any:
        return call(user_init, [key, x], context, flags(False)) if takes_inputs else user_init(key)

    def init(key: chex.PRNGKey, x: jax.Array, context: jax.Array | None) -> Variables:
        tree = drawn(key, x, context)
        return dict(tree) if _has_collections(tree) else {"params": tree}

    def apply(
        variables: Variables, x: jax.Array, context: jax.Array | None, key: chex.PRNGKey | None
    ) -> Output:
        training = key is not None
        if takes_flag and not training:  # Without a flag, a key of None means testing.
            key = jax.random.key(0)
        offered = flags(training) | dict.fromkeys(_KEY_NAMES, key)
        whole = _has_collections(jax.eval_shape(drawn, jax.random.key(0), x, context))
        weights = own_collections(variables) if whole else variables["params"]
        with watching(request_in(variables)) as hidden:
            result = call(user_apply, [weights, x], context, offered)
        if not (whole and isinstance(result, tuple)):
            return Output(result, hidden, {})
        logits, after = result
        return Output(logits, hidden, {name: after[name] for name in after if name != "params"})

    return Model(init, apply, (user_init, user_apply))


def _has_collections(tree: object) -> bool:
    return isinstance(tree, Mapping) and "params" in tree
