"""Reads a modular net back as a Boolean circuit. These probes run on the host, in NumPy."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from adn_jax.errors import InputError
from adn_jax.models import Modular, Variables, forward
from adn_jax.probes.logic import Logic
from adn_jax.probes.synthesis import Node, synthesise
from adn_jax.probes.wiring import read_wiring
from adn_jax.tasks import Tasks
from adn_jax.tasks.graphs import FunctionGraph, all_inputs
from adn_jax.tasks.wiring import depths

# A place is a layer and a position in it. The inputs are layer -1.
Place = tuple[int, int]
# A circuit is read from all rows of the truth table.
MOST_INPUTS = 20
# Each key lists a gate's outputs at the inputs 00, 01, 10 and 11.
_GATE_NAMES = {
    "0000": "constant",
    "0001": "and",
    "0010": "a, not b",
    "0011": "a",
    "0100": "b, not a",
    "0101": "b",
    "0110": "xor",
    "0111": "or",
}


class Unit(NamedTuple):
    """A module of a circuit, read as one bit that is false on the all-zero input.

    Args:
        inputs: the places that it reads, each as a layer and a position.
        module: the name of the module, which several units have where a pool is used.
        gate: the function of its inputs' bits that fits its own bits best.
        fidelity: the share of the rows on which that gate is right.
        bits: its value on every row of the truth table, cut in two by a threshold.

    >>> from adn_jax.tasks import function_graph
    >>> circuit = graph_circuit(function_graph(2, {"y": ["and", "x0", "x1"]}, ["y"]))
    >>> circuit.units[0, 0].gate, circuit.units[0, 0].bits.tolist()
    ('and', [False, False, False, True])
    """

    inputs: tuple[Place, ...]
    module: str
    gate: str
    fidelity: float
    bits: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Circuit:
    """The units that reach the outputs of one task, and logic that computes those outputs.

    The units approximate each module by one bit. The logic is exact, with as many bits as it
    takes. `read_circuit` and `graph_circuit` make circuits.

    Args:
        inputs: the number of inputs.
        units: each `Unit`, by its layer and position.
        outputs: the place of each output's unit.
        synthesis: makes the logic, on first use. A circuit without it can only be drawn.
        input_names, output_names: what the inputs and outputs are called, if not x0, y0 and so on.

    >>> from adn_jax.tasks import function_graph
    >>> gates = {"sum": ["xor", "a", "b"], "carry": ["and", "a", "b"]}
    >>> half_adder = graph_circuit(function_graph(["a", "b"], gates, ["carry", "sum"]))
    >>> print(half_adder)
    carry = a & b
    sum = a ^ b
    >>> half_adder([1, 1]).tolist()
    [True, False]
    """

    inputs: int
    units: dict[Place, Unit]
    outputs: tuple[Place, ...]
    synthesis: Callable[[], Logic] | None = dataclasses.field(default=None, repr=False)
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None

    @property
    def names(self) -> tuple[Sequence[str], Sequence[str]]:
        """The names of the inputs, and those of the outputs."""
        inputs = _names(self.input_names, "x", self.inputs)
        return inputs, _names(self.output_names, "y", len(self.outputs))

    @functools.cached_property
    def logic(self) -> Logic:
        if self.synthesis is None:
            raise InputError("this circuit is only a drawing; get one from read_circuit")
        return self.synthesis()

    def bits(self, place: Place) -> np.ndarray:
        return all_inputs(self.inputs)[:, place[1]] if place[0] < 0 else self.units[place].bits

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Computes the output bits `[..., output]` for input bits `[..., input]`."""
        return self.logic(x)

    def __str__(self) -> str:
        return self.formulas() if self.synthesis else repr(self)

    def formulas(self) -> str:
        """Writes one line for each wire and output, with `~`, `&`, `|` and `^`."""
        return self.logic.formulas()

    def verilog(self, name: str = "circuit") -> str:
        return self.logic.verilog(name)

    def blif(self, name: str = "circuit") -> str:
        return self.logic.blif(name)


def _names(given: Sequence[str] | None, letter: str, count: int) -> Sequence[str]:
    if given is not None and len(given) != count:
        raise InputError(f"{len(given)} names were given where the net has {count}; give {count}")
    return given or [f"{letter}{number}" for number in range(count)]


def _cut(values: np.ndarray) -> np.ndarray:
    """Splits values in two where that leaves the least variance within the parts."""
    ordered = np.sort(values)
    below = np.arange(1, len(values))
    centred = np.cumsum(ordered - ordered.mean())[:-1]
    bits = values > ordered[np.argmax(centred**2 / (below * (len(values) - below)))]
    return bits ^ bits[0]


def _fit_gate(inputs: Sequence[np.ndarray], bits: np.ndarray) -> tuple[str, float]:
    cell = sum(bit.astype(int) << shift for shift, bit in enumerate(reversed(inputs)))
    ones = np.bincount(cell, bits.astype(float), minlength=2 ** len(inputs))
    rows = np.bincount(cell, minlength=2 ** len(inputs))
    table = 2 * ones > rows
    name = "".join(str(int(bit)) for bit in table)
    return _GATE_NAMES.get(name, name), float(np.mean(table[cell] == bits))


def _boolean_inputs(model: Modular, variables: Variables, inputs: int | Tasks) -> int:
    """Returns the number of inputs, and refuses a net that cannot be read as a circuit."""
    if isinstance(inputs, Tasks):
        if not _has_boolean_rows(inputs):
            raise InputError(
                "a circuit is read from a net that maps bits 0 and 1 to bits, which this one was "
                "not trained to do; read_wiring gives the selections of any modular net"
            )
        inputs = int(inputs.x.shape[1])
    elif not model.is_boolean:
        raise InputError(
            "this net is not known to map bits to bits; if it does, give its tasks as `inputs`, "
            "and if not, read_wiring gives its selections"
        )
    if inputs > MOST_INPUTS:
        raise InputError(f"a circuit may have {MOST_INPUTS} inputs, not {inputs}; use read_wiring")
    if model.routing is None:
        own = variables["params"]["selection"]["inputs_0"].shape[-1]
        if inputs != own:
            raise InputError(f"`inputs` is {inputs}, but the net has {own}; give {own}")
    return inputs


def _has_boolean_rows(tasks: Tasks) -> bool:
    """Tells whether the tasks' inputs are 0 or 1 and their labels are classes or bits."""
    return tasks.train.labels.dtype.kind != "f" and bool(np.isin(tasks.x, (0, 1)).all())


def read_circuit(
    model: Modular,
    variables: Variables,
    task: int,
    inputs: int | Tasks,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> Circuit:
    """Reads what a modular net computes for one task, on every row of Boolean inputs.

    Weights do not tell what they were trained on. So `inputs` must be Boolean tasks, or a number
    for a net whose `is_boolean` is true.

    Args:
        model: a `Modular`.
        variables: its variables.
        task: the number of the task.
        inputs: the `Tasks` that the net was trained on, or just their number of inputs.
        input_names: the names of the inputs. The default is the tasks' names, or x0, x1 and so on.
        output_names: the names of the outputs. The default is the tasks' names, or y0 and so on.

    >>> selection = {"inputs_0": jnp.ones((1, 1, 2)), "outputs": jnp.ones((1, 1))}
    >>> module = {"kernel": jnp.ones((1, 2, 1)), "bias": -jnp.ones((1, 1))}  # relu(a + b - 1)
    >>> module |= {"readout": jnp.ones((1, 1)), "readout_bias": jnp.zeros(1)}
    >>> variables = {"params": {"selection": selection, "layer_0": module}}
    >>> model = Modular(1, 1, (1,), module_hidden=1, is_boolean=True)
    >>> print(read_circuit(model, variables, task=0, inputs=2))
    y0 = x0 & x1
    """
    wiring: Any = read_wiring(model, variables, task)
    if isinstance(inputs, Tasks):
        features, targets = inputs.names.features, inputs.names.targets
        input_names = input_names or features or None
        # A column of classes has one name, but an output for each class.
        output_names = output_names or (targets if len(targets) == model.outputs else None)
    inputs = _boolean_inputs(model, variables, inputs)
    names = _names(input_names, "x", inputs), _names(output_names, "y", model.outputs)
    x = jnp.asarray(all_inputs(inputs), jnp.float32)
    values = [np.asarray(layer) for layer in forward(model, variables, x, jnp.asarray(task))[1]]
    places = [(layer, i) for layer, width in enumerate(model.layers) for i in range(width)]
    candidates = places if model.outputs_from_all_layers else places[-model.layers[-1] :]
    outputs = tuple(candidates[pick] for pick in wiring.outputs)
    circuit = Circuit(inputs, {}, outputs)

    def visit(place: Place) -> np.ndarray:
        layer, index = place
        if layer >= 0 and place not in circuit.units:
            sources = tuple((layer - 1, int(source)) for source in wiring.inputs[layer][index])
            bits = _cut(values[layer][:, index])
            module = f"{layer}.{index}"
            if model.pool:
                module = f"pool {wiring.modules[layer][index]}"
            gate = _fit_gate([visit(source) for source in sources], bits)
            circuit.units[place] = Unit(sources, module, *gate, bits)
        return circuit.bits(place)

    for place in outputs:
        visit(place)
    nodes: dict[Hashable, Node] = {(-1, i): Node((), np.asarray(x[:, i])) for i in range(inputs)}
    for (layer, index), unit in sorted(circuit.units.items()):
        nodes[layer, index] = Node(unit.inputs, values[layer][:, index])
    synthesis = functools.partial(synthesise, nodes, outputs, *names)
    return Circuit(inputs, circuit.units, outputs, synthesis, *names)


def graph_circuit(graph: FunctionGraph) -> Circuit:
    """Converts a function graph into a `Circuit`, so that a learned one can be compared with it.

    Args:
        graph: a `tasks.FunctionGraph`.

    >>> from adn_jax.tasks import function_graph
    >>> print(graph_circuit(function_graph(["a", "b"], {"y": ["or", "a", "b"]}, ["y"])))
    y = a | b
    """
    depth = depths(graph)
    values = graph.values(all_inputs(len(graph.inputs)))
    places = {name: (-1, i) for i, name in enumerate(graph.inputs)}
    units = {}
    for name, kind, sources in graph.gates:
        layer = depth[name] - 1
        places[name] = layer, sum(place[0] == layer for place in units)
        bits = values[name] ^ values[name][0]
        units[places[name]] = Unit(tuple(places[s] for s in sources), name, kind, 1.0, bits)
    sources = {gate.name: gate.inputs for gate in graph.gates}
    nodes: dict[Hashable, Node] = {
        name: Node(sources.get(name, ()), bits.astype(np.float32)) for name, bits in values.items()
    }
    outputs = tuple(places[name] for name in graph.outputs)
    synthesis = functools.partial(synthesise, nodes, graph.outputs, graph.inputs, graph.outputs)
    return Circuit(len(graph.inputs), units, outputs, synthesis, graph.inputs, graph.outputs)


def compare_circuits(learned: Circuit, true: Circuit) -> dict[str, float]:
    """Measures how much of a true circuit a learned one has found.

    `gates_found` is the share of the true gates whose bits some unit computes. `wiring_found` is
    the share that some unit computes from the same inputs.

    Args:
        learned: a circuit from `read_circuit`.
        true: a circuit from `graph_circuit`.

    >>> from adn_jax.tasks import STUDY_GRAPHS
    >>> first, second = graph_circuit(STUDY_GRAPHS["1"]), graph_circuit(STUDY_GRAPHS["2"])
    >>> compare_circuits(second, first)["gates_found"]
    0.4
    """

    def signatures(circuit: Circuit) -> list[tuple[bytes, frozenset[bytes]]]:
        return [
            (unit.bits.tobytes(), frozenset(circuit.bits(p).tobytes() for p in unit.inputs))
            for unit in circuit.units.values()
        ]

    found, wanted = signatures(learned), signatures(true) or [(b"", frozenset())]
    return {
        "gates_found": float(np.mean([bits in dict(found) for bits, _ in wanted])),
        "wiring_found": float(np.mean([signature in found for signature in wanted])),
    }


def shared_modules(circuits: Sequence[Circuit]) -> dict[str, list[int]]:
    """Lists the modules that several tasks use, each with those tasks.

    Args:
        circuits: one circuit for each task.

    >>> from adn_jax.tasks import function_graph
    >>> circuit = graph_circuit(function_graph(2, {"y": ["and", "x0", "x1"]}, ["y"]))
    >>> shared_modules([circuit, circuit])
    {'y': [0, 1]}
    """
    used = [{unit.module for unit in circuit.units.values()} for circuit in circuits]
    users = {
        module: [task for task, modules in enumerate(used) if module in modules]
        for module in sorted(set().union(*used))
    }
    return {module: tasks for module, tasks in users.items() if len(tasks) > 1}
