"""Boolean logic as sums of products: it can be run, printed, and written as Verilog or BLIF."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adn_jax.errors import InputError

# A cube has one character for each of a gate's inputs: 1, 0, or - for either.
Cube = str


class Gate(NamedTuple):
    """A sum of products, which is true where any of its cubes holds."""

    inputs: tuple[int, ...]  # Signals are numbered with the inputs first, and then the gates.
    cubes: tuple[Cube, ...]


def _holds(cube: Cube, bits: np.ndarray) -> np.ndarray:
    """Tells for each row of `bits[row, input]` whether it matches the cube."""
    places = [place for place, value in enumerate(cube) if value != "-"]
    return np.all(bits[:, places] == np.array([cube[place] == "1" for place in places]), axis=1)


def gate_for(signals: Sequence[int], bits: np.ndarray, wanted: np.ndarray) -> Gate:
    """Builds a gate that gives `wanted[row]` from the `bits[row, signal]` of some of `signals`.

    Combinations that no row has may give either value, which keeps the cubes short.
    """
    uncovered, forbidden = np.unique(bits[wanted], axis=0), np.unique(bits[~wanted], axis=0)
    cubes = []
    while len(uncovered):
        cube = "".join("1" if bit else "0" for bit in uncovered[0])
        for place in range(len(cube)):
            wider = f"{cube[:place]}-{cube[place + 1 :]}"
            if not _holds(wider, forbidden).any():
                cube = wider
        cubes.append(cube)
        uncovered = uncovered[~_holds(cube, uncovered)]
    read = [place for place in range(len(signals)) if any(cube[place] != "-" for cube in cubes)]
    return Gate(
        tuple(signals[place] for place in read),
        tuple(sorted("".join(cube[place] for place in read) for cube in cubes)),
    )


def _expression(gate: Gate, names: Sequence[str], constants: tuple[str, str]) -> str:
    """Writes a gate with the operators that Verilog and Python have in common."""
    sources = [names[signal] for signal in gate.inputs]
    if not sources:
        return constants[bool(gate.cubes)]
    if gate.cubes == ("01", "10"):
        return f"{sources[0]} ^ {sources[1]}"
    if gate.cubes == ("00", "11"):
        return f"~({sources[0]} ^ {sources[1]})"
    terms = []
    for cube in sorted(gate.cubes, key=lambda cube: cube.replace("-", "2")):
        literals = [
            source if value == "1" else f"~{source}"
            for source, value in zip(sources, cube, strict=True)
            if value != "-"
        ]
        needs_brackets = len(literals) > 1 and len(gate.cubes) > 1
        terms.append(f"({' & '.join(literals)})" if needs_brackets else " & ".join(literals))
    return " | ".join(terms)


def _plain(name: str) -> str:
    """Replaces the characters that would end a name or start a comment in Verilog or BLIF."""
    return re.sub(r"[^A-Za-z0-9_\[\]+-]", "_", name)


def _verilog_name(name: str) -> str:
    """Escapes a name, unless it is a plain word that cannot be a Verilog keyword.

    Keywords are two or more lower-case letters and underscores, or three or more and a 0 or 1.
    """
    may_be_keyword = re.fullmatch(r"[a-z][a-z_]+|[a-z]{3,}[01]", name)
    is_word = re.fullmatch(r"[A-Za-z_]\w*", name)
    return name if is_word and not may_be_keyword else f"\\{name} "


class Logic(NamedTuple):
    """A list of gates, each of which reads only earlier signals. The last ones are the outputs."""

    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    gates: tuple[Gate, ...]

    def __call__(self, x: ArrayLike) -> np.ndarray:
        x, count = np.asarray(x), len(self.input_names)
        if x.shape[-1:] != (count,) or not np.isin(x, (-1, 0, 1)).all():
            raise InputError(
                f"the circuit takes bits of shape (..., {count}), as 0/1, -1/+1 or Booleans, "
                f"not {x.dtype} values of shape {x.shape}"
            )
        signals = np.zeros((x.size // count, count + len(self.gates)), bool)
        signals[:, :count] = x.reshape(-1, count) > 0
        for signal, gate in enumerate(self.gates, count):
            for cube in gate.cubes:
                signals[:, signal] |= _holds(cube, signals[:, list(gate.inputs)])
        outputs = len(self.output_names)
        return signals[:, -outputs:].reshape(*x.shape[:-1], outputs)

    def formulas(self) -> str:
        names = self._names(lambda name: name)
        return "\n".join(self._assignments(names, ("0", "1")))

    def verilog(self, name: str = "circuit") -> str:
        names = [_verilog_name(own) for own in self._names(_plain)]
        inputs, wires, outputs = self._parts(names)
        lines = [f"module {_verilog_name(_plain(name))}({', '.join(inputs + outputs)});"]
        for kind, members in (("input", inputs), ("output", outputs), ("wire", wires)):
            if members:
                lines.append(f"  {kind} {', '.join(members)};")
        lines += [f"  assign {line};" for line in self._assignments(names, ("1'b0", "1'b1"))]
        return "\n".join([*lines, "endmodule", ""])

    def blif(self, name: str = "circuit") -> str:
        names = self._names(_plain)
        inputs, _, outputs = self._parts(names)
        lines = [f".model {_plain(name)}"]
        lines += [" ".join([".inputs", *inputs]), " ".join([".outputs", *outputs])]
        for own, gate in zip(names[len(inputs) :], self.gates, strict=True):
            lines.append(" ".join([".names", *(names[signal] for signal in gate.inputs), own]))
            lines += [f"{cube} 1".strip() for cube in gate.cubes]
        return "\n".join([*lines, ".end", ""])

    def _names(self, spelled: Callable[[str], str]) -> list[str]:
        """Returns a distinct name for every signal, in the order of their numbers."""
        wires = [f"w{number}" for number in range(len(self.gates) - len(self.output_names))]
        distinct: dict[str, None] = {}
        for name in map(spelled, [*self.input_names, *self.output_names, *wires]):
            while name in distinct:
                name += "_"
            distinct[name] = None
        names, inputs = list(distinct), len(self.input_names)
        ports = inputs + len(self.output_names)
        return names[:inputs] + names[ports:] + names[inputs:ports]

    def _parts(self, names: list[str]) -> tuple[list[str], list[str], list[str]]:
        """Splits the signals' names into those of the inputs, the wires and the outputs."""
        inputs, outputs = len(self.input_names), len(self.output_names)
        return names[:inputs], names[inputs:-outputs], names[-outputs:]

    def _assignments(self, names: list[str], constants: tuple[str, str]) -> list[str]:
        pairs = zip(names[len(self.input_names) :], self.gates, strict=True)
        return [f"{own} = {_expression(gate, names, constants)}" for own, gate in pairs]
