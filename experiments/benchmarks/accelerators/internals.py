"""All that this benchmark needs of the package's private code.

It times the very programs that `adn run` trains a wave with, and no public name gives those.
"""

import math

import jax
import numpy as np

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.sweep.groups import group_runs, inputs_of
from adn_jax.sweep.program import Inputs, Program
from experiments.benchmarks.accelerators.workloads import Workload


class Sweep:
    """Holds a workload's runs, none of which stops early."""

    def __init__(self, workload: Workload) -> None:
        fixed = {"seeds": workload.width, "train.target_accuracy": None}
        fixed["train.engine"] = workload.engine
        self.study = check_config(adn.preset(workload.preset, workload.changes | fixed))
        [self.group], _ = group_runs(self.study)

    def estimated_bytes(self) -> int:
        """Returns the memory that the package expects a run to need on the device."""
        return int(self.group.footprint.device_bytes)

    def compile(self, name: str, width: int, device: jax.Device) -> jax.stages.Compiled:
        """Compiles `start` or `advance` for a wave of `width` runs."""
        program = Program(self.group.functions, self.group.example, self.group.held, width)
        return program.lower(name, device).compile()

    def inputs(self, width: int) -> Inputs:
        """Stacks the inputs of the first `width` runs."""
        keys = self.group.example.traced
        runs = [inputs_of(run, self.study.tasks(run), keys) for run in self.group.runs[:width]]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *runs)

    def steps_per_epoch(self) -> int:
        setup = self.group.setup
        return math.ceil(setup.protocol.capacity(setup.tasks) / setup.batch_size)
