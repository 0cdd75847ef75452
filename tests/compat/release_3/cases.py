"""The configs behind the folders in tests/data/release_3.

Data files are named relative to the working directory.
"""

import numpy as np
import optax

from ..fixtures import SHORT, SUMS, TEST_DATA, Case, Release
from ..release_2 import cases as release_2

DATA = TEST_DATA / "release_3"

_TABLE = SHORT | {
    "variants": ("u_u",),
    "task.files": ("sites.csv",),
    "task.task_column": "site",
    "task.scenario": "domain",
    "task.inference": "subspaces",
    "task.subspace_centres": 2,
    "task.subspace_directions": 1,
    "task.standardise": True,
    "task.context_size": 6,
    "task.task_vector": "none",
    "task.vector_ones": 2,
    "model.hidden": (16,),
    "model.kappa": 0.25,
    "model.dendrite_sparsity": 0.0,
}
_ROWS = np.random.RandomState(0).normal(size=(80, 3))
_FAR_APART = [(_ROWS + shift, _ROWS[:, 0] > 0) for shift in (-4, 4)]
_UNDER_SI = SUMS | {"train.strategy": ("si",)}

CASES = {
    "sparse": Case(
        "demo",
        SUMS
        | {
            "train.engine": "sparse",
            "train.strategy": ("protect",),
            "record.probes": ("activations", "movement"),
        },
        unbegun=1,
    ),
    "dense": Case(
        "demo",
        SUMS
        | {
            "train.strategy": ("ewc", "xdg"),
            "train.ewc_strength": 10.0,
            "train.xdg_fraction": 0.25,
            "train.engine": "dense",
        },
    ),
    "fused": Case(
        "boolean_12",
        {
            "variants": ("shared",),
            "model.module_hidden": 3,
            "model.slots": (4, 2),
            "train.max_epochs": 8,
            "train.engine": "fused",
        },
        unbegun=1,
    ),
    "stream": Case(
        "demo",
        SUMS
        | {
            "train.protocol": "stream",
            "train.strategy": ("reservoir",),
            "train.replay_capacity": 8,
            "record.test_every": 1,
        },
        stop_step=2,
        correction="a stream finds its own tasks",
    ),
    "clusters": Case(
        "own_data",
        _TABLE
        | {
            "task.source": _FAR_APART,
            "task.files": (),
            "task.task_column": None,
            "task.context": "clustered",
        },
        correction="a task is inferred without cancellation",
    ),
    "buffer": Case("demo", SUMS | {"train.strategy": ("derpp",), "train.replay_capacity": 8}),
    "table": Case("own_data", _TABLE, correction="ids are left out"),
    "warm_start": Case(
        "demo",
        _UNDER_SI | {"task.num_tasks": 3, "train.init_from": "../source/folder"},
        stop_step=1,
    ),
    "own_objects": Case(
        "own_data",
        release_2.CASES["own_objects"].changes
        | {"train.optimizer": optax.sgd(0.1, momentum=0.9), "task.standardise": False},
    ),
    # This release took up a folder of format 2, and finished its seed 1 under the old rules.
    "migrated": release_2.CASES["class_split"]._replace(
        stopped_seed=2, inputs="../release_2/inputs", begun_as="release_2/class_split"
    ),
}
FINISHED_CONFIGS = {"source": ("demo", _UNDER_SI | {"seeds": 2})}

RELEASE = Release(DATA, CASES, tuple(FINISHED_CONFIGS))
