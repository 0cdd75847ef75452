"""What is timed."""

from typing import Any, NamedTuple

import adn_jax as adn
from adn_jax.config.learners import build_learner
from adn_jax.config.settings import Settings
from adn_jax.config.study import check_config
from experiments.benchmarks.processes import kept, median_of, whole_run


class Workload(NamedTuple):
    preset: str
    changes: dict[str, Any]
    skipped: int | None = None  # The epochs after which an epoch's own time is taken, if it is.
    repeats: int = 1


SETTLED_AFTER = 200  # Epochs of Modular Addition, after which few neurons still fire.
PARITY = "Parity1 U_U, 8 seeds"
MODULAR = "Modular nets, 1,024 seeds"
ADDITION = {
    "c_c": "Modular Addition C_C, 2 seeds of 250 epochs",
    "mlp": "Modular Addition MLP, 2 seeds of 250 epochs",
}
_FIRST_SUM = {"seeds": 2, "task.primes": 113, "train.max_epochs": 250}
U_U = {"variants": "u_u", "seeds": 2}
WORKLOADS = {
    PARITY: Workload("parity1", U_U | {"seeds": 8}, repeats=3),
    "Parity1, 10 tasks, κ 2.5%, 2 seeds": Workload(
        "parity1", U_U | {"task.num_tasks": 10, "model.kappa": 0.025}
    ),
    "Parity1, width 8,192, 20 winners, 2 seeds": Workload(
        "parity1", U_U | {"model.hidden": "8192,8192", "model.kappa": 20 / 8192}
    ),
    ADDITION["c_c"]: Workload(
        "modular_addition", _FIRST_SUM | {"variants": "c_c", "model.segments": 4}, SETTLED_AFTER
    ),
    ADDITION["mlp"]: Workload("modular_addition", _FIRST_SUM | {"variants": "mlp"}, SETTLED_AFTER),
    "Parity1 MLP, 2 seeds": Workload("parity1", {"variants": "mlp", "seeds": 2}),
    MODULAR: Workload("boolean_12", {"variants": "modular", "seeds": 1024}),
}


def our_run(name: str) -> dict[str, Any]:
    work = WORKLOADS[name]
    return kept(name, lambda: median_of(work.repeats, lambda: whole_run(*work[:3])))


class FirstRun(NamedTuple):
    settings: Settings
    tasks: adn.tasks.Tasks
    model: Any
    learner: adn.Learner


def first_run(preset: str, changes: dict[str, Any]) -> FirstRun:
    study = check_config(adn.preset(preset, changes))
    run = study.runs()[0]
    settings = study.settings(run.condition)
    tasks = study.tasks(settings, run)
    model = study.model(settings, run.condition, tasks)
    return FirstRun(settings, tasks, model, build_learner(settings, model))
