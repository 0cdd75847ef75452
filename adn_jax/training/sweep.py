"""From one run to a wave of runs: `vmap` within a device, `shard_map` across devices."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from adn_jax.training.learner import Run
from adn_jax.training.loop import Loop, State
from adn_jax.training.recording import Probe, Readings, Snapshot

RUNS = PartitionSpec("runs")
PRECISIONS = {"float32": "highest", "bfloat16": "bfloat16"}


class Layout(NamedTuple):
    """A wave has `runs_per_device` runs on each of `devices`."""

    devices: tuple[Any, ...]
    runs_per_device: int

    @property
    def size(self) -> int:
        return len(self.devices) * self.runs_per_device

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("runs",)), RUNS)

    def place(self, runs: Sequence[Any]) -> Any:
        """Stacks `size` pytrees on the devices. Each host builds only its own shards."""

        def stack(*leaves: Any) -> jax.Array:
            shape = (len(leaves), *np.shape(leaves[0]))

            def shard(index: Any) -> np.ndarray:
                return np.stack(leaves[index[0]])

            return jax.make_array_from_callback(shape, self.sharding, shard)

        return jax.tree.map(stack, *runs)


def fetch(tree: Any) -> Any:
    """A wave's arrays as NumPy, on every host."""
    if jax.process_count() > 1:
        return multihost_utils.process_allgather(tree, tiled=True)
    # Copied, since on CPU a view would pin a buffer that the next chunk wants to reuse.
    return jax.tree.map(np.array, tree)


def _compiler_options(layout: Layout, brief: bool) -> dict[str, Any]:
    """What suits a CPU, where the user's XLA_FLAGS do not say otherwise."""
    if layout.devices[0].platform != "cpu":
        return {}
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if brief or layout.runs_per_device > 1:  # On CPU only tiny nets are vmapped.
        options["xla_backend_optimization_level"] = 1
    if len(layout.devices) == jax.device_count() > 1:  # Every core has work of its own.
        options["xla_cpu_multi_thread_eigen"] = False
    return {name: own for name, own in options.items() if name not in os.getenv("XLA_FLAGS", "")}


def across_runs(
    function: Callable[..., Any],
    layout: Layout,
    precision: str = "float32",
    donate: bool = False,
    brief: bool = False,
) -> Any:
    """Compiles a function of one run for a wave. All arguments get a leading run axis.

    A `brief` function takes longer to optimise than to run, so on CPU it is optimised less.
    """

    @functools.wraps(function)
    def on_device(*arguments: Any) -> Any:
        # TPUs and recent GPUs round products by default, which changes κWTA's winners.
        with jax.default_matmul_precision(PRECISIONS[precision]):
            if layout.runs_per_device > 1:
                return jax.vmap(function)(*arguments)
            # Without vmap, loops and conditions really skip work.
            result = function(*jax.tree.map(lambda leaf: leaf[0], arguments))
            return jax.tree.map(lambda leaf: leaf[None], result)

    sharded = jax.shard_map(
        on_device, mesh=layout.sharding.mesh, in_specs=RUNS, out_specs=RUNS, check_vma=False
    )
    return jax.jit(
        sharded,
        donate_argnums=(0,) if donate else (),
        keep_unused=donate,  # An optimiser state that is reset can then reuse its buffers.
        compiler_options=_compiler_options(layout, brief),
    )


class Carry(NamedTuple):
    """All of a run's state on the device."""

    state: State
    references: tuple[Any, ...]  # One per probe.


class Program:
    """A `Loop` and its probes, compiled for waves. Tasks and rates are data, so once is enough."""

    def __init__(
        self, loop: Loop, probes: Sequence[Probe], layout: Layout, precision: str = "float32"
    ) -> None:
        self.loop, self.probes, self.layout = loop, tuple(probes), layout
        lift = functools.partial(across_runs, layout=layout, precision=precision)
        self.start = lift(self.start_one, brief=True)
        self.advance = lift(loop.advance, donate=True)
        self.close = lift(loop.close, donate=True)
        self.open_next = lift(loop.open_next, donate=True)
        self.read = {
            when: lift(functools.partial(self._read_one, when))
            for when in sorted({probe.when for probe in probes})
        }

    def start_one(self, run: Run, is_padding: jax.Array) -> Carry:
        state = self.loop.start(run)
        position = state.position._replace(paused=is_padding, finished=is_padding)
        references = tuple(probe.reference(state.trainee.variables) for probe in self.probes)
        return Carry(state._replace(position=position), references)

    def _read_one(self, when: str, carry: Carry, run: Run) -> Readings:
        learner, state = self.loop.learner(run), carry.state
        tasks_per_stage = run.tasks.num_tasks // self.loop.protocol.stages(run.tasks)
        seen = (state.position.stage + 1) * tasks_per_stage
        readings: Readings = {}
        for probe, reference in zip(self.probes, carry.references, strict=True):
            if probe.when == when:
                readings |= probe.read(Snapshot(learner, state.trainee, seen, reference))
        return {name: jnp.asarray(value) for name, value in readings.items()}
