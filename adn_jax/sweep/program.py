"""A learner's functions, compiled for a wave of runs that train side by side on one device."""

import functools
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.array_types import Array, Device
from adn_jax.core import Learner
from adn_jax.models import Variables
from adn_jax.strategies.base import Memory
from adn_jax.tasks import Tasks
from adn_jax.training import checks, loop
from adn_jax.training.recording import Probe, Readings, Snapshot
from adn_jax.training.setup import Setup
from adn_jax.training.state import EpochInfo, State

MOST_EPOCHS_A_CHUNK = 1024
References = tuple[chex.ArrayTree, ...]  # There is one for each probe.
Held = tuple[State, References]  # A device holds this of each run.
# A warm start's variables, and the states of its strategy and its inference, each or None.
Warm = tuple[Variables, Memory, Any]
_DONATING = ("advance", "end_task", "start_next")


class Inputs(NamedTuple):
    """All that differs between the runs of one program."""

    key: Array
    traced: Mapping[str, chex.Numeric]  # By config key.
    tasks: Tasks


class Functions(NamedTuple):
    """Pure functions of one run, between which Python can log and save."""

    learner: Callable[[Mapping[str, chex.Numeric]], Learner]
    probes: Sequence[Probe]
    chunk_epochs: int

    def start(
        self,
        inputs: Inputs,
        is_padding: jax.Array,
        warm: Warm | None = None,
        is_checked: bool = False,
    ) -> Held:
        checks.check_tasks(inputs.tasks)
        learner = self.learner(inputs.traced)
        key = jnp.asarray(inputs.key)
        variables, *states = warm or (None, None, None)
        state = learner.call(loop.init, inputs.tasks, key, variables, is_checked, *states)
        references = tuple(probe.reference(state.variables) for probe in self.probes)
        return state.replace(task_done=is_padding, finished=is_padding), references

    def advance(self, state: State, inputs: Inputs, epochs: jax.Array) -> tuple[State, EpochInfo]:
        learner = self.learner(inputs.traced)
        return learner.call(loop.advance, inputs.tasks, state, epochs, self.chunk_epochs)

    def end_task(self, state: State, inputs: Inputs) -> State:
        return self.learner(inputs.traced).call(loop.end_task, inputs.tasks, state)

    def start_next(self, state: State, inputs: Inputs) -> State:
        return self.learner(inputs.traced).call(loop.start_next, inputs.tasks, state)

    def read(self, when: str, state: State, inputs: Inputs, references: References) -> Readings:
        def read_all(setup: Setup) -> Readings:
            readings: Readings = {}
            for probe, reference in zip(self.probes, references, strict=True):
                if probe.when == when:
                    readings |= probe.read(Snapshot(setup, state, reference, setup.evaluate))
            return {name: jnp.asarray(value) for name, value in readings.items()}

        return self.learner(inputs.traced).call(read_all, inputs.tasks)


def _if_task_done(function: Callable[[State, Inputs], State]) -> Callable[[State, Inputs], State]:
    """Applies `function` only to those runs of a wave that have reached the end of a task."""

    def for_one_run(state: State, inputs: Inputs) -> State:
        return jax.lax.cond(state.task_done, function, lambda same, _: same, state, inputs)

    return for_one_run


def _across_runs(function: Callable[..., Any], width: int) -> Callable[..., Any]:
    """Gives all arguments and results a leading axis of runs."""

    def for_a_wave(*arguments: Any) -> Any:
        if width > 1:
            return jax.vmap(function)(*arguments)
        # Without vmap, loops and conditions really skip work.
        result = function(*jax.tree.map(lambda leaf: leaf[0], arguments))
        return jax.tree.map(lambda leaf: leaf[None], result)

    return for_a_wave


def _cpu_options(uses_all_cores: bool) -> dict[str, Any]:
    """Returns the compiler options that suit a CPU, where XLA_FLAGS does not set them."""
    options: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        # More optimisation would cost compile time, and make no engine faster.
        "xla_backend_optimization_level": 1,
        "xla_llvm_disable_expensive_passes": True,
        # XLA would set LLVM up for each of 32 parts, though the workers compile side by side.
        "xla_cpu_parallel_codegen_split_count": 2,
    }
    if uses_all_cores:
        options["xla_cpu_multi_thread_eigen"] = False
    flags = os.getenv("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in flags}


@functools.lru_cache(maxsize=32)
def _kept(identity: Hashable) -> dict[Hashable, jax.stages.Compiled]:
    """Keeps executables for the next sweep, since tracing takes seconds even with JAX's cache."""
    return {}


class Program:
    """The functions for waves of one width. Tasks and rates are data, so each compiles once.

    Args:
        example, held: the shapes of one run's inputs and state.
        uses_all_cores: whether the workers leave no core for a second thread in a product.
        kept_as: programs with an equal value here share their executables.
    """

    def __init__(
        self,
        functions: Functions,
        example: Inputs,
        held: Held,
        width: int,
        uses_all_cores: bool = False,
        kept_as: Hashable = None,
    ) -> None:
        self.width = width
        self.uses_all_cores = uses_all_cores
        self.chunk_epochs = functions.chunk_epochs
        self.moments = sorted({probe.when for probe in functions.probes})
        guarded = _if_task_done if width > 1 else lambda function: function
        no, epochs = np.False_, np.int32(0)
        self.template = held
        state, references = self.template
        # Those that take longest to compile come first.
        self._functions: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {
            "advance": (functions.advance, (state, example, epochs)),
            "start": (functools.partial(functions.start, is_checked=True), (example, no, None)),
            **{
                f"read_{when}": (
                    functools.partial(functions.read, when),
                    (state, example, references),
                )
                for when in self.moments
            },
            "end_task": (guarded(functions.end_task), (state, example)),
            "start_next": (guarded(functions.start_next), (state, example)),
        }
        for name, (function, arguments) in self._functions.items():
            self._functions[name] = function, jax.tree.map(self._of_a_wave, arguments)
        self._compiled = {} if kept_as is None else _kept((kept_as, width, uses_all_cores))
        self._locks: dict[Hashable, threading.Lock] = {}

    def _of_a_wave(self, leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.width, *leaf.shape), leaf.dtype)

    def lower(self, name: str, device: Device, arguments: Any = None) -> jax.stages.Lowered:
        """Lowers one function for a device, which need not be able to run it."""
        function, example = self._functions[name]
        sharding = jax.sharding.make_single_device_sharding(device)

        def abstract(leaf: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

        donates = name in _DONATING
        jitted = jax.jit(
            _across_runs(function, self.width),
            donate_argnums=(0,) if donates else (),
            keep_unused=donates,  # An optimiser state that is reset can then reuse its buffers.
        )
        return jitted.lower(*jax.tree.map(abstract, arguments or example))

    def compile_what_is_left(self, device: Device) -> None:
        """Compiles each function that no other worker is compiling."""
        for name, (_, example) in self._functions.items():
            key = _key(name, device, example)
            if not self._locks.setdefault(key, threading.Lock()).locked():
                self._executable(key, name, device)

    def __call__(self, name: str, device: Device, *arguments: Any) -> Any:
        return self._executable(_key(name, device, arguments), name, device, arguments)(*arguments)

    def _executable(
        self, key: Hashable, name: str, device: Device, arguments: Any = None
    ) -> jax.stages.Compiled:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._compiled:
                options = _cpu_options(self.uses_all_cores) if device.platform == "cpu" else None
                self._compiled[key] = self.lower(name, device, arguments).compile(options)
        return self._compiled[key]


def _key(name: str, device: Device, arguments: Any) -> Hashable:
    """Identifies an executable. Types count, since a strategy's Python 0 may become a float."""
    leaves, structure = jax.tree.flatten(arguments)
    return name, device, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
