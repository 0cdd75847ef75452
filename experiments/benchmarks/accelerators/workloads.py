"""The programs that are compiled and run."""

from typing import Any, NamedTuple

import jax
import numpy as np

import adn_jax as adn
from adn_jax.arithmetic import divide_up
from adn_jax.config.study import check_config
from adn_jax.sweep.groups import inputs_of, survey
from adn_jax.sweep.program import Inputs, Program


class Workload(NamedTuple):
    preset: str
    changes: dict[str, Any]
    width: int  # Runs side by side on the device.
    timed_epochs: int
    engine: str = "dense"


# The rate is data, so it changes neither the program nor its speed. A small one keeps a near-tie
# that picks another winner from growing into another run.
_PARITY = {"train.learning_rate": 5e-6}
WORKLOADS = {
    "ADN": Workload("parity1", _PARITY | {"variants": "u_u"}, 8, 5),
    "ADN, sparse": Workload("parity1", _PARITY | {"variants": "u_u"}, 8, 5, "sparse"),
    "MLP": Workload("parity1", _PARITY | {"variants": "mlp"}, 8, 5),
    "Modular": Workload("boolean_12", {"variants": "modular"}, 256, 500),
}


class Sweep:
    """A workload's runs. None of them stops early."""

    def __init__(self, workload: Workload) -> None:
        fixed = {"seeds": workload.width, "train.target_accuracy": None}
        fixed["train.engine"] = workload.engine
        self.study = check_config(adn.preset(workload.preset, workload.changes | fixed))
        [self.group] = survey(self.study, 0).groups

    def program(self, width: int) -> Program:
        return Program(self.group.functions, self.group.example, width)

    def inputs(self, width: int) -> Inputs:
        """Of the first `width` runs, stacked."""
        runs = [inputs_of(self.study, run, self.group) for run in self.group.runs[:width]]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *runs)

    def steps_per_epoch(self) -> int:
        first = inputs_of(self.study, self.group.runs[0], self.group)
        setup = self.group.functions.learner(first.traced).setup(first.tasks)
        return divide_up(setup.protocol.capacity(first.tasks), setup.batch_size)
