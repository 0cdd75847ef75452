"""Compiles a sweep's programs for a device, and reads their costs from the compiler."""

import os
from typing import NamedTuple

import jax

from experiments.benchmarks.accelerators import hlo, traffic
from experiments.benchmarks.accelerators.internals import Program

Executables = dict[str, jax.stages.Compiled]


class Compilation(NamedTuple):
    """The seconds are the processor's, for all programs. The bytes are per run."""

    compile_seconds: float
    memory_bytes: float  # This is for the program that needs most.
    largest_program: str
    step_bytes: float
    step_kernels: int


def _processor_seconds() -> float:
    """Includes the seconds of child processes, since the GPU's assembler is one."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def memory_bytes(executable: jax.stages.Compiled) -> int:
    memory = executable.memory_analysis()
    assert memory is not None
    new_results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + new_results + memory.temp_size_in_bytes


def compile_all(
    program: Program, device: jax.Device, blocks: float
) -> tuple[Executables, Compilation]:
    reads = [f"read_{when}" for when in program.moments]
    names = ["start", "advance", "end_task", "start_next", *reads]
    started = _processor_seconds()
    executables = {name: program.lower(name, device).compile() for name in names}
    seconds = _processor_seconds() - started
    memory = {name: memory_bytes(executable) for name, executable in executables.items()}
    largest = max(memory, key=memory.__getitem__)
    step = traffic.step_kernels(hlo.parse(executables["advance"].as_text() or ""), blocks)
    return executables, Compilation(
        compile_seconds=round(seconds, 1),
        memory_bytes=round(memory[largest] / program.width),
        largest_program=largest,
        step_bytes=round(traffic.total_bytes(step) / program.width),
        step_kernels=round(sum(kernel.launches for kernel in step)),
    )
