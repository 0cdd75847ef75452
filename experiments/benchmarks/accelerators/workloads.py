"""The programs that are checked and timed."""

from typing import Any, NamedTuple


class Workload(NamedTuple):
    preset: str
    changes: dict[str, Any]
    width: int  # This many runs train side by side on the device.
    timed_epochs: int
    engine: str = "dense"


# The rate is data, so it changes neither the program nor its speed. A small one keeps a near-tie
# that picks another winner from growing into another run.
_PARITY = {"train.learning_rate": 5e-6}
WORKLOADS = {
    "ADN": Workload("parity1", _PARITY | {"variants": "u_u"}, 8, 5),
    "ADN, sparse": Workload("parity1", _PARITY | {"variants": "u_u"}, 8, 5, "sparse"),
    "MLP": Workload("parity1", _PARITY | {"variants": "mlp"}, 8, 5),
    "Modular": Workload("boolean_12", {"variants": "modular"}, 1024, 500),
}
