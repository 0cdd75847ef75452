"""Describes a model's layers by tracing it, whatever their names and however they are nested.

Probes, strategies and engines all learn from this description which arrays belong together.
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.layers.watching import EXPOSED, Call, Request
from adn_jax.models.continuity import first_jump
from adn_jax.models.dataflow import (
    CONTEXT,
    ROWS,
    Dataflow,
    Step,
    Value,
    Weight,
    carriers,
    dataflow,
    kernel_of,
    leading_to,
    origin,
    weight_behind,
)
from adn_jax.models.interface import Model, Variables, by_path, own_collections, requesting
from adn_jax.models.operations import KNOWN, PRODUCTS

Result = TypeVar("Result")


class TracedLayer(NamedTuple):
    """A dense or convolutional layer, with the gate and the κWTA that follow it, if any.

    Arrays are given by their paths in `params` (or `frozen`), joined with slashes.

    Attributes:
        name: the module, for messages.
        units: the number of units, which lie on the last axis.
        kernel: the weights `[..., input, unit]`. Only a gate that no one layer feeds has none.
        bias: the biases `[unit]`, if there are any.
        readers: the kernels of later layers whose inputs are these units, one by one.
        activations: the number of the exposed layer that shows these units, if one does.
        segments: the dendrite weights `[context, segment, unit]`, if it is a dendrite layer.
        gating: the rule of its gate.
        winners: the number of winners, if κWTA follows.
        is_head: whether its units reach the logits without passing another layer.
        revived: the readers and exposed layers that see more than zero where the layer gives zero.
        ungated: the readers that see more than zero where the gate is shut.
        doubt: why its gate cannot be read, if it cannot.
        obstacle: why shutting a unit's gate would not cut the unit off, if it would not.
        unknown: why the net's hidden layers cannot all be found and followed, if they cannot.
    """

    name: str
    units: int
    kernel: str | None = None
    bias: str | None = None
    readers: tuple[str, ...] = ()
    activations: int | None = None
    segments: str | None = None
    gating: str = "absolute_max"
    winners: int | None = None
    is_head: bool = False
    revived: tuple[str | int, ...] = ()
    ungated: tuple[str, ...] = ()
    doubt: str | None = None
    obstacle: str | None = None
    unknown: str | None = None


class PlainLayer(NamedTuple):
    """A dense layer that feeds only the next, through at most a gate and one activation.

    Attributes:
        activation: `"kwta"`, `"relu"`, or `"none"` for the head.
        boost: the strength of its κWTA's boosting.
        winners_path: the module that holds its duty cycles, if it boosts.
        inputs: the call that shows its inputs, or None if they are the model's own rows.
        exposed_before: how many layers are exposed before it.
    """

    layer: TracedLayer
    activation: str
    boost: float
    winners_path: tuple[str, ...]
    inputs: Call | None
    exposed_before: int


class Network(NamedTuple):
    """What tracing has found in a model.

    Attributes:
        layers: its layers, in the order of their calls.
        unexposed: the dendrite layers' activations that the model does not expose itself, each
            with its number among the exposed layers once it is.
        tail: the plain layers at its end, head included. Whatever comes before is its trunk.
        trunk: the call that shows the inputs of its first dendrite layer, with its number among
            the exposed layers once it is one. It is None if those are the model's own rows.
        reads_context: whether its logits depend on the context.
    """

    layers: tuple[TracedLayer, ...]
    unexposed: dict[Call, int]
    tail: tuple[PlainLayer, ...]
    trunk: tuple[Call, int] | None
    reads_context: bool


@functools.lru_cache(maxsize=256)
def _memory(key: Hashable) -> list[Any]:
    return []


def remembered(model: Model, question: Hashable, answer: Callable[[], Result]) -> Result:
    """Returns `answer()`, which is computed only once for equal models and questions."""
    try:
        memory = _memory((model.source, model.apply.__qualname__, question))
    except TypeError:  # A model that holds arrays or lists cannot be hashed.
        return answer()
    if not memory:
        memory.append(answer())
    return memory[0]


def trace_network(
    model: Model, variables: Variables, x: Any, context: Any, training: bool = False
) -> Network:
    """Describes the model, in testing or in training. Only the arguments' shapes matter."""

    def shape(leaf: Any) -> jax.ShapeDtypeStruct:
        leaf = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
        return jax.ShapeDtypeStruct(
            leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        )

    variables, x, context = jax.tree.map(shape, (own_collections(variables), x, context))
    leaves, structure = jax.tree.flatten((variables, x, context))
    question = tuple(leaves), structure, training
    flow = functools.partial(dataflow, model, variables, x, context, training)
    return remembered(model, question, lambda: _network(flow()))


def dendrite_paths(variables: Variables) -> list[str]:
    """Lists the paths of all dendrite weights by name, with layer 10 after layer 9."""
    weights = by_path(variables.get("params")) | by_path(variables.get("frozen"))
    paths = [path for path in weights if path.rpartition("/")[2] == "segments"]
    paths = [path for path in paths if len(getattr(weights[path], "shape", ())) == 3]
    return sorted(paths, key=lambda path: (len(path) + 3 * path.count("/"), path))


def exposing_dendrites(model: Model, variables: Variables, x: Any, context: Any) -> Variables:
    """Returns variables under which the model exposes all of its dendrite layers."""
    if not dendrite_paths(variables):
        return variables
    unexposed = trace_network(model, variables, x, context).unexposed
    return requesting(variables, Request(expose=frozenset(unexposed)))


class _Linear(NamedTuple):
    """A product with a kernel, and its result once any bias has been added."""

    step: Step
    kernel: Weight
    bias: Weight | None
    output: Value


def _linear(step: Step, kernel: Weight) -> _Linear:
    (output,) = step.outputs
    if len(output.users) == 1 and (addition := output.users[0]).kind == "add":
        for bias in map(weight_behind, addition.inputs):
            if bias and bias.shape == kernel.shape[-1:]:
                return _Linear(step, kernel, bias, addition.outputs[0])
    return _Linear(step, kernel, None, output)


def _users(flow: Dataflow, values: Iterable[Value], kind: str) -> list[Step]:
    """Lists the steps of one kind whose first input is among `values`."""
    return [step for step in flow.steps if step.kind == kind and step.inputs[0] in values]


def _network(flow: Dataflow) -> Network:
    linears = [_linear(step, kernel) for step in flow.steps if (kernel := kernel_of(step))]
    gates = [step for step in flow.steps if step.kind == "gate"]
    shown = {gate: _activations(flow, gate) for gate in gates}
    exposed = [step for step in flow.steps if step.kind == EXPOSED or step in shown.values()]
    before_gates = {linear.step: carriers(flow, linear.output, ["gate"]) for linear in linears}
    heads = leading_to(flow.steps, flow.logits, until=lambda step: step.kind in PRODUCTS)
    unknown = _unknown(flow, linears, heads)

    layers = {
        linear.step: _linear_layer(flow, linear, linears, exposed)._replace(
            is_head=linear.output in heads, unknown=unknown
        )
        for linear in linears
    }
    for gate in gates:
        feeders = [own for own in linears if gate.inputs[0] in before_gates[own.step]]
        feeder = feeders[0] if len(feeders) == 1 else None
        # A second gate on the same layer is listed by itself.
        step = feeder.step if feeder and layers[feeder.step].segments is None else gate
        layer = layers.get(step, TracedLayer("", gate.outputs[0].shape[-1]))
        activations = shown[gate]
        layers[step] = _with_gate(flow, layer, gate, linears)._replace(
            activations=None if activations is None else exposed.index(activations),
            obstacle=_obstacle(flow, gate, feeder),
        )
    in_order = [layers[step] for step in flow.steps if step in layers]
    unexposed = {
        step.mark.call: number
        for number, step in enumerate(exposed)
        if step.mark and step.kind != EXPOSED
    }
    tail = _tail(flow, linears, layers, exposed)
    first = next((step for step in flow.steps if step in layers and layers[step].segments), None)
    trunk = first and _features_for(flow, first, exposed)
    found = *in_order, *_gates_in_loops(flow, gates)
    return Network(found, unexposed, tail, trunk, CONTEXT in flow.logits.sources)


def _unknown(flow: Dataflow, linears: list[_Linear], heads: set[Value]) -> str | None:
    """Names a step that may hide a layer or a head. One that no training affects hides neither."""
    needed = leading_to(flow.steps, flow.logits)
    for step in flow.steps:
        trains = any(source.startswith("params/") for source in step.outputs[0].sources)
        if trains and step.kind not in KNOWN and not needed.isdisjoint(step.outputs):
            return f"it has {step.name}, which tracing cannot follow"

    def has_weights(step: Step) -> bool:
        is_fixed = (own.sources.isdisjoint([ROWS, CONTEXT]) for own in step.inputs)
        return step.kind in PRODUCTS and any(is_fixed)

    unclear = leading_to(flow.steps, flow.logits, until=has_weights) - heads
    for linear in linears:
        if linear.output in unclear:
            return (
                f"{linear.kernel.path} may be a head or a hidden layer, since only a "
                "dot_general of two computed arrays follows it"
            )
    return None


def _features_for(flow: Dataflow, step: Step, exposed: list[Step]) -> tuple[Call, int] | None:
    marker = step.inputs[0].maker
    if not (marker and marker.kind == "inputs" and marker.mark and marker.mark.can_expose):
        return None
    if origin(marker.inputs[0]) is flow.x:
        return None
    position = flow.steps.index(marker)
    return marker.mark.call, sum(flow.steps.index(shown) < position for shown in exposed)


def _gates_in_loops(flow: Dataflow, gates: list[Step]) -> list[TracedLayer]:
    seen = {gate.mark.path for gate in gates if gate.mark}
    hidden = [mark for mark in flow.marks if mark.call[0] == "gate" and mark.path not in seen]
    doubt = "runs inside a loop such as nn.scan, a branch or a custom gradient, or is not used"
    names = dict.fromkeys("/".join(mark.path) for mark in hidden)
    return [TracedLayer(name, 0, segments=f"{name}/segments", doubt=doubt) for name in names]


def _readers(linears: list[_Linear], found: dict[Value, bool]) -> dict[str, bool]:
    """Finds the kernels that read the units and nothing else, and whether each sees their zeros."""
    return {
        linear.kernel.path: found[linear.step.inputs[0]]
        for linear in linears
        if linear.step.inputs[0] in found and linear.kernel.is_used_once
    }


def _linear_layer(
    flow: Dataflow, linear: _Linear, linears: list[_Linear], exposed: list[Step]
) -> TracedLayer:
    units, found = linear.output.shape[-1], carriers(flow, linear.output)
    readers = _readers(linears, found)
    views = {
        number: found[step.outputs[0]]
        for number, step in enumerate(exposed)
        if step.outputs[0] in found and step.outputs[0].shape[-1] == units
    }
    winners = _users(flow, found, "winners")
    return TracedLayer(
        name=linear.kernel.path.rpartition("/")[0] or linear.kernel.path,
        units=units,
        kernel=linear.kernel.path,
        bias=linear.bias.path if linear.bias else None,
        readers=tuple(readers),
        activations=max(views, default=None),
        winners=winners[0].settings["k"] if winners else None,
        revived=tuple(place for place, is_zero in (readers | views).items() if not is_zero),
    )


def _activations(flow: Dataflow, gate: Step) -> Step | None:
    """Finds the step whose result is a dendrite layer's activations, if that is beyond doubt.

    That is its κWTA, or else the first exposed value after its gate, or else the gate itself.
    """
    found = carriers(flow, gate.outputs[0])
    winners = _users(flow, found, "winners")
    segments = weight_behind(gate.inputs[2])
    if len(winners) > 1 or not (segments and segments.is_used_once):
        return None
    last = winners[0] if winners else gate
    (result,) = last.outputs
    for step in _users(flow, found, EXPOSED):
        if step.inputs[0] is result or (not winners and step.inputs[0].shape == result.shape):
            return step
    if last.mark and last.mark.can_expose:
        return last
    # Outside Linen the model must expose the layer itself, perhaps after further steps.
    later = _users(flow, carriers(flow, result), EXPOSED)
    return next((step for step in later if step.inputs[0].shape[-1] == result.shape[-1]), None)


def _with_gate(
    flow: Dataflow, layer: TracedLayer, gate: Step, linears: list[_Linear]
) -> TracedLayer:
    _, context, weights = gate.inputs
    segments, found = weight_behind(weights), carriers(flow, gate.outputs[0])
    readers, winners = _readers(linears, found), _users(flow, found, "winners")
    doubt = None
    if segments is None or len(segments.shape) != 3:
        doubt = "has dendrites that are stacked or computed, as under nn.vmap"
    elif origin(context) is not flow.context:
        doubt = "gets a context that is not the task's own"
    return layer._replace(
        name=gate.name,
        segments=segments.path if segments else f"{gate.name}/segments",
        gating=gate.settings["gating"],
        readers=tuple(readers),
        winners=winners[0].settings["k"] if winners else None,
        ungated=tuple(path for path, is_zero in readers.items() if not is_zero),
        doubt=doubt,
    )


def _obstacle(flow: Dataflow, gate: Step, feeder: _Linear | None) -> str | None:
    """Says what lets a unit's incoming weights reach the logits although its gate is shut."""
    if feeder is None:
        maker = gate.inputs[0].maker
        source = "the model's input" if maker is None else maker.name
        return f"is fed by {source}, and not by a dense or convolutional layer of its own"
    for weight in (feeder.kernel, feeder.bias, weight_behind(gate.inputs[2])):
        if weight and not weight.is_used_once:
            return f"has weights, {weight.path}, that the model uses more than once"
        if weight and not weight.trains:
            return f"has weights, {weight.path}, that do not train"
    before = carriers(flow, feeder.output, ["gate", "winners"])
    for step in (step for value in before for step in value.users):
        if step is not gate and step.outputs[0] not in before:
            return f"has units that {step.name} reads before they are gated"
    if flow.logits in before:
        return "has units that reach the logits before they are gated"
    if gate.inputs[0].shape[-1] != feeder.output.shape[-1]:
        return f"gates a reshaped copy of the units of {feeder.kernel.path}"
    if step := first_jump(flow, gate.outputs[0]):
        return (
            f"is followed by {step.name}, which is not known to keep a silent unit's tiny value "
            "from mattering; leave that out, or use another strategy"
        )
    return None


def _tail(
    flow: Dataflow, linears: list[_Linear], layers: dict[Step, TracedLayer], exposed: list[Step]
) -> tuple[PlainLayer, ...]:
    """Walks back from the logits for as long as the layers are plain."""
    by_output = {linear.output: linear for linear in linears}
    value, tail, longest = flow.logits, [], ()

    def passes(kind: str) -> Step | None:
        """Steps back over the maker of the value, if it is of this kind and feeds nothing else."""
        nonlocal value
        step = value.maker
        if step is None or step.kind != kind or len(value.users) != 1:
            return None
        value = step.inputs[0]
        return step

    while True:
        passes(EXPOSED)
        winners = passes("winners")
        activation = "kwta" if winners else "relu" if passes("relu") else "none"
        passes("gate")
        linear = by_output.get(value)
        is_head = not tail
        if linear is None or len(value.users) > 1 or (activation == "none") != is_head:
            return longest
        if not _is_plain(flow, linear, layers[linear.step], winners):
            return longest
        value = linear.step.inputs[0]
        marker = passes("inputs")
        position = flow.steps.index(linear.step)
        tail.insert(
            0,
            PlainLayer(
                layers[linear.step],
                activation,
                boost=winners.settings["boost"] if winners else 0.0,
                winners_path=winners.mark.path if winners and winners.mark else (),
                inputs=marker.mark.call if marker and marker.mark and value is not flow.x else None,
                exposed_before=sum(flow.steps.index(step) < position for step in exposed),
            ),
        )
        can_expose = marker and marker.mark and marker.mark.can_expose
        # Without a trunk the model itself never runs, so nothing would update its state.
        can_start_here = not flow.state_sources if value is flow.x else can_expose
        shown = [own.layer.activations for own in tail if own.layer.activations is not None]
        if can_start_here and shown == list(range(tail[0].exposed_before, len(exposed))):
            longest = tuple(tail)


def _is_plain(flow: Dataflow, linear: _Linear, layer: TracedLayer, winners: Step | None) -> bool:
    """Tells whether a layer is a float32 product of flat rows, with weights of its own."""
    values = *linear.step.inputs, linear.output
    is_matrix = all(len(value.shape) == 2 and value.dtype == jnp.float32 for value in values)
    weights = linear.kernel, linear.bias
    has_own_weights = all(own and own.is_used_once and own.is_float32 for own in weights)
    # An engine's own copy of the weights would not reach a statistic that the model keeps.
    paths = {f"params/{path}" for path in (layer.kernel, layer.bias, layer.segments)}
    has_own_weights &= all(map(paths.isdisjoint, flow.state_sources))
    # The function `k_winners` may be given boosts that we know nothing about.
    has_known_boosts = not winners or len(winners.inputs) == 1 or winners.settings["boost"]
    has_clear_gate = not layer.segments or (not layer.doubt and layer.activations is not None)
    return bool(is_matrix and has_own_weights and has_known_boosts and has_clear_gate)
