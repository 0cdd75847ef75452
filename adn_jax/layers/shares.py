"""Turns a share of a layer into a count, which decides the shapes of arrays."""

import jax

from adn_jax.errors import InputError


def count_of(share: float, total: int, setting: str) -> int:
    """Returns `round(share * total)`. `setting` names the share's source, for the error."""
    if isinstance(share, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        raise InputError(
            f"{setting} decides the shapes of arrays, so vmap, jit and grad cannot trace it; "
            "give a plain number, and loop over its values"
        )
    return round(share * total)
