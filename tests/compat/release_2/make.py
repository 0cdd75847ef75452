"""Writes tests/data/release_2, with the code of commit 5ed0c04. From the repository's root:

    git worktree add ../release 5ed0c04
    pip install --no-deps --target ../installed ../release
    JAX_PLATFORMS=cpu PYTHONPATH=../installed:tests python -P -m compat.release_2.make

Unlike the tests, this uses that commit's internals.
"""

# Ruff would sort these imports by whether today's package still has the modules.
# isort: skip_file
import contextlib
import dataclasses
import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from adn_jax.config.presets import PRESETS
from adn_jax.sweep.options import Options

from .. import making, making_folders, surface
from ..making import write_json
from ..programs import run_program
from .cases import DATA, FINISHED_CONFIGS, FOLDERS_OF_PROGRAMS, RELEASE, SMALLER

COMMIT = "5ed0c04"
METHODS = {
    "Learner": (
        "init",
        "step",
        "epoch",
        "next_task",
        "train",
        "evaluate",
        "loss",
        "predict",
        "probe",
    ),
    "Results": (
        "select",
        "setting",
        "arrays",
        "variables",
        "model",
        "tasks",
        "best",
        "compare",
        "to_dataframe",
    ),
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
        "variables",
        "opt_state",
        "strategy_state",
        "task",
        "epoch",
        "task_done",
        "finished",
        "diverged",
        "starts",
    ),
    "Snapshot": ("variables", "state", "tasks", "reference"),
}
# Each program is some blocks of one page. A page's first program sets the scene for its others.
PROGRAMS = {
    "readme": ("README.md", slice(None)),
    "usage": ("docs/usage.md", slice(None)),
    "comparing": ("docs/comparing.md", slice(None)),
    "modular": ("docs/modular.md", slice(None)),
    "extending": ("docs/extending.md", slice(0, 5)),
    "extending_run": ("docs/extending.md", slice(5, 6)),
    "extending_sweep": ("docs/extending.md", slice(6, None)),
    "core": ("docs/core.md", slice(0, 1)),
    "core_loop": ("docs/core.md", slice(1, 2)),
    "core_probes": ("docs/core.md", slice(2, 3)),
    "core_gradient": ("docs/core.md", slice(3, 4)),
    "core_convolution": ("docs/core.md", slice(4, 5)),
    "core_regression": ("docs/core.md", slice(5, None)),
}


def write_inputs(folder):
    rng = np.random.RandomState(0)
    for names, scale in ((("cat", "dog"), 1), (("ant", "bee"), 5)):
        x = rng.normal(size=(60, 3))  # 36 training rows, so the last batch is a short one.
        table = pd.DataFrame(scale * (x + 1), columns=["a", "b", "c"]).round(3)
        table["label"] = np.where(x[:, 0] > x[:, 1], *names)
        table.to_csv(folder / f"{'_'.join(names)}.csv", index=False)

    for classes in (4, 2, 3):
        centres = rng.normal(size=(classes, 3))
        arrays = {}
        for split, rows in (("train", 36), ("val", 12), ("test", 12)):
            labels = np.arange(classes, dtype=np.uint8).repeat(rows // classes)
            x = centres[labels] + 0.5 * rng.normal(size=(rows, 3))
            arrays |= {f"x_{split}": x.astype(np.float32), f"y_{split}": labels}
        np.savez(folder / f"sorted_{classes}.npz", **arrays)

    labels = rng.randint(0, 5, 100)
    x = (10 + 3 * rng.normal(size=(5, 2))[labels] + rng.normal(size=(100, 2))).round(2)
    table = pd.DataFrame({0: x[:, 0], 1: x[:, 1], 2: labels})
    table.to_csv(folder / "numbered_columns.csv", index=False)

    rows = []
    for bits in itertools.product((0, 1), repeat=4):
        total = bits[0] + 2 * bits[1] + bits[2] + 2 * bits[3]
        rows.append([*bits, total & 1, total >> 1 & 1, total >> 2])
    columns = ["x0", "x1", "x2", "x3", "y0", "y1", "y2"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "adder.csv", index=False)


def write_programs(folder):
    folder.mkdir()
    for name, (page, part) in PROGRAMS.items():
        blocks = making.python_blocks(COMMIT, page)[part]
        (folder / f"{name}.txt").write_text("\n\n".join(blocks), encoding="utf-8")


def write_results_of_programs(programs):
    """Keeps the folders that the manual's sweeps make, and what its programs find in them."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        run_program(programs / "usage.txt", SMALLER["usage"])
        objects, _ = run_program(programs / "extending.txt")
        run_program(programs / "extending_sweep.txt", SMALLER["extending_sweep"], objects)
        comparing, _ = run_program(programs / "comparing.txt", SMALLER["comparing"])
        for name in FOLDERS_OF_PROGRAMS:
            making_folders.keep_finished(Path("runs", name), DATA / name)
        shutil.copytree(DATA / "adder" / "folder", "runs/adder")
        modular, _ = run_program(programs / "modular.txt")
    answers = {
        "winners": {winner.label: winner.validation for winner in comparing["winners"]},
        "lead": comparing["lead"]._asdict(),
        "columns": list(comparing["frame"]),
        "final_test": list(comparing["frame"]["final_test"]),
        "circuit": modular["circuit"](list(itertools.product((0, 1), repeat=4))).tolist(),
    }
    write_json(programs / "answers.json", answers)


def write_surface():
    names = making.signatures(METHODS, only_read=FIELDS)
    content = making.described_surface(names, dataclasses.asdict(Options()), PRESETS)
    for owner, fields in FIELDS.items():
        assert all(surface.has_attribute(surface.resolve(owner), field) for field in fields)
    write_json(DATA / "surface.json", content | {"fields": FIELDS})


def main():
    making.start_afresh(DATA, COMMIT)
    write_inputs(DATA / "inputs")
    write_surface()
    write_programs(DATA / "programs")
    making_folders.write_folders(RELEASE, FINISHED_CONFIGS)
    with contextlib.chdir(DATA / "inputs"):
        making.write_probe_readings(DATA / "sparse")
    write_results_of_programs(DATA / "programs")
    making_folders.forget_place_of_data(DATA)


if __name__ == "__main__":
    main()
