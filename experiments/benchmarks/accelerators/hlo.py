"""Reads the text of a compiled XLA program."""

import math
import re
from typing import NamedTuple

_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(, .*)?$")
_NAME = re.compile(r"%([\w.-]+)")


class Array(NamedTuple):
    size: int
    item_bytes: float


class Instruction(NamedTuple):
    name: str
    results: list[Array]  # A tuple has one for each leaf.
    operation: str
    arguments: str  # This is the text between its brackets.
    attributes: str

    @property
    def operands(self) -> list[str]:
        return _NAME.findall(self.arguments)

    @property
    def size(self) -> int:
        return sum(array.size for array in self.results)

    @property
    def bytes(self) -> float:
        return sum(array.size * array.item_bytes for array in self.results)

    def callees(self, attribute: str) -> list[str]:
        """Returns the computations that an attribute such as `body` names."""
        found = re.search(rf"\b{attribute}=(\{{.*?\}}|%[\w.-]+)", self.attributes)
        return _NAME.findall(found[1]) if found else []


class Computation(NamedTuple):
    instructions: dict[str, Instruction]
    root: str

    def with_operation(self, operation: str) -> list[Instruction]:
        return [each for each in self.instructions.values() if each.operation == operation]

    def parameter(self, number: int) -> Instruction:
        by_number = {int(each.arguments): each for each in self.with_operation("parameter")}
        return by_number[number]


class Module(NamedTuple):
    computations: dict[str, Computation]
    entry: str

    def callee(self, instruction: Instruction, attribute: str) -> Computation:
        [name] = instruction.callees(attribute)
        return self.computations[name]


def _arrays(shape: str) -> list[Array]:
    arrays = []
    for _, bits, dimensions in _ARRAY.findall(shape):
        size = math.prod(int(length) for length in dimensions.split(",") if length)
        arrays.append(Array(size, int(bits or 8) / 8))
    return arrays


def parse(text: str) -> Module:
    """Parses the text that `as_text()` gives for a compiled program."""
    computations: dict[str, Computation] = {}
    instructions: dict[str, Instruction] = {}
    current = entry = root = ""
    for line in text.splitlines():
        if header := _HEADER.match(line):
            current, instructions = header[2], {}
            entry = current if header[1] else entry
        elif found := _INSTRUCTION.match(line):
            is_root, name, shape, operation, arguments, attributes = found.groups("")
            instructions[name] = Instruction(name, _arrays(shape), operation, arguments, attributes)
            root = name if is_root else root
        elif line == "}" and current:
            computations[current] = Computation(instructions, root)
            current = ""
    if not entry:
        raise ValueError("the text has no ENTRY computation, so it is not a compiled program")
    return Module(computations, entry)
