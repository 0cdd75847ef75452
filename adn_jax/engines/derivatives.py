"""The fast engines cannot be differentiated. They say so, or let the dense engine stand in."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import jax
import jax.extend.core

from adn_jax.errors import InputError

Tree = TypeVar("Tree")


def without_derivative(engine: str, tree: Tree) -> Tree:
    """Returns the same arrays, but raises a clear error if they are differentiated."""

    def refuse(primals: object, tangents: object) -> NoReturn:
        raise InputError(f'the {engine} engine has no derivative; give the learner engine="dense"')

    same = jax.custom_jvp(lambda tree: tree)
    same.defjvp(refuse)
    return cast(Tree, same(tree))


def is_traced() -> bool:
    """Tells whether the caller runs under any transform, such as `jit` or `grad`."""
    now = jax.extend.core.get_opaque_trace_state()
    # This leaves all transforms.
    with jax.core.eval_context():  # pyright: ignore[reportAttributeAccessIssue]
        return now != jax.extend.core.get_opaque_trace_state()


def with_stand_in(fast: Callable[[], Tree], dense: Callable[[], Tree]) -> Tree:
    """Returns `fast()`, but `dense()` and its derivative wherever it is differentiated.

    A `jit` may be differentiated long after it was traced, so both are always traced.
    """
    plain = jax.make_jaxpr(dense)()  # This comes first, since kernels may be building meanwhile.
    quick, shapes = jax.make_jaxpr(fast, return_shape=True)()

    @jax.custom_jvp
    def run(of_quick: list[Any], of_plain: list[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(quick.jaxpr, of_quick)  # pyright: ignore[reportAttributeAccessIssue]

    def derivative(primals: Any, tangents: Any) -> Any:
        (_, inputs), (_, changes) = primals, tangents
        zero = jax.custom_derivatives.SymbolicZero
        moving = {place: own for place, own in enumerate(changes) if not isinstance(own, zero)}

        def of_moving(values: dict[int, Any]) -> list[Any]:
            merged = [values.get(place, own) for place, own in enumerate(inputs)]
            return jax.core.eval_jaxpr(plain.jaxpr, merged)  # pyright: ignore[reportAttributeAccessIssue]

        return jax.jvp(of_moving, ({place: inputs[place] for place in moving},), (moving,))

    run.defjvp(derivative, symbolic_zeros=True)
    results = run(list(quick.consts), list(plain.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
