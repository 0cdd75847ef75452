"""Sets dendrites' responses to one context, and leaves those to earlier contexts as they are.

`segments` and `live` are `[context, segment, unit]`; `contexts` is `[task, context]`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.layers import segment_responses, strongest_response

SILENT = 40.0  # A response this far below zero gives a gate of 4e-18.
SATURATED = 4.0
# A segment can be steered if its direction keeps this share of the context's squared length.
_LEAST_RESPONSE = 1e-3


def used_entries(contexts: jax.Array, task: jax.Array) -> jax.Array:
    """Marks the context entries that are non-zero in some task before `task`."""
    return ((contexts != 0) & (jnp.arange(len(contexts)) < task)[:, None]).any(axis=0)


def _residual(contexts: jax.Array, task: jax.Array, live: jax.Array) -> jax.Array:
    """Projects the earlier contexts out of this task's, on one segment's live weights."""
    earlier = jnp.where((jnp.arange(len(contexts)) < task)[:, None] & live, contexts, 0)
    gram = earlier @ earlier.T
    ridge = 1e-6 * jnp.diagonal(gram) + 1e-20
    factor = jax.scipy.linalg.cho_factor(gram + jnp.diag(ridge))
    residual = jnp.where(live, contexts[task], 0)
    for _ in range(2):  # The second pass removes what the ridge and rounding left.
        residual -= jax.scipy.linalg.cho_solve(factor, earlier @ residual) @ earlier
    return residual


class Steering(NamedTuple):
    """The changes of dendrite weights that move the response to one context and no earlier one."""

    context: jax.Array
    directions: jax.Array  # Adding a segment's direction raises its response by 1.
    steerable: jax.Array  # This is a mask `[segment, unit]`.

    @classmethod
    def of(
        cls, contexts: jax.Array, task: jax.Array, shape: tuple[int, ...], live: jax.Array | None
    ) -> "Steering":
        context = contexts[task]
        unused = jnp.where(used_entries(contexts, task), 0, context)

        def by_unused_entries() -> jax.Array:
            return jnp.broadcast_to(unused[:, None, None], shape) * (True if live is None else live)

        def by_projection() -> jax.Array:
            if live is None:
                residual = _residual(contexts, task, jnp.ones(len(context), bool))
                return jnp.broadcast_to(residual[:, None, None], shape)
            masks = live.reshape(len(context), -1).T
            found = jax.lax.map(lambda mask: _residual(contexts, task, mask), masks, batch_size=64)
            return found.T.reshape(shape)

        # Entries that no earlier context has leave the earlier responses exact.
        found = jax.lax.cond(unused.any(), by_unused_entries, by_projection)
        response = segment_responses(found, context)
        steerable = response > _LEAST_RESPONSE * jnp.sum(context**2)
        return cls(context, jnp.where(steerable, found / response, 0), steerable)

    def strongest(self, segments: jax.Array) -> jax.Array:
        return strongest_response(segment_responses(segments, self.context))

    def silent(self, segments: jax.Array) -> jax.Array:
        return self.strongest(segments) < -SILENT / 2

    def outvote(self, segments: jax.Array, units: jax.Array, margin: float) -> jax.Array:
        """Makes one segment of each of `units` the strongest, by `margin` and with its sign."""
        responses = segment_responses(segments, self.context)
        chosen = jnp.arange(len(responses))[:, None] == self.steerable.argmax(axis=0)
        rival = jnp.where(chosen, 0, jnp.abs(responses)).max(axis=0)
        change = jnp.sign(margin) * rival + margin - responses
        return segments + self.directions * jnp.where(chosen & units, change, 0)

    def silence(self, segments: jax.Array, units: jax.Array) -> jax.Array:
        return self.outvote(segments, units & ~self.silent(segments), -SILENT)

    def wake(self, segments: jax.Array, units: jax.Array) -> jax.Array:
        """Removes the saturation that `units` got from being silenced in an overlapping context."""
        responses = segment_responses(segments, self.context)
        inherited = units & (jnp.abs(responses) > SATURATED)
        segments = segments - self.directions * jnp.where(inherited, responses, 0)
        return self.outvote(segments, units & (self.strongest(segments) < -SATURATED), SATURATED)
