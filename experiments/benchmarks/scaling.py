"""Cost against width, tasks, seeds, κ and probes, on Parity1 U_U."""

from typing import Any

from experiments.benchmarks.processes import kept, on_every_core, whole_run
from experiments.benchmarks.workloads import U_U
from experiments.output import publish

FIXED = U_U | {"train.target_accuracy": None, "train.max_epochs": 3}
LONGER = FIXED | {"train.max_epochs": 8, "seeds": 8}
_MANY = {"task.supports": "random", "task.context_size": 2000, "task.task_vector_size": 2000}
_MANY |= {"model.segments": 4, "model.hidden": "512,512", "model.kappa": 20 / 512}
SWEEPS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    **{
        f"width {width:,}": (FIXED | {"model.hidden": [width] * 2, "model.kappa": 20 / width}, {})
        for width in (512, 2048, 4096, 8192)
    },
    **{f"{n} tasks, width 512": (FIXED | _MANY | {"task.num_tasks": n}, {}) for n in (4, 20, 100)},
    "20 seeds": (FIXED | {"seeds": 20}, {}),
    "no C++ kernels": (FIXED, {"ADN_JAX_KERNELS": "off"}),
    "8 seeds, 8 epochs a task": (LONGER, {}),
    "the same with probes": (LONGER | {"record.probes": "activations,gates,movement"}, {}),
}
KAPPAS = (0.01, 0.1, 0.3, 1.0)


def sweep_row(name: str, changes: dict[str, Any], options: dict[str, Any]) -> list[Any]:
    own = kept(name, lambda: whole_run("parity1", changes, **options))
    times = (f"{own[key]:.1f}" for key in ("seconds", "compile_seconds", "peak_gb"))
    return [name, own["epochs"], *times, own["compilations"]]


def epoch_seconds(kappa: float, engine: str, kernels: str) -> str:
    arguments = "parity1", U_U | {"model.kappa": kappa, "train.engine": engine}, 2000
    name = f"κ {kappa}, {engine}, kernels {kernels}"
    own = kept(name, lambda: on_every_core("ours.time_epoch", *arguments, ADN_JAX_KERNELS=kernels))
    return f"{own['epoch_seconds']:.2f}"


def main() -> None:
    header = ["Change", "Epochs", "Seconds", "Of that compiling", "Peak GB", "Programs compiled"]
    publish("performance", "scaling", [header, *(sweep_row(n, *own) for n, own in SWEEPS.items())])
    engines = {
        "sparse": ("sparse", "on"),
        "sparse, pure JAX": ("sparse", "off"),
        "dense": ("dense", "on"),
    }
    rows = [[name, *(epoch_seconds(k, *own) for k in KAPPAS)] for name, own in engines.items()]
    publish("performance", "kappa", [["Engine", *(f"κ {k:.0%}" for k in KAPPAS)], *rows])
