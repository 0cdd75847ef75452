"""A stored net, reloaded or exported, gives the accuracy that its run recorded."""

import json
import shutil
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import adn_jax as adn
from tests.compat.releases import RELEASES
from tests.helpers import ROOT, assert_close, train

pytestmark = pytest.mark.slow
ANIMALS = np.array(["ant", "bee", "cat", "dog"])
SMALL = {"seeds": 1, "model.hidden": 24, "train.max_epochs": 4, "train.learning_rate": 0.02}
CUES = {"task.context_size": 12, "task.task_vector_size": 12, "task.vector_ones": 3}
ADN = CUES | {"variants": "u_u", "model.kappa": 0.25, "model.dendrite_sparsity": 0.0}
MLP = CUES | {"variants": "mlp"}
BY_SITE = {"task.task_column": "site"}
PAIRS = {"task.class_groups": "ant+dog,bee+cat"}


def animals():
    """Rows in a range far from zero, whose two sites differ in their means."""
    rng = np.random.default_rng(0)
    label, site = rng.integers(4, size=240), np.arange(240) % 2
    x = rng.normal(size=(240, 4)) + 2 * np.eye(4)[label] + site[:, None]
    frame = pd.DataFrame(100 + 10 * x, columns=list("wxyz")).round(2)
    return frame.assign(label=ANIMALS[label], site=np.array(["north", "south"])[site])


class Net(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        hidden = adn.models.expose(self, nn.relu(nn.Dense(8, name="hidden")(x)))
        return nn.Dense(self.outputs)(hidden).reshape(len(x), -1)  # An export has no len.


def learned_masks():
    """Gives each task the units with the larger biases at its start. Its state has a random key."""

    def start_task(state, params, lesson):
        bias = params["hidden"]["bias"] + 0.01 * jax.random.normal(state["key"], (8,))
        masks = state["masks"].at[lesson.task].set(bias > jnp.median(bias))
        return state | {"masks": masks}, params

    def gate(state, params, task):
        return params | {
            "hidden": jax.tree.map(lambda w: w * state["masks"][task], params["hidden"])
        }

    def init(params, lesson):
        return {"masks": jnp.ones((2, 8), bool), "key": lesson.key}

    return adn.Strategy(init, start_task, gate)


CASES = {
    "strategies without gates": MLP
    | BY_SITE
    | {"train.strategy": "si,ewc,replay,reservoir,derpp,agem,lwf,joint", "train.ewc_rows": 8},
    "protect, a head per task": ADN
    | BY_SITE
    | {"train.strategy": "protect", "task.scenario": "task"},
    "xdg, shared outputs": MLP
    | PAIRS
    | {"train.strategy": "xdg", "train.xdg_fraction": 0.5, "task.scenario": "domain"}
    | {"task.source": "split_images", "task.task_vector": "none"},
    "classes in turn": ADN
    | PAIRS
    | {"task.scenario": "class", "task.unseen_classes": "hide", "task.task_vector": "none"},
    "permuted": MLP | {"task.source": "permuted_images", "task.num_tasks": 2},
    "a modular net": BY_SITE
    | {"variants": "shared", "train.protocol": "multi_task", "model.module_hidden": 3},
    "own model, learned masks": BY_SITE
    | {"variants": "net", "models": {"net": Net}, "task.task_vector": "none"}
    | {"train.strategy": learned_masks()},
}


@pytest.mark.parametrize("case", CASES)
def test_the_reloaded_and_the_exported_net_give_the_recorded_accuracy(tmp_path, case):
    frame, path = animals(), tmp_path / "animals.csv"
    frame.drop(columns=[] if "task.task_column" in CASES[case] else "site").to_csv(
        path, index=False
    )
    changes = SMALL | CASES[case] | {"task.files": path, "task.standardise": True}
    config = adn.preset("own_data", changes)
    trained = train(config, tmp_path / "run")
    (run,) = trained.runs
    tasks = trained.tasks(run)
    if "task.task_column" in changes:  # The tasks' rows lie one task after another.
        frame = frame.sort_values("site", kind="stable")
    path.unlink()

    predictor = adn.load_run(tmp_path / "run").predictor(run, config if "own" in case else None)
    predictor.export(tmp_path / "net.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "net.jax").read_bytes()))
    assert predictor.needs_task == run["identity_given"]
    recorded = run["task_accuracy"] if "task_accuracy" in run else run["accuracy"][-1]
    for task, count in enumerate(tasks.test.counts):
        rows = frame.iloc[tasks.test.rows[task, :count]]
        given = [task] if predictor.needs_task else []
        outputs = predictor(rows[["z", "label", "y", "x", "w"]], *given)
        right = outputs.argmax(axis=1) == tasks.test.labels[task, :count]
        assert right.mean() == pytest.approx(recorded[task])
        x = rows[list("wxyz")].to_numpy(np.float32)
        assert_close(exported.call(x, *map(np.int32, given)), outputs, 1e-4)
        labels = predictor.classify(x, *given)
        pairs = zip(rows["label"], labels, strict=True)
        assert [own in label.split(" or ") for own, label in pairs] == right.tolist()
    if predictor.task_names:
        assert_close(predictor(x, "south"), predictor(x, np.ones(len(x), int)), 0)
    if case == "xdg, shared outputs":
        assert set(predictor.classify(x, task=1)) <= {"bee", "cat"}
    if "own" in case:
        with pytest.raises(adn.InputError, match="is your own code"):
            adn.load_run(tmp_path / "run").predictor()
        frame.sort_index().to_csv(path, index=False)
        adn.report.write_probes(tmp_path / "run", config)
        (probed,) = json.loads((tmp_path / "run/probes/probes.json").read_text())["runs"]
        assert probed["functional_accuracy"][-1] == pytest.approx(recorded)


def test_an_export_runs_without_this_package_at_any_batch_size(tmp_path):
    predictor = adn.load_run(old_folder(tmp_path, "release_1", "sparse")).predictor(
        files=sorted((ROOT / "tests/data/release_1/inputs").glob("[fs]*.csv"))
    )
    predictor.export(tmp_path / "net.jax", task=1)
    x = np.random.default_rng(0).normal(size=(65, 4)).astype(np.float32)
    np.savez(tmp_path / "wanted.npz", x=x, y=predictor(x, 1))
    script = """
import sys; sys.modules["adn_jax"] = sys.modules["flax"] = None
import jax, numpy as np
net = jax.export.deserialize(bytearray(open("net.jax", "rb").read()))
wanted = np.load("wanted.npz")
for rows in (1, 65):
    np.testing.assert_allclose(net.call(wanted["x"][:rows]), wanted["y"][:rows], atol=1e-4)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def old_folder(tmp_path, release, name):
    return shutil.copytree(ROOT / "tests" / "data" / release / name / "folder", tmp_path / name)


@pytest.mark.parametrize(("release", "name"), [("release_1", "sparse"), ("release_2", "sparse")])
def test_an_older_run_predicts_with_its_data_and_says_so_without(
    tmp_path, monkeypatch, release, name
):
    folder = old_folder(tmp_path, release, name)
    with pytest.raises(adn.InputError, match=r"so its data is needed.*is gone; give its new"):
        adn.load_run(folder).predictor()
    monkeypatch.chdir(ROOT / "tests" / "data" / release / "inputs")
    config = RELEASES[release].cases[name].config()
    results = adn.load_run(folder)
    run = results.runs[0]
    predictor, tasks = results.predictor(run, config), results.tasks(run, config)
    mean, deviation = tasks.scaling[:2] if tasks.scaling else (0, 1)
    raw = tasks.x * deviation + mean
    for task, count in enumerate(tasks.test.counts):
        outputs = predictor(raw[tasks.test.rows[task, :count]], task)
        right = outputs.argmax(axis=1) == tasks.test.labels[task, :count]
        assert right.mean() == pytest.approx(run["accuracy"][-1][task])
