"""Writes tests/data/release_3, with the code of commit 96c1d23. From the repository's root:

    git worktree add ../release 96c1d23
    pip install --no-deps --target ../installed ../release
    JAX_PLATFORMS=cpu PYTHONPATH=../installed:tests python -P -m compat.release_3.make

Unlike the tests, this uses that commit's internals.
"""

import contextlib
import dataclasses

import numpy as np
import pandas as pd

from adn_jax.config.presets import PRESETS
from adn_jax.sweep.runner import Options

from .. import making, making_folders, surface
from .cases import DATA, FINISHED_CONFIGS, RELEASE

COMMIT = "96c1d23"
METHODS = {
    "Learner": (
        *("init", "step", "epoch", "next_task", "train"),
        *("evaluate", "loss", "predict", "probe"),
    ),
    "Results": (
        *("select", "setting", "arrays", "variables", "model", "predictor", "tasks"),
        *("best", "compare", "to_dataframe"),
    ),
    "Predictor": ("__call__", "classify", "export"),
    "State": ("replace", "with_params", "params"),
    "Snapshot": ("per_task", "mean_activations"),
    "tasks.Tasks": ("batch", "model_inputs", "replace"),
    "probes.Circuit": ("__call__", "formulas", "verilog", "blif", "logic"),
}
# Users read these classes and never build them, so only the fields in the manual are promised.
FIELDS = {
    "Learner": ("engine", "engine_note"),
    "Results": ("config", "environment", "runs"),
    "State": (
        *("variables", "opt_state", "strategy_state", "inference", "starts"),
        *("task", "epoch", "task_done", "finished", "diverged"),
    ),
    "Snapshot": ("variables", "state", "tasks", "reference", "layers"),
    "strategies.Lesson": (
        *("tasks", "task", "key", "batch_size", "loss", "masks", "layers", "win_rates", "logits"),
        *("batch", "batch_logits", "batch_activations"),
    ),
    "models.TracedLayer": (
        *("name", "units", "is_head", "kernel", "bias", "segments", "gating", "winners"),
        *("readers", "activations"),
    ),
}


def write_inputs(folder):
    rng = np.random.RandomState(0)
    x, site = rng.normal(size=(120, 3)), rng.randint(2, size=120)
    table = pd.DataFrame(10 * (x + 4 * site[:, None]), columns=["rain", "sun", "wind"]).round(2)
    table["site"] = np.array(["coast", "hill"])[site]
    table["label"] = np.where(x[np.arange(120), site] > 0, "good", "poor")
    table.to_csv(folder / "sites.csv", index=False)


def write_surface():
    names = making.signatures(METHODS, only_read=FIELDS)
    content = making.described_surface(names, dataclasses.asdict(Options()), PRESETS)
    content["commands"] |= {name: making.command_flags(name) for name in ("predict", "export")}
    for owner, fields in FIELDS.items():
        assert all(surface.has_attribute(surface.resolve(owner), field) for field in fields)
    making.write_json(DATA / "surface.json", content | {"fields": FIELDS})


def main():
    making.start_afresh(DATA, COMMIT)
    write_inputs(DATA / "inputs")
    write_surface()
    making_folders.write_folders(RELEASE, FINISHED_CONFIGS)
    with contextlib.chdir(DATA / "inputs"):
        making.write_probe_readings(DATA / "sparse")
    making_folders.forget_place_of_data(DATA)


if __name__ == "__main__":
    main()
