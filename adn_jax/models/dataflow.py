"""One pass through a model as a flat graph, and where a layer's units go in it."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from adn_jax.layers.watching import EXPOSED, Mark, Request
from adn_jax.models.interface import Model, Variables, by_path, requesting
from adn_jax.models.operations import (
    ACTIVATIONS,
    CALLS,
    CHANGING_ZERO,
    COMPARISONS,
    KEEPING_ZERO,
    PLAIN_FUNCTIONS,
    PRODUCTS,
    SAME_VALUES,
)

# These stand for the model's two inputs among a value's sources.
ROWS, CONTEXT = "x", "context"


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """An array of the pass.

    Attributes:
        variable: its path with its collection, if it is one of the model's variables.
        sources: the variables that it depends on, and `ROWS` and `CONTEXT` if it does on those.
        constant: its value, if that is one fixed number throughout.
    """

    shape: tuple[int, ...]
    dtype: Any
    variable: str | None = None
    sources: frozenset[str] = frozenset()
    constant: float | None = None
    maker: "Step | None" = None
    users: list["Step"] = dataclasses.field(default_factory=list)

    @property
    def is_zero(self) -> bool:
        return self.constant == 0


@dataclasses.dataclass(eq=False, repr=False)
class Step:
    """A JAX primitive, one of JAX's activations, or a call that one of our layers has marked.

    Attributes:
        kind: the name of the primitive or the activation, or the kind of the marked call.
        name: the operation as the user wrote it, with the module that it ran in, for messages.
    """

    kind: str
    inputs: list[Value]
    outputs: list[Value]
    settings: dict[str, Any]
    name: str
    mark: Mark | None


class Dataflow(NamedTuple):
    """The steps that lead to a model's logits or to an exposed layer, in order.

    Attributes:
        marks: all the marked calls, also those inside loops, which are not among the steps.
        state_sources: the sources of each array of state that the pass changes, but for boosting.
    """

    steps: list[Step]
    x: Value
    context: Value | None
    logits: Value
    marks: list[Mark]
    state_sources: list[frozenset[str]]


def dataflow(
    model: Model, variables: Variables, x: Any, context: Any, training: bool = False
) -> Dataflow:
    """Traces a pass through the model. Only the shapes of the arguments matter."""
    marks: dict[str, Mark] = {}

    def run(variables: Variables, x: jax.Array, context: jax.Array | None) -> tuple[Any, Any]:
        key = jax.random.key(0) if training else None
        output = model.apply(requesting(variables, Request(marks=marks)), x, context, key)
        return output.logits, output.changed

    with jax.disable_jit(False):
        program, (_, changed) = jax.make_jaxpr(run, return_shape=True)(variables, x, context)
    inputs = [_value(variable) for variable in program.jaxpr.invars]
    paths = list(by_path(variables))
    for value, path in zip(inputs, paths, strict=False):
        value.variable, value.sources = path, frozenset([path])
    rows, *cue = inputs[len(paths) :]
    for value, source in zip([rows, *cue], [ROWS, CONTEXT], strict=False):
        value.sources = frozenset([source])
    steps: list[Step] = []
    logits, *others = _add_steps(steps, program.jaxpr, inputs, marks)
    state_sources = [
        value.sources
        for path, value in zip(by_path(changed), others, strict=False)
        if value.variable != path and not path.startswith("boosting/")
    ]
    # Steps that only update state, or whose results are not used, are left out.
    shown = [step.outputs[0] for step in steps if step.kind == EXPOSED]
    needed = leading_to(steps, logits, *shown)
    steps = [step for step in steps if not needed.isdisjoint(step.outputs)]
    for step in steps:
        for value in step.inputs:
            value.users.append(step)
    context = cue[0] if cue else None
    return Dataflow(steps, rows, context, logits, list(marks.values()), state_sources)


def _value(variable: Any) -> Value:
    shape, dtype = getattr(variable.aval, "shape", ()), getattr(variable.aval, "dtype", None)
    numbers = np.unique(variable.val) if isinstance(variable, core.Literal) else ()
    is_constant = len(numbers) == 1 and np.isrealobj(numbers)
    return Value(shape, dtype, constant=float(*numbers) if is_constant else None)


def _called(equation: Any) -> Any:
    """Returns the jaxpr that an equation calls, or None."""
    called = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
    return called.jaxpr if isinstance(called, core.ClosedJaxpr) else called


def _jax_function(equation: Any) -> str | None:
    """Returns the name of the function that an equation calls, if that is one of JAX's own."""
    if equation.primitive.name not in ("jit", "custom_jvp_call"):
        return None
    called = _called(equation)
    name, _, place = called.debug_info.func_src_info.partition(" at ")
    if not Path(place).is_relative_to(Path(jax.__file__).parent):
        return None
    # A user's gradient around one of JAX's activations bears that activation's name.
    is_wrapped = any(_jax_function(inner) == name for inner in called.eqns if _is_custom(inner))
    return None if is_wrapped else name


def _is_custom(equation: Any) -> bool:
    return equation.primitive.name in ("custom_jvp_call", "custom_vjp_call")


def _add_steps(
    steps: list[Step],
    jaxpr: Any,
    inputs: Sequence[Value],
    marks: dict[str, Mark],
    module: str = "",
    function: str | None = None,
) -> list[Value]:
    """Appends a jaxpr's steps, with those of the jaxprs that it calls, and returns its outputs.

    The jaxpr runs in `module`, and perhaps inside a `function` of JAX's.
    """
    values = dict(zip(jaxpr.invars, inputs, strict=True))

    def value_of(variable: Any) -> Value:
        is_known = not isinstance(variable, core.Literal) and variable in values
        return values[variable] if is_known else _value(variable)

    for equation in jaxpr.eqns:
        kind, settings = equation.primitive.name, equation.params
        operands = [value_of(variable) for variable in equation.invars]
        place = f"{module}/{equation.source_info.name_stack}".strip("/")
        mark, own = marks.get(settings["name"]) if kind == "jit" else None, _jax_function(equation)
        if mark is not None:
            kind, settings = mark.call[0], mark.settings
        elif own in ACTIVATIONS:
            kind = own
        if kind in CALLS or own in PLAIN_FUNCTIONS:
            outputs = _add_steps(steps, _called(equation), operands, marks, place, function or own)
        else:
            outputs = [_value(variable) for variable in equation.outvars]
            name = _name(kind, function, place, mark)
            steps.append(Step(kind, operands, outputs, settings, name, mark))
            for output in outputs:
                output.maker = steps[-1]
                output.sources = frozenset().union(*(operand.sources for operand in operands))
                output.constant = operands[0].constant if kind in SAME_VALUES else None
        values.update(zip(equation.outvars, outputs, strict=True))
    return [value_of(variable) for variable in jaxpr.outvars]


def _name(kind: str, function: str | None, module: str, mark: Mark | None) -> str:
    if mark is not None:
        return "/".join(mark.path) or f"the model's {kind}"
    operation = (function or kind).lstrip("_").removesuffix("_call")
    if operation in COMPARISONS:
        operation = f"a comparison ({operation})"
    return f"{operation} in {module}" if module else operation


def leading_to(
    steps: list[Step], *ends: Value, until: Callable[[Step], bool] = lambda step: False
) -> set[Value]:
    """Finds the values that `ends` depend on, without passing the steps for which `until` holds."""
    found = set(ends)
    for step in reversed(steps):
        if not found.isdisjoint(step.outputs) and not until(step):
            found.update(step.inputs)
    return found


def origin(value: Value) -> Value:
    """Follows a value back through changes of shape, and casts that do not round it."""
    while value.maker is not None and value.maker.kind in SAME_VALUES:
        before = value.maker.inputs[0]
        if before.dtype != value.dtype and not np.can_cast(before.dtype, value.dtype):
            break
        value = before
    return value


class Weight(NamedTuple):
    """An array of the model's `params` or `frozen` weights, as one step uses it.

    Attributes:
        path: its path within its collection.
        trains: whether it lies in `params`.
        is_used_once: whether no other step uses it.
        is_float32: whether it is stored as float32, and never cast.
    """

    path: str
    shape: tuple[int, ...]
    trains: bool
    is_used_once: bool
    is_float32: bool


def weight_behind(value: Value) -> Weight | None:
    """Returns the weight that a value is, perhaps under its own mask, or else None."""
    forms, mask = [value], None
    while (step := value.maker) is not None:
        if step.kind == "select_n" and step.inputs[1].is_zero and mask is None:
            mask, value = origin(step.inputs[0]), step.inputs[2]
        elif step.kind in SAME_VALUES:
            value = step.inputs[0]
        else:
            return None
        forms.append(value)
    collection, _, path = (value.variable or "").partition("/")
    if collection not in ("params", "frozen") or (mask and mask.variable != f"masks/{path}"):
        return None
    is_used_once = all(len(form.users) == 1 for form in forms)
    is_float32 = all(form.dtype == jnp.float32 for form in forms)
    return Weight(path, value.shape, collection == "params", is_used_once, is_float32)


def kernel_of(step: Step) -> Weight | None:
    """Returns the kernel `[..., input, unit]` if the step is a dense layer or a convolution."""
    if step.kind not in PRODUCTS:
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
    if any(ROWS in value.sources and value.shape[-1:] > (1,) for value in others):
        return None
    if step.kind in KEEPING_ZERO:
        return all(is_zero[1:] if step.kind == "select_n" else is_zero)
    return False if step.kind in CHANGING_ZERO else None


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
