"""Tells whether a model's logits hardly change when some of its values hardly change.

A shut gate makes its unit tiny, not zero, and later training changes that tiny value.
"""

import jax.numpy as jnp

from adn_jax.models.dataflow import Dataflow, Step, Value, carriers, leading_to
from adn_jax.models.operations import COMPARISONS, JUMPING, KNOWN, SAME_VALUES

# The smallest ε that norms use in practice. A shut gate is a million times smaller.
_LEAST_EPSILON = 1e-12


def first_jump(flow: Dataflow, start: Value) -> Step | None:
    """Finds the first step between `start` and the logits that is not known to be continuous."""
    moved, needed = {start}, leading_to(flow.steps, flow.logits)
    for step in flow.steps:
        results = needed.intersection(step.outputs)
        if not results or moved.isdisjoint(step.inputs) or _is_harmless_test(flow, step):
            continue
        are_floats = all(jnp.issubdtype(value.dtype, jnp.floating) for value in results)
        if step.kind not in KNOWN - JUMPING or not are_floats:
            return step
        if (divisor := _divisor(step)) in moved and not _avoids_zero(divisor):
            return step
        moved.update(results)
    return None


def _is_harmless_test(flow: Dataflow, step: Step) -> bool:
    """Tells whether a step's Booleans cannot flip, or only choose between cases that meet at zero.

    The second is how a leaky ReLU or an ELU is written.
    """
    if step.kind not in COMPARISONS:
        return step.kind == "is_finite"
    tested, threshold = sorted(step.inputs, key=lambda value: value.is_zero)
    if not (threshold.is_zero and tested.shape):
        return False
    zeros = carriers(flow, tested)

    def only_switches(flags: Value) -> bool:
        return flags is not flow.logits and all(
            only_switches(user.outputs[0])
            if user.kind in SAME_VALUES
            else user.kind in ("select_n", "mul") and zeros.get(user.outputs[0])
            for user in flags.users
        )

    return only_switches(step.outputs[0])


def _divisor(step: Step) -> Value | None:
    """Returns the operand, if any, at whose zero a step's result grows without bound."""
    match step.kind:
        case "div":
            return step.inputs[1]
        case "log" | "rsqrt":
            return step.inputs[0]
        case "integer_pow" if step.settings["y"] < 0:
            return step.inputs[0]
        case "pow" if (step.inputs[1].constant or 0) < 0.5:
            return step.inputs[0]
    return None


def _avoids_zero(value: Value) -> bool:
    """Tells whether a value has an ε, as in a norm, or sums exponentials, as in a softmax."""
    step = value.maker
    if step is None:
        return False
    if step.kind in ("add", "max"):
        return any((own.constant or 0) >= _LEAST_EPSILON for own in step.inputs)
    if step.kind in SAME_VALUES | {"abs", "sqrt", "reduce_sum", "stop_gradient"}:
        return _avoids_zero(step.inputs[0])
    return step.kind in ("exp", "logistic")
