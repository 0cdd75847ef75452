"""One pass through a model as a flat graph, and where a layer's units go in it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from adn_jax.layers.watching import EXPOSED, Mark, Request
from adn_jax.models.interface import Model, Variables, by_path, requesting

# These primitives only call another jaxpr, whose steps then take their place.
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_SAME_VALUES = {"convert_element_type", "reshape", "broadcast_in_dim", "squeeze", "copy"}
# fmt: off
# These act on each unit by itself, and give zero where all their operands are zero.
_KEEPING_ZERO = {
    "add", "sub", "max", "min", "select_n", "neg", "abs", "sign", "square", "sqrt", "tanh", "sin",
    "erf", "expm1", "log1p", "convert_element_type", "copy", "stop_gradient", "name",
}
# These act on each unit by itself too, but may turn zero into something else.
_CHANGING_ZERO = {
    "exp", "log", "logistic", "rsqrt", "pow", "cos", "erfc", "clamp", "floor", "ceil", "round",
    "eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not",
}
# fmt: on


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """An array of the pass.

    Attributes:
        variable: its path with its collection, if it is one of the model's variables.
        from_rows: whether it depends on the rows `x`.
        is_zero: whether it is a constant zero.
    """

    shape: tuple[int, ...]
    dtype: Any
    variable: str | None = None
    from_rows: bool = False
    is_zero: bool = False
    maker: "Step | None" = None
    users: list["Step"] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False, repr=False)
class Step:
    """A JAX primitive, or a whole call that one of our layers has marked.

    Attributes:
        kind: the name of the primitive, or the kind of the marked call.
        module: the module that it ran in, for messages.
    """

    kind: str
    inputs: list[Value]
    outputs: list[Value]
    settings: dict[str, Any]
    module: str
    mark: Mark | None


class Dataflow(NamedTuple):
    """The steps that lead to a model's logits or to an exposed layer, in order.

    Attributes:
        marks: all the marked calls, also those inside loops, which are not among the steps.
    """

    steps: list[Step]
    x: Value
    context: Value | None
    logits: Value
    marks: list[Mark]


def dataflow(
    model: Model, variables: Variables, x: Any, context: Any, training: bool = False
) -> Dataflow:
    """Traces a pass through the model. Only the shapes of the arguments matter."""
    marks: dict[str, Mark] = {}

    def logits(variables: Variables, x: jax.Array, context: jax.Array | None) -> jax.Array:
        key = jax.random.key(0) if training else None
        return model.apply(requesting(variables, Request(marks=marks)), x, context, key).logits

    with jax.disable_jit(False):
        jaxpr = jax.make_jaxpr(logits)(variables, x, context).jaxpr
    inputs = [_value(variable) for variable in jaxpr.invars]
    paths = list(by_path(variables))
    for value, path in zip(inputs, paths, strict=False):
        value.variable = path
    rows, *cue = inputs[len(paths) :]
    rows.from_rows = True
    steps: list[Step] = []
    result, *_ = _add_steps(steps, jaxpr, inputs, marks, module="")
    steps = _needed(steps, result)
    for step in steps:
        for value in step.inputs:
            value.users.append(step)
    return Dataflow(steps, rows, cue[0] if cue else None, result, list(marks.values()))


def _value(variable: Any) -> Value:
    shape, dtype = getattr(variable.aval, "shape", ()), getattr(variable.aval, "dtype", None)
    is_zero = isinstance(variable, core.Literal) and not np.any(variable.val)
    return Value(shape, dtype, is_zero=is_zero)


def _add_steps(
    steps: list[Step], jaxpr: Any, inputs: Sequence[Value], marks: dict[str, Mark], module: str
) -> list[Value]:
    """Appends a jaxpr's steps, with those of the jaxprs that it calls, and returns its outputs."""
    values = dict(zip(jaxpr.invars, inputs, strict=True))

    def value_of(variable: Any) -> Value:
        is_known = not isinstance(variable, core.Literal) and variable in values
        return values[variable] if is_known else _value(variable)

    for equation in jaxpr.eqns:
        kind, settings = equation.primitive.name, equation.params
        operands = [value_of(variable) for variable in equation.invars]
        inner_module = f"{module}/{equation.source_info.name_stack}".strip("/")
        mark = marks.get(settings["name"]) if kind == "jit" else None
        if mark is None and kind in _CALLS:
            called = settings.get("jaxpr") or settings["call_jaxpr"]
            called = called.jaxpr if isinstance(called, core.ClosedJaxpr) else called
            outputs = _add_steps(steps, called, operands, marks, inner_module)
        else:
            if mark is not None:
                kind, settings = mark.call[0], mark.settings
            outputs = [_value(variable) for variable in equation.outvars]
            steps.append(Step(kind, operands, outputs, settings, inner_module, mark))
            for output in outputs:
                output.maker = steps[-1]
                output.from_rows = any(operand.from_rows for operand in operands)
                output.is_zero = kind in _SAME_VALUES and operands[0].is_zero
        values.update(zip(equation.outvars, outputs, strict=True))
    return [value_of(variable) for variable in jaxpr.outvars]


def _needed(steps: list[Step], logits: Value) -> list[Step]:
    """Leaves out the steps that only update state, or whose results are not used."""
    wanted, needed = {logits}, []
    for step in reversed(steps):
        if step.kind == EXPOSED or not wanted.isdisjoint(step.outputs):
            wanted.update(step.inputs)
            needed.append(step)
    return needed[::-1]


def origin(value: Value) -> Value:
    """Follows a value back through casts and changes of shape."""
    while value.maker is not None and value.maker.kind in _SAME_VALUES:
        value = value.maker.inputs[0]
    return value


class Weight(NamedTuple):
    """An array of the model's `params` or `frozen` weights, as one step uses it.

    Attributes:
        path: its path within its collection.
        trains: whether it lies in `params`.
        is_used_once: whether no other step uses it.
    """

    path: str
    shape: tuple[int, ...]
    trains: bool
    is_used_once: bool


def weight_behind(value: Value) -> Weight | None:
    """Returns the weight that a value is, perhaps under its own mask, or else None."""
    is_used_once, mask = len(value.users) == 1, None
    while (step := value.maker) is not None:
        if step.kind == "select_n" and step.inputs[1].is_zero and mask is None:
            mask, value = origin(step.inputs[0]), step.inputs[2]
        elif step.kind in _SAME_VALUES:
            value = step.inputs[0]
        else:
            return None
        is_used_once &= len(value.users) == 1
    collection, _, path = (value.variable or "").partition("/")
    if collection not in ("params", "frozen") or (mask and mask.variable != f"masks/{path}"):
        return None
    return Weight(path, value.shape, collection == "params", is_used_once)


def kernel_of(step: Step) -> Weight | None:
    """Returns the kernel `[..., input, unit]` if the step is a dense layer or a convolution."""
    if step.kind not in ("dot_general", "conv_general_dilated"):
        return None
    x, kernel = step.inputs
    last, axes = len(x.shape) - 1, step.settings["dimension_numbers"]
    if step.kind == "dot_general":
        contracted, batched = (tuple(map(tuple, pair)) for pair in axes)
        is_layer = contracted == ((last,), (0,)) and not batched[0] and len(kernel.shape) == 2
    else:
        has_units_last = axes.lhs_spec[1] == axes.out_spec[1] == axes.rhs_spec[0] == last
        is_whole = step.settings["feature_group_count"] == 1
        is_layer = has_units_last and is_whole and axes.rhs_spec[1] == last - 1
    weight = weight_behind(kernel) if is_layer else None
    return weight if weight and weight.shape == kernel.shape else None


def carriers(flow: Dataflow, start: Value, until: Sequence[str] = ()) -> dict[Value, bool]:
    """Finds the values that hold the units of `start` on their last axis, one by one.

    Each maps to whether a unit is zero there whenever it is zero at the start. After a reshape
    the units may repeat along the axis. Steps of the kinds in `until` are not passed.
    """
    found = {start: True}
    for step in flow.steps:
        if step.kind in until or not any(value in found for value in step.inputs):
            continue
        keeps_zero = _carries(step, found, units=start.shape[-1])
        if keeps_zero is not None:
            found[step.outputs[0]] = keeps_zero
    return found


def _carries(step: Step, found: dict[Value, bool], units: int) -> bool | None:
    """Returns None if a step mixes the units up, and otherwise whether it keeps their zeros."""
    first = step.inputs[0]
    if step.mark is not None or _keeps_last_axis(step, units):
        return found.get(first)
    is_zero = [found.get(value, value.is_zero) for value in step.inputs]
    if step.kind == "mul":
        return any(is_zero)
    if step.kind == "div":
        return is_zero[0]
    if step.kind == "integer_pow":
        return is_zero[0] and step.settings["y"] > 0
    # Adding another layer's units, as a residual connection does, makes new units.
    others = [value for value in step.inputs if value not in found and value.dtype != bool]
    if any(value.from_rows and value.shape[-1:] > (1,) for value in others):
        return None
    if step.kind in _KEEPING_ZERO:
        return all(is_zero[1:] if step.kind == "select_n" else is_zero)
    return False if step.kind in _CHANGING_ZERO else None


def _keeps_last_axis(step: Step, units: int) -> bool:
    """Tells whether a step only rearranges, picks or pools rows."""
    before, after = step.inputs[0].shape, step.outputs[0].shape
    if not before or not after:
        return False
    last, settings = len(before) - 1, step.settings
    match step.kind:
        case "reshape":
            return after[-1] % units == 0 and settings["dimensions"] is None
        case "slice" | "dynamic_slice" | "squeeze":
            return after[-1] == before[-1]
        case "transpose":
            return settings["permutation"][-1] == last
        case "broadcast_in_dim":
            return settings["broadcast_dimensions"][-1] == len(after) - 1
        case "reduce_sum" | "reduce_max" | "reduce_min":
            return last not in settings["axes"]
        case "reduce_window_sum" | "reduce_window_max" | "reduce_window_min":
            return settings["window_dimensions"][-1] == 1 and after[-1] == before[-1]
    return False


def jumps_at_zero(step: Step, found: dict[Value, bool]) -> bool:
    """Tells whether a step turns the sign of a unit into a number, however small the unit is."""
    if step.inputs[0] not in found or step.outputs[0].dtype == bool:
        return False
    if step.inputs[0].dtype == bool:
        return not any(value in found for value in step.inputs[1:])
    return step.kind in ("sign", "floor", "ceil")
