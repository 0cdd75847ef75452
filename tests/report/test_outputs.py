"""No command writes over its input, and no export holds a training row."""

import os
import shutil
import threading
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import adn_jax as adn
from tests.helpers import train

pytestmark = pytest.mark.slow

SMALL = {"variants": "mlp", "seeds": 1, "model.hidden": 8, "train.max_epochs": 1}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 12))).add_prefix("x")
    return frame.assign(label=rng.integers(2, size=rows))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("trained")
    table(50, 0).to_csv(home / "train.data", index=False)
    train(adn.preset("own_data", SMALL | {"task.files": home / "train.data"}), home / "run")
    return home


@pytest.fixture
def here(trained):
    """Copies the run and its data, which has thus moved, and adds a file of new rows."""
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    table(5, 1).to_csv("new.csv", index=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def by_name(path):
    return path


def by_detour(path):
    return f"run/../{path}"


def by_link(path):
    os.symlink(path, "link")
    return "link"


@pytest.mark.parametrize("spelt", [by_name, by_detour, by_link])
@pytest.mark.parametrize(
    "own", ["train.data", "run/results.json", "run/runs/mlp-seed0.npz", "new.csv"]
)
def test_no_command_writes_over_its_input(here, refused, own, spelt):
    out, before = spelt(own), contents()
    refused("predict", "run", "new.csv", "--out", out)
    if own != "new.csv":
        refused("export", "run", "--out", out)
    assert contents() == before


def test_an_output_goes_through_a_link_or_a_pipe(here, adn_command):
    os.symlink("target.csv", "link.csv")
    os.mkfifo("pipe")
    piped = []
    reader = threading.Thread(target=lambda: piped.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    for out in ("link.csv", "pipe"):
        assert adn_command("predict", "run", "new.csv", "--out", out)[0] == 0
    reader.join(60)
    assert Path("link.csv").is_symlink() and Path("pipe").is_fifo()
    assert piped == [Path("target.csv").read_text()] and piped[0].count("\n") == 6


def test_an_export_names_its_format_and_the_version_that_it_needs(here, refused, adn_command):
    assert "not .onnx" in refused("export", "run", "--out", "net.onnx")
    assert f"jax>={jax.__version__}" in adn_command("export", "run")[1]


@pytest.mark.parametrize("seed", range(4))
def test_no_export_holds_a_training_row(seed):
    rng = np.random.default_rng(seed)
    changes = {
        "variants": "u_u",
        "model.kappa": 0.5,
        "task.source": [table(rng.integers(5, 100), [seed, task]) for task in range(2)],
        "task.scenario": "domain",
        "task.inference": ["subspaces", "mean"][seed // 3],
        "task.context": str(rng.choice(["vectors", "mean"])),
        "task.standardise": bool(seed % 2),
        "train.strategy": ["none", "derpp", "derpp,xdg", "reservoir"][seed],
    }
    results = train(adn.preset("own_data", SMALL | changes))
    results.predictor().export("net.jax")
    module = jax.export.deserialize(bytearray(Path("net.jax").read_bytes())).mlir_module_serialized
    tasks = results.tasks(results.runs[0])
    assert np.asarray(tasks.means)[0, :4].tobytes() in module or seed < 3  # Constants can be found.
    assert not any(row[:4].tobytes() in module for row in np.asarray(tasks.x))


def test_a_task_of_one_training_row_is_not_exported():
    frame = table(3, 0)
    changes = {"task.source": [frame, table(30, 1)], "task.scenario": "domain"}
    with pytest.raises(adn.InputError, match="one training row"):
        train(adn.preset("own_data", SMALL | changes)).predictor().export("net.jax")
