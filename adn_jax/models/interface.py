"""The one way in which the package calls a model, whatever it is written in."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import chex
import jax

from adn_jax.layers.watching import Request, kept_by_all

# These are nested dicts of arrays. Their depth varies, so the values cannot be typed.
Params = dict[str, Any]
Variables = dict[str, Any]
Tree = TypeVar("Tree")
# A `Request` travels to the model under this key of its variables.
_REQUEST = "request"

# A parameter with one of these names gets this value in training, and the opposite in testing.
TRAINING_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


class Output(NamedTuple):
    """A model's logits, its exposed activations, and the collections that the call changed."""

    logits: jax.Array
    hidden: list[jax.Array]
    changed: Variables


class Model(NamedTuple):
    """Any kind of model, as two pure functions and the user's object that they were made from.

    They are called as `init(key, x, context)` and `apply(variables, x, context, key)`. The key of
    `apply` is None in testing.
    """

    init: Callable[[chex.PRNGKey, jax.Array, jax.Array | None], Variables]
    apply: Callable[[Variables, jax.Array, jax.Array | None, chex.PRNGKey | None], Output]
    source: object


def _joined(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def by_path(tree: object) -> dict[str, Any]:
    """Returns a pytree's arrays by their paths, which are joined with slashes."""
    return {_joined(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def with_arrays(tree: Tree, arrays: Mapping[str, Any]) -> Tree:
    """Returns the pytree with its arrays replaced wherever `arrays` has their path."""
    return jax.tree.map_with_path(lambda path, leaf: arrays.get(_joined(path), leaf), tree)


def nested_tuples(value: Any) -> Any:
    """Turns lists at any depth into tuples, which a model's fields need in order to be hashed."""
    return tuple(map(nested_tuples, value)) if isinstance(value, list) else value


def request_in(variables: Variables) -> Request:
    return variables.get(_REQUEST, Request())


def own_collections(variables: Variables) -> Variables:
    """Returns the variables without any request that travels with them."""
    return {name: tree for name, tree in variables.items() if name != _REQUEST}


def requesting(variables: Variables, request: Request) -> Variables:
    """Returns variables under which a model serves `request`, and any earlier one too."""
    earlier = request_in(variables)
    keep = kept_by_all([earlier.keep, request.keep])
    return {**variables, _REQUEST: Request(keep, earlier.expose | request.expose, request.marks)}


def flags(training: bool) -> dict[str, bool]:
    return {name: training == in_training for name, in_training in TRAINING_FLAGS.items()}


def call(
    function: Callable[..., Any],
    leading: Sequence[object],
    context: jax.Array | None,
    offered: Mapping[str, object],
) -> Any:
    """Calls `function(*leading)` with the context, and those of `offered` that it names.

    The context goes to the next parameter. If that one is offered, it goes to a later one that is
    named `context` or has no default.
    """
    parameters = list(inspect.signature(function).parameters.values())
    if any(p.kind is p.VAR_POSITIONAL for p in parameters[: len(leading) + 1]):
        return function(*leading, context)
    rest = [p for p in parameters[len(leading) :] if p.kind is not p.VAR_KEYWORD]
    arguments = {p.name: offered[p.name] for p in rest if p.name in offered}
    for position, parameter in enumerate(rest):
        if parameter.name in offered:
            continue
        if position == 0 and parameter.kind is not parameter.KEYWORD_ONLY:
            return function(*leading, context, **arguments)
        if parameter.name == "context" or parameter.default is parameter.empty:
            return function(*leading, **{parameter.name: context}, **arguments)
    return function(*leading, **arguments)
