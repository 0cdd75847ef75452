"""Lays Boolean functions out in layers, to size a modular net or fix its routing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adn_jax.errors import InputError
from adn_jax.models import Routing
from adn_jax.tasks.boolean import BooleanFunction
from adn_jax.tasks.graphs import FunctionGraph

MAX_LAYERS = 16
ROOMY_LAYERS, ROOMY_WIDTH = 3, 6  # A table's net has at least these.
Node = tuple[str, tuple[int, ...]]  # A gate's kind, and its inputs' places in the layer before.


class Sizes(NamedTuple):
    """The widths of the modular net and of the shared net, and the inputs of each module."""

    modules: tuple[int, ...]
    slots: tuple[int, ...]
    pool: int
    module_inputs: int


class Layered(NamedTuple):
    """Several graphs laid out in the same layers.

    Equal gates become one node. A `copy` node carries a value through a layer that it skips.
    """

    nodes: list[list[Node]]  # [layer]
    used: list[list[list[int]]]  # [task][layer] -> the task's nodes
    outputs: list[list[int]]  # [task] -> nodes of the last layer

    @property
    def kinds(self) -> list[tuple[str, int]]:
        return sorted({(kind, len(inputs)) for layer in self.nodes for kind, inputs in layer})


def depths(graph: FunctionGraph) -> dict[str, int]:
    """Returns the length of each gate's longest path from an input."""
    depth = dict.fromkeys(graph.inputs, 0)
    for gate in graph.gates:
        depth[gate.name] = 1 + max(depth[source] for source in gate.inputs)
    return depth


def layered(graphs: Sequence[FunctionGraph]) -> Layered:
    """Puts each gate in the layer of its depth, and all outputs in the last layer."""
    layers = max(1, *(depths(graph)[name] for graph in graphs for name in graph.outputs))
    if layers > MAX_LAYERS:
        raise InputError(f"a graph is {layers} gates deep, over the limit of {MAX_LAYERS}")
    nodes: list[list[Node]] = [[] for _ in range(layers)]

    def add(graph: FunctionGraph) -> tuple[list[list[int]], list[int]]:
        depth, gates = depths(graph), {gate.name: gate for gate in graph.gates}
        places = {(name, 0): index for index, name in enumerate(graph.inputs)}

        def place(name: str, level: int) -> int:
            if (name, level) not in places:
                kind, sources = gates[name][1:] if depth[name] == level else ("copy", [name])
                node = kind, tuple(sorted(place(source, level - 1) for source in sources))
                if node not in nodes[level - 1]:
                    nodes[level - 1].append(node)
                places[name, level] = nodes[level - 1].index(node)
            return places[name, level]

        outputs = [place(name, layers) for name in graph.outputs]
        used = [{i for (_, at), i in places.items() if at == layer + 1} for layer in range(layers)]
        return [sorted(layer) for layer in used], outputs

    added = [add(graph) for graph in graphs]
    return Layered(nodes, [used for used, _ in added], [outputs for _, outputs in added])


def fitting_sizes(functions: Sequence[BooleanFunction]) -> Sizes:
    """Returns the sizes of the smallest nets that can compute the functions.

    Graphs give their own sizes. A table gets a binary tree per output, over the inputs that it
    depends on. That net is made wider and deeper, which a function needs if it reads an
    input more than once, as an adder or a majority gate does.
    """
    outputs = functions[0].y.shape[1]
    least_fan_in = min(2, functions[0].x.shape[1])
    graphs = [function.graph for function in functions if function.graph]
    if len(graphs) == len(functions):
        plan = layered(graphs)
        fan_in = max(least_fan_in, *(arity for _, arity in plan.kinds))
        modules = [len(layer) for layer in plan.nodes]
        slots = [max(map(len, layer)) for layer in zip(*plan.used, strict=True)]
        pool = len(plan.kinds)
    else:
        fan_in, pool = least_fan_in, 3
        support = max(2, *map(_widest_support, functions))
        layers = max(2, int(np.ceil(np.log2(support))))
        slots = [outputs * 2**layer for layer in reversed(range(layers))]
        least_width = max(ROOMY_WIDTH, support + 2, 2 * outputs)
        slots = [max(width, least_width) for width in slots]
        slots += [least_width] * (ROOMY_LAYERS - layers)
        modules = [width * len(functions) for width in slots]
    # A selection picks distinct candidates, so there must be enough of them.
    least = [fan_in] * (len(modules) - 1) + [outputs]
    return Sizes(tuple(map(max, modules, least)), tuple(map(max, slots, least)), pool, fan_in)


def _widest_support(function: BooleanFunction) -> int:
    """Returns the largest number of inputs that any output depends on."""
    rows, inputs = function.x.shape
    if rows < 2**inputs:
        return inputs
    cube = function.y.reshape(*[2] * inputs, -1)
    flips = [(cube != np.flip(cube, i)).reshape(rows, -1).any(axis=0) for i in range(inputs)]
    return int(np.sum(flips, axis=0).max())


def true_routing(graphs: Sequence[FunctionGraph], sizes: Sizes, shared: bool) -> Routing:
    """Returns the routing that wires a net of `fitting_sizes` as the graphs are wired."""
    plan = layered(graphs)
    inputs, modules = [], []

    def position(task: int, layer: int, node: int) -> int:
        return plan.used[task][layer].index(node) if shared and layer >= 0 else node

    for layer, width in enumerate(sizes.slots if shared else sizes.modules):
        wires = np.zeros((len(graphs), width, sizes.module_inputs), int)
        choice = np.zeros((len(graphs), width), int)
        for task, used in enumerate(plan.used):
            for node in used[layer]:
                kind, sources = plan.nodes[layer][node]
                places = [position(task, layer - 1, source) for source in sources]
                at = task, position(task, layer, node)
                wires[at] = places + places[-1:] * (sizes.module_inputs - len(places))
                choice[at] = plan.kinds.index((kind, len(sources)))
        inputs.append(_nested(wires))
        modules.append(_nested(choice))
    last = len(plan.nodes) - 1
    outputs = [[position(t, last, node) for node in nodes] for t, nodes in enumerate(plan.outputs)]
    return Routing(tuple(inputs), _nested(np.array(outputs)), tuple(modules) if shared else ())


def _nested(array: np.ndarray) -> tuple:
    return tuple(array.tolist() if array.ndim == 1 else map(_nested, array))
