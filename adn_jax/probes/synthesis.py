"""Turns a net of real-valued units into logic that computes exactly the net's outputs.

On Boolean inputs a unit takes only so many values. Each unit gets as few thresholds as the units
after it need: one where it works as a gate, and more where it passes on a count, say.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from adn_jax.probes.logic import Gate, Logic, gate_for


class Node(NamedTuple):
    """A unit's earlier nodes, of which an input has none, and its value on every row."""

    sources: tuple[Hashable, ...]
    values: np.ndarray


def _cells(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Groups the rows that are equal in all columns; returns first rows and each row's group."""
    _, first, cell = np.unique(np.stack(columns, 1), axis=0, return_index=True, return_inverse=True)
    return first, cell.ravel()


def _consistent(nodes: Mapping[Hashable, Node]) -> dict[Hashable, np.ndarray]:
    """Returns the nodes' values, made equal on rows with equal inputs despite rounding."""
    values: dict[Hashable, np.ndarray] = {}
    for name, (sources, own) in nodes.items():
        if sources:
            first, cell = _cells([values[source] for source in sources])
            own = own[first[cell]]
        values[name] = own
    return values


class _Thresholds:
    """Finds for each node the thresholds above which its signals are true.

    It starts with a threshold between all of a node's values, and drops those that are not needed.
    """

    def __init__(self, nodes: Mapping[Hashable, Node], outputs: Sequence[Hashable]) -> None:
        self.nodes = nodes
        self.values = _consistent(nodes)
        self.cuts = {name: np.unique(values)[:-1] for name, values in self.values.items()}
        for name in reversed(nodes):
            if nodes[name].sources:
                self._thin_out(name, is_output=name in outputs)

    def levels(self, name: Hashable) -> np.ndarray:
        return np.searchsorted(self.cuts[name], self.values[name])

    def _is_decided(self, name: Hashable) -> bool:
        first, cell = _cells([self.levels(source) for source in self.nodes[name].sources])
        levels = self.levels(name)
        return bool(np.all(levels == levels[first[cell]]))

    def _thin_out(self, name: Hashable, is_output: bool) -> None:
        readers = [other for other, node in self.nodes.items() if name in node.sources]
        distinct = np.unique(self.values[name])
        narrowest_first = distinct[np.argsort(np.diff(distinct), kind="stable")]
        if is_output:  # Its sign is the net's answer, so the threshold at zero stays.
            narrowest_first = narrowest_first[narrowest_first != _last_below_zero(distinct)]

        def drop(cuts: np.ndarray) -> None:
            before = self.cuts[name]
            self.cuts[name] = np.setdiff1d(before, cuts)
            if all(map(self._is_decided, readers)):
                return
            self.cuts[name] = before
            if len(cuts) > 1:
                for half in np.array_split(cuts, 2):
                    drop(half)

        drop(narrowest_first)


def _last_below_zero(values: np.ndarray) -> float:
    return values[values <= 0].max(initial=-np.inf)


def synthesise(
    nodes: Mapping[Hashable, Node],
    outputs: Sequence[Hashable],
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> Logic:
    """Builds logic that is true where the `outputs` nodes are above zero.

    `nodes` must have the inputs first, and each other node after its sources.
    """
    thresholds = _Thresholds(nodes, outputs)
    values = thresholds.values
    inputs = list(nodes)[: len(input_names)]
    bits = [values[name] > 0 for name in inputs]  # Each signal has one entry.
    gates: list[Gate] = []
    signals = {name: [signal] for signal, name in enumerate(inputs)}

    def gate_from(sources: Sequence[Hashable], wanted: np.ndarray) -> Gate:
        read = list(dict.fromkeys(signal for source in sources for signal in signals[source]))
        return gate_for(read, np.array(bits).T[:, read], wanted)

    def signal_for(name: Hashable, wanted: np.ndarray) -> int:
        """Returns a signal for `wanted`, and reuses an earlier one that is equal or opposite."""
        for signal, known in enumerate(bits):
            if np.all(known == wanted) or np.all(known != wanted):
                return signal
        gates.append(gate_from(nodes[name].sources, wanted))
        bits.append(wanted)
        return len(bits) - 1

    for name, node in nodes.items():
        if node.sources:
            # A real value has no polarity, so each signal is made false on the first row.
            above = [values[name] > cut for cut in thresholds.cuts[name]]
            signals[name] = [signal_for(name, own ^ own[0]) for own in above]
    last = [gate_from(nodes[name].sources or [name], values[name] > 0) for name in outputs]
    return _without_unread(Logic(tuple(input_names), tuple(output_names), (*gates, *last)))


def _without_unread(logic: Logic) -> Logic:
    inputs, outputs = len(logic.input_names), len(logic.output_names)
    end = inputs + len(logic.gates)
    read = {*range(inputs), *range(end - outputs, end)}
    for signal in reversed(range(inputs, end)):
        if signal in read:
            read.update(logic.gates[signal - inputs].inputs)
    numbers = {signal: number for number, signal in enumerate(sorted(read))}
    kept = [gate for signal, gate in enumerate(logic.gates, inputs) if signal in read]
    renumbered = [gate._replace(inputs=tuple(numbers[s] for s in gate.inputs)) for gate in kept]
    return logic._replace(gates=tuple(renumbered))
