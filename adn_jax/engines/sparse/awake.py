"""Narrows the layers to the units that are awake, which under `protect` are a few dozen.

A unit sleeps if its gate is shut and its dendrites cannot open it. It then gives zero and gets no
gradient, so the other units can train as a small net of their own.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.engines.sparse.adam import Skipped, Weights, caught_up
from adn_jax.engines.sparse.network import Plan
from adn_jax.engines.sparse.portable import largest_in_wave

# A gradient that passes such a gate is lost beside Adam's ε.
SHUT = 1e-15
_LANES = 16


def rooms(plans: list[Plan], most_awake: int | None) -> list[int | None]:
    """Returns the width of each layer once it is narrowed, or None for one that stays whole."""

    def room(plan: Plan) -> int | None:
        if most_awake is None or not plan.dendrites or plan.plain.boost:
            return None
        # Sleeping units win where the others are negative, so there must be enough of them too.
        width = _LANES * divide_up(most_awake + (plan.plain.layer.winners or 0), _LANES)
        return width if 2 * width <= plan.plain.layer.units else None

    return list(map(room, plans))


class Narrowing(NamedTuple):
    """The units that each layer keeps, or None for all, and whether those awake are among them."""

    plans: list[Plan]
    units: list[jax.Array | None]
    fits: jax.Array

    @classmethod
    def of(cls, plans: list[Plan], widths: list[int | None], awake: list[jax.Array]) -> "Narrowing":
        units, excess = [], []
        for plan, width, is_awake in zip(plans, widths, awake, strict=True):
            units.append(width and jnp.argsort(~is_awake)[:width])
            if width:
                excess.append(is_awake.sum() + (plan.plain.layer.winners or 0) - width)
        # Under vmap, a condition that differed by run would compute both widths.
        return cls(plans, units, largest_in_wave(jnp.stack(excess)) <= 0)

    def _places(self) -> dict[str, tuple[object, ...]]:
        """Returns the index of the part that is kept, for each array of the layers."""
        places: dict[str, tuple[object, ...]] = {}
        for plan, inputs, units in zip(self.plans, [None, *self.units], self.units, strict=False):
            if units is not None:
                places |= dict.fromkeys([plan.kernel, *plan.cues], (..., units))
            if inputs is not None:
                places[plan.kernel] = (inputs,) if units is None else jnp.ix_(inputs, units)
        return places

    def arrays(self, whole: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        return {**whole, **{path: whole[path][place] for path, place in self._places().items()}}

    def weights(self, whole: Mapping[str, Weights]) -> dict[str, Weights]:
        narrow = {
            path: Weights(*(array[place] for array in whole[path]))
            for path, place in self._places().items()
        }
        return {**whole, **narrow}

    def widened(
        self, whole: Mapping[str, Weights], narrow: Mapping[str, Weights], idle: Skipped
    ) -> dict[str, Weights]:
        """Puts trained weights back. All others get the `idle` updates, of momentum and decay."""
        weights = dict(narrow)
        for path, place in self._places().items():
            weights[path] = caught_up(whole[path], idle.factors()).with_part(place, narrow[path])
        return weights
