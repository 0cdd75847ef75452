"""Counts the bytes that the kernels of one training step read and write."""

import re
from typing import NamedTuple

from experiments.benchmarks.accelerators.hlo import Computation, Instruction, Module

_VIEWS = {"bitcast", "get-tuple-element", "tuple", "opt-barrier"}
# A TPU fetches operands ahead of a kernel. They are counted once, with that kernel.
_PREFETCHES = {"copy-start", "copy-done", "slice-start", "slice-done", "async-start", "async-done"}
_NOT_KERNELS = {"parameter", "constant", "after-all"} | _VIEWS | _PREFETCHES
_NO_WORK = re.compile(r'custom_call_target="(ConcatBitcast|AllocateBuffer|AssumeGather\w*)"')
_SLICES = {"gather", "slice", "dynamic-slice"}
_UPDATE_OPERAND = {"dynamic-update-slice": 1, "scatter": 2}
# In these operations, each entry of the result needs at most one entry of each operand.
_ENTRY_BY_ENTRY = _SLICES | {
    *("bitcast", "reshape", "transpose", "copy", "convert", "broadcast", "select", "compare"),
    *("add", "subtract", "multiply", "divide", "negate", "maximum", "minimum", "and", "or"),
}
_GRADIENT = "transpose(jvp("  # JAX puts this in the names of a backward pass's operations.


class Kernel(NamedTuple):
    name: str
    bytes: float
    launches: float = 1


def _updated_entries(computation: Computation, update: Instruction) -> int:
    values = update.operands[_UPDATE_OPERAND[update.operation]]
    return computation.instructions[values].size


def _entries_used(
    module: Module, computation: Computation, user: Instruction, position: int, wanted: int
) -> int:
    """Counts the entries of an operand that `user` reads to give `wanted` entries."""
    whole = computation.instructions[user.operands[position]].size
    if user.operation == "fusion":
        fused = module.callee(user, "calls")
        return _entries_needed(module, fused)[fused.parameter(position).name]
    if user.operation == "dynamic-update-slice" and position == 0:
        return 0
    if user.operation == "scatter" and position == 0:
        return min(whole, _updated_entries(computation, user))
    is_index = user.operation in _SLICES and position > 0
    if user.operation in _ENTRY_BY_ENTRY and not is_index:
        return min(whole, wanted)
    return whole


def _uses(
    module: Module, computation: Computation, user: Instruction, wanted: int
) -> dict[str, int]:
    """Counts the entries read of each operand. One that is passed twice is read once."""
    uses = dict.fromkeys(user.operands, 0)
    for position, name in enumerate(user.operands):
        uses[name] = max(uses[name], _entries_used(module, computation, user, position, wanted))
    return uses


def _entries_needed(module: Module, fused: Computation) -> dict[str, int]:
    """Counts the entries needed of each value in a fused kernel, from its result backwards."""
    needed = dict.fromkeys(fused.instructions, 0)
    needed[fused.root] = fused.instructions[fused.root].size
    for user in reversed(fused.instructions.values()):
        for name, used in _uses(module, fused, user, needed[user.name]).items():
            needed[name] = min(needed[name] + used, fused.instructions[name].size)
    return needed


def _bytes_written(module: Module, computation: Computation, result: Instruction) -> float:
    if result.operation == "fusion":
        fused = module.callee(result, "calls")
        return _bytes_written(module, fused, fused.instructions[fused.root])
    if result.operation in ("tuple", "bitcast"):
        parts = [computation.instructions[name] for name in result.operands]
        return sum(_bytes_written(module, computation, part) for part in parts)
    if result.operation in _UPDATE_OPERAND and _is_in_place(computation, result):
        return _updated_entries(computation, result) * result.results[0].item_bytes
    if "cublas" in result.attributes and len(result.results) > 1:  # The last is scratch space.
        return sum(array.size * array.item_bytes for array in result.results[:-1])
    return result.bytes


def _is_in_place(computation: Computation, update: Instruction) -> bool:
    """Says whether an update is in place, which it is not if its kernel also fills the array."""
    target = computation.instructions[update.operands[0]]
    while target.operation == "bitcast" or target.operation in _UPDATE_OPERAND:
        target = computation.instructions[target.operands[0]]
    return target.operation != "broadcast"


def _bytes_read(module: Module, computation: Computation, kernel: Instruction) -> float:
    read = 0.0
    for name, entries in _uses(module, computation, kernel, kernel.size).items():
        operand = computation.instructions[name]
        read += operand.bytes * entries / max(operand.size, 1)
    return read


def _passes(module: Module, loop: Instruction, unknown: float) -> float:
    """Counts the passes of a loop inside the step, or returns `unknown` if the data decides."""
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop.attributes)
    if known:
        return int(known[1])
    # A TPU's program does not say, but its counters run from zero up to a constant.
    condition = module.callee(loop, "condition")
    test = condition.instructions[condition.root]
    if "direction=LT" not in test.attributes:
        return unknown
    bound = condition.instructions[test.operands[1]]
    is_constant = bound.operation == "constant" and bound.arguments.isdigit()
    return int(bound.arguments) if is_constant else unknown


def kernels(module: Module, computation: Computation, blocks: float) -> list[Kernel]:
    """Lists the kernels that one pass through `computation` launches."""
    found = []
    for instruction in computation.instructions.values():
        if instruction.operation in _NOT_KERNELS or _NO_WORK.search(instruction.attributes):
            continue
        if instruction.operation == "while":
            passes = _passes(module, instruction, blocks)
            for kernel in kernels(module, module.callee(instruction, "body"), blocks):
                found.append(Kernel(kernel.name, passes * kernel.bytes, passes * kernel.launches))
        elif instruction.operation == "call":
            found += kernels(module, module.callee(instruction, "to_apply"), blocks)
        elif instruction.operation == "conditional":  # Its costliest branch counts.
            names = instruction.callees("(?:branch_computations|true_computation)")
            names += instruction.callees("false_computation")
            branches = [kernels(module, module.computations[name], blocks) for name in names]
            found += max(branches, key=total_bytes)
        else:
            read = _bytes_read(module, computation, instruction)
            written = _bytes_written(module, computation, instruction)
            found.append(Kernel(instruction.name, read + written))
    return found


def total_bytes(launched: list[Kernel]) -> float:
    return sum(kernel.bytes for kernel in launched)


def _takes_gradients(module: Module, computation: Computation) -> bool:
    for instruction in computation.instructions.values():
        if _GRADIENT in instruction.attributes:
            return True
        inner = instruction.callees("(?:body|calls)")
        if any(_takes_gradients(module, module.computations[name]) for name in inner):
            return True
    return False


def _training_loop(module: Module, computation: Computation) -> Computation:
    bodies = [module.callee(loop, "body") for loop in computation.with_operation("while")]
    training = [body for body in bodies if _takes_gradients(module, body)]
    if len(training) != 1:
        raise LookupError(f"expected one loop that takes gradients, but found {len(training)}")
    return training[0]


def step_kernels(module: Module, blocks: float = 1) -> list[Kernel]:
    """Lists a step's kernels, in a program that loops over epochs, steps and `blocks` of rows."""
    epoch = _training_loop(module, module.computations[module.entry])
    return kernels(module, _training_loop(module, epoch), blocks)
