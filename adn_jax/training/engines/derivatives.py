"""The fast engines cannot be differentiated, and say so."""

from typing import NoReturn, TypeVar, cast

import jax

from adn_jax.errors import InputError

Tree = TypeVar("Tree")


class NoDerivative(InputError):
    """A fast engine was differentiated."""


def without_derivative(engine: str, tree: Tree) -> Tree:
    """Returns the same arrays, but raises a clear error if they are differentiated."""

    def refuse(primals: object, tangents: object) -> NoReturn:
        raise NoDerivative(
            f'the {engine} engine has no derivative; give the learner engine="dense"'
        )

    same = jax.custom_jvp(lambda tree: tree)
    same.defjvp(refuse)
    return cast(Tree, same(tree))
