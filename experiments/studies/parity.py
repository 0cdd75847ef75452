"""The dendrite paper's parity experiments, at the published size."""

from experiments.harness import study

SEQUENCES = ("parity1", "parity2")
# The dense engine takes seconds per epoch, so its studies have a lower cap.
DENSE_CAP = {"train.max_epochs": 20}
TEN_TASKS = {"task.num_tasks": 10, "model.kappa": 0.025}

MLP = {name: study(f"{name}_mlp", name, {"variants": "mlp"} | DENSE_CAP) for name in SEQUENCES}
TEN_TASKS_MLP = {
    name: study(f"{name}_ten_tasks_mlp", name, {"variants": "mlp"} | TEN_TASKS | DENSE_CAP)
    for name in SEQUENCES
}
U_U = {"variants": "u_u"}
RELU = study("parity1_relu", "parity1", U_U | DENSE_CAP | {"model.activation": "relu"})
COUPLED = study("parity1_coupled_decay", "parity1", U_U | DENSE_CAP | {"train.optimizer": "adam"})
