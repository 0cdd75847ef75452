"""Boolean functions as graphs of gates."""

import graphlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from adn_jax.errors import InputError
from adn_jax.randomness import Purpose, host_rng

MAX_INPUTS = 12
MAX_GATES = 256
MAX_ENUMERATED = 20  # inputs

# Each gate maps bits [input, row] to bits [row].
GATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "and": lambda bits: np.all(bits, axis=0),
    "or": lambda bits: np.any(bits, axis=0),
    "xor": lambda bits: np.sum(bits, axis=0) % 2 == 1,
    "nand": lambda bits: ~np.all(bits, axis=0),
    "nor": lambda bits: ~np.any(bits, axis=0),
    "xnor": lambda bits: np.sum(bits, axis=0) % 2 == 0,
    "not": lambda bits: ~bits[0],
}


class Gate(NamedTuple):
    name: str
    kind: str
    inputs: tuple[str, ...]


class FunctionGraph(NamedTuple):
    """A Boolean function as a graph of gates. `function_graph` builds and checks one.

    Attributes:
        inputs: The names of the inputs.
        gates: The gates, each after those that it reads.
        outputs: The names of the gates or inputs that are the function's outputs.

    >>> x, y = STUDY_GRAPHS["1"].truth_table()
    >>> x.shape, y.shape
    ((64, 6), (64, 2))
    """

    inputs: tuple[str, ...]
    gates: tuple[Gate, ...]
    outputs: tuple[str, ...]

    def values(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the bit of every input and gate for each row of `x[row, input]`."""
        values = dict(zip(self.inputs, np.asarray(x, bool).T, strict=True))
        for name, kind, inputs in self.gates:
            values[name] = GATES[kind](np.array([values[source] for source in inputs]))
        return values

    def truth_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns all inputs `[row, input]` in counting order, and the outputs `[row, output]`."""
        x = all_inputs(len(self.inputs))
        values = self.values(x)
        return x, np.stack([values[name] for name in self.outputs], axis=1)


def all_inputs(count: int) -> np.ndarray:
    """Returns every combination of `count` bits in counting order, as `[row, input]`."""
    if count > MAX_ENUMERATED:
        raise InputError(
            f"cannot try all combinations of {count} inputs; the limit is {MAX_ENUMERATED}"
        )
    return (np.arange(2**count)[:, None] >> np.arange(count)[::-1]) % 2 == 1


def function_graph(
    inputs: int | Sequence[str], gates: Mapping[str, Sequence[str]], outputs: Sequence[str]
) -> FunctionGraph:
    """Builds a Boolean function from named gates, and checks it.

    Args:
        inputs: The names of the inputs, or their number, which names them `x0`, `x1` and so on.
        gates: Maps each gate's name to its kind followed by its inputs, in any order of gates.
            The kinds are `and`, `or`, `xor`, `nand`, `nor`, `xnor` and `not`.
        outputs: The names of the gates or inputs that are the outputs.

    >>> graph = function_graph(2, {"sum": ["xor", "x0", "x1"]}, ["sum"])
    >>> graph.truth_table()[1].ravel().tolist()
    [False, True, True, False]
    """
    count = inputs if isinstance(inputs, int) else len(inputs)
    if not 1 <= count <= MAX_INPUTS:
        raise InputError(f"inputs: a graph has from 1 to {MAX_INPUTS} inputs, not {count}")
    if len(gates) > MAX_GATES or not 1 <= len(outputs) <= MAX_GATES:
        raise InputError(
            f"a graph has at most {MAX_GATES} gates and from 1 to {MAX_GATES} outputs, "
            f"not {len(gates)} and {len(outputs)}"
        )
    names = tuple(f"x{i}" for i in range(count)) if isinstance(inputs, int) else tuple(inputs)
    known = [*names, *gates]
    for name in known:
        if known.count(name) > 1:
            raise InputError(f"'{name}' names two inputs or gates; rename one")
    for name, (kind, *sources) in gates.items():
        if kind not in GATES:
            raise InputError(f"gate '{name}': unknown kind '{kind}'; use {', '.join(GATES)}")
        if not (len(sources) == 1 if kind == "not" else 2 <= len(sources) <= MAX_INPUTS):
            wanted = "one input" if kind == "not" else f"2 to {MAX_INPUTS} inputs"
            raise InputError(f"gate '{name}': '{kind}' takes {wanted}, not {len(sources)}")
    reads = {name: gate[1:] for name, gate in gates.items()}
    for place, sources in [*((f"gate '{n}'", s) for n, s in reads.items()), ("outputs", outputs)]:
        for source in sources:
            if source not in known:
                raise InputError(f"{place}: '{source}' is neither an input nor a gate; define it")
    try:
        order = [name for name in graphlib.TopologicalSorter(reads).static_order() if name in gates]
    except graphlib.CycleError as error:
        raise InputError(f"gates {' -> '.join(error.args[1])} form a cycle; break it") from None
    ordered = tuple(Gate(name, gates[name][0], tuple(reads[name])) for name in order)
    return FunctionGraph(names, ordered, tuple(outputs))


def _two_ands(*first_layer: str, pairs: tuple[str, str]) -> FunctionGraph:
    """Builds a graph whose two outputs are ANDs of `pairs` of the gates a, b, c and d."""
    gates = {name: gate.split() for name, gate in zip("abcd", first_layer, strict=False)}
    ands = {f"y{i}": ["and", *pair] for i, pair in enumerate(pairs)}
    return function_graph(6, gates | ands, list(ands))


# These are the three functions that the study of hierarchically modular networks trains on.
STUDY_GRAPHS = {
    "1": _two_ands("xor x0 x1", "xor x2 x3", "xor x4 x5", pairs=("ab", "bc")),
    "2": _two_ands("or x0 x2", "xor x4 x5", "or x3 x4", "xor x0 x1", pairs=("ab", "cd")),
    "3": _two_ands("or x0 x2", "or x3 x4", "or x1 x5", pairs=("ab", "cb")),
}


def random_graph(
    seed: int,
    inputs: int = 6,
    layers: Sequence[int] = (3, 2),
    kinds: Sequence[str] = ("and", "or", "xor"),
) -> FunctionGraph:
    """Draws layers of two-input gates. Each gate reads a different pair of the layer before.

    Args:
        seed: The same seed gives the same graph.
        inputs: The number of inputs.
        layers: The number of gates in each layer. The last layer's gates are the outputs.
        kinds: The kinds of gate to draw from.

    >>> graph = random_graph(7, inputs=4, layers=(3, 2))
    >>> len(graph.gates), graph.outputs
    (5, ('g1_0', 'g1_1'))
    """
    rng = host_rng(seed, Purpose.GRAPH)
    before, gates = [f"x{i}" for i in range(inputs)], {}
    for layer, width in enumerate(layers):
        pairs = [(a, b) for i, a in enumerate(before) for b in before[i + 1 :]]
        if width > len(pairs):
            raise InputError(
                f"layer {layer} of a random graph has {width} gates, but the {len(before)} values "
                f"before it make only {len(pairs)} pairs; widen that layer"
            )
        before = [f"g{layer}_{i}" for i in range(width)]
        for name, pair in zip(before, rng.permutation(len(pairs)), strict=False):
            gates[name] = [kinds[rng.randint(len(kinds))], *pairs[pair]]
    return function_graph(inputs, gates, before)
