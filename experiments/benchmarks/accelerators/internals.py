"""All that this benchmark needs of the package's private code.

No public name gives a sweep's programs before they are compiled, which a device that is absent
requires.
"""

import math

import jax
import numpy as np

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.sweep.groups import inputs_of, survey
from adn_jax.sweep.program import Inputs, Program
from adn_jax.training.engines.sparse.portable import BLOCK_ROWS
from experiments.benchmarks.accelerators.workloads import Workload

__all__ = ["BLOCK_ROWS", "Program", "Sweep"]


class Sweep:
    """Holds a workload's runs, none of which stops early."""

    def __init__(self, workload: Workload) -> None:
        fixed = {"seeds": workload.width, "train.target_accuracy": None}
        fixed["train.engine"] = workload.engine
        self.study = check_config(adn.preset(workload.preset, workload.changes | fixed))
        [self.group] = survey(self.study, 0).groups

    def estimated_bytes(self) -> int:
        """Returns the memory that the package expects a run to need on the device."""
        return int(self.group.footprint.device)

    def program(self, width: int) -> Program:
        return Program(self.group.functions, self.group.example, width)

    def inputs(self, width: int) -> Inputs:
        """Stacks the inputs of the first `width` runs."""
        runs = [inputs_of(self.study, run, self.group) for run in self.group.runs[:width]]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *runs)

    def steps_per_epoch(self) -> int:
        first = inputs_of(self.study, self.group.runs[0], self.group)
        setup = self.group.functions.learner(first.traced).setup(first.tasks)
        return math.ceil(setup.protocol.capacity(first.tasks) / setup.batch_size)
