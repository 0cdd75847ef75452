"""Optimisers, batches and the loops, on the dense engine."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.config.optimizers import build_optimizer
from adn_jax.training.batches import shuffled
from adn_jax.training.setup import Draws
from tests.helpers import (
    SMOOTH,
    assert_close,
    assert_identical,
    assert_trained_alike,
    parts,
    states,
    tiny,
    train,
)

MLP = {"variants": "mlp"}


def named_optimizer(name, rate, decay, betas=(0.9, 0.999), selection_rate=None):
    keys = ("optimizer", "learning_rate", "weight_decay", "betas", "selection_rate", "clip_norm")
    values = (name, rate, decay, betas, selection_rate, None)
    settings = {f"train.{key}": value for key, value in zip(keys, values, strict=True)}
    return build_optimizer(settings | {"train.module_selection_rate": None}, has_decay=bool(decay))


def numpy_steps(name, w, gradients, rate, decay, b1, b2):
    m = v = 0
    for step, g in enumerate(gradients, 1):
        g = g if name == "adamw" else g + decay * w
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
        adam = m / (1 - b1**step) / (np.sqrt(v / (1 - b2**step)) + 1e-8)
        w = w - rate * {"sgd": g, "adam": adam, "adamw": adam + decay * w}[name]
    return w


@pytest.mark.slow
@pytest.mark.accelerator
@pytest.mark.parametrize("name", ["adamw", "adam", "sgd"])
def test_optimizer_steps_match_numpy(name):
    rng = np.random.default_rng(0)
    start, gradients = rng.normal(size=5), rng.normal(size=(50, 5))
    optimizer, w = named_optimizer(name, 0.01, 0.3, (0.9, 0.98)), jnp.array(start)
    state = optimizer.init(w)
    for gradient in gradients:
        updates, state = optimizer.update(jnp.array(gradient), state, w)
        w += updates
    assert_close(w, numpy_steps(name, start, gradients, 0.01, 0.3, 0.9, 0.98), 1e-5)


def test_selection_logits_have_their_own_rate():
    params = {"selection": {"outputs": jnp.ones(1)}, "pool": {"bias": jnp.ones(1)}}
    optimizer = named_optimizer("sgd", 0.5, 0.0, selection_rate=2.0)
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    assert (updates["selection"]["outputs"], updates["pool"]["bias"]) == (-2, -0.5)


def test_an_epoch_has_each_row_once_with_the_padding_last():
    order = (
        np.asarray(shuffled(jax.random.key(0), jnp.arange(12) < 10, 4, Draws())).ravel().tolist()
    )
    assert sorted(order[:10]) == list(range(10)) != order[:10]
    assert order[10:] == [12, 12]


@pytest.mark.slow
def test_a_partial_batch_is_the_mean_over_its_own_rows():
    learner, _, tasks = parts(tiny(MLP | SMOOTH))
    state = learner.init(jax.random.key(0), tasks)
    padded, bare = (tasks.batch(tasks.train, 0, jnp.arange(128, end)) for end in (160, 150))
    assert padded.valid.sum() == 22
    assert_close(learner.step(state, tasks, padded), learner.step(state, tasks, bare), 1e-5)


@pytest.mark.slow
def test_any_optax_optimizer_gives_the_steps_of_its_named_twin():
    own = states(tiny(MLP | {"train.optimizer": lambda rate: optax.sgd(rate)}))
    named = states(tiny(MLP | {"train.optimizer": "sgd", "train.weight_decay": 0}))
    assert_close(own[-1].params, named[-1].params, 1e-6)
    assert abs(own[-1].params["head"]["kernel"] - own[0].params["head"]["kernel"]).max() > 1e-3


@pytest.mark.slow
def test_vmapped_seeds_stop_at_their_own_epoch_and_then_stay_untouched(tmp_path):
    config = tiny(MLP | SMOOTH | {"seeds": 4, "train.target_accuracy": 0.9, "train.max_epochs": 30})
    together = train(config, tmp_path / "together", runs_per_device=4)
    alone = train(config, tmp_path / "alone")
    epochs = [run["epochs"] for run in together.runs]
    assert epochs == [run["epochs"] for run in alone.runs]
    assert len(set(map(tuple, epochs))) > 1
    for run in together.runs:
        assert_trained_alike(together.variables(run), alone.variables(run))
        curve = together.arrays(run)["curves/validation_accuracy"]
        reached = adn.probes.epochs_to_generalise(curve, np.float32(0.9))
        assert np.nan_to_num(reached, nan=30).tolist() == run["epochs"]


@pytest.mark.slow
def test_a_diverged_seed_does_not_spoil_the_others_of_its_vmap(tmp_path):
    sweep = {"sweep": {"train.learning_rate": (0.01, 1e30)}}
    results = train(tiny(MLP | SMOOTH | sweep), tmp_path / "sweep", runs_per_device=2)
    alone = train(tiny(MLP | SMOOTH), tmp_path / "alone")
    healthy, diverged = results.runs
    assert (healthy["status"], diverged["status"]) == ("done", "diverged")
    assert diverged["average_accuracy"] == [None, None]
    assert_close(results.variables(healthy), alone.variables(alone.runs[0]), 1e-5)
    assert "NaN" not in (tmp_path / "sweep" / "results.json").read_text()


@pytest.mark.slow
def test_the_accuracy_matrix_is_that_of_the_saved_model_on_the_test_rows(tmp_path):
    train(tiny(), tmp_path)
    results = adn.load_run(tmp_path)
    tasks = results.tasks(results.runs[0])
    model, variables = results.model(results.runs[0])
    for task in range(2):
        logits = model.apply(variables, *tasks.model_inputs(tasks.x[tasks.test.rows[task]], task))
        accuracy = np.mean((logits > 0) == tasks.test.labels[task])
        assert results.runs[0]["accuracy"][-1][task] == pytest.approx(accuracy)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dense", "sparse"])
def test_recording_probes_leaves_the_result_unchanged(tmp_path, engine):
    own = adn.Probe(lambda s: {"bias": s.variables["params"]["head"]["bias"]}, when="epoch")
    probes = {"record.probes": ("activations", "gates", "movement", "old_tasks", own)}
    plain = train(tiny({"train.engine": engine}), tmp_path / "plain")
    probed = train(tiny({"train.engine": engine} | probes), tmp_path / "probed")
    assert plain.runs == probed.runs
    variables, arrays = probed.variables(probed.runs[0]), probed.arrays(probed.runs[0])
    assert_identical(plain.variables(plain.runs[0]), variables)
    assert_identical(arrays["epoch/bias"][-1], variables["params"]["head"]["bias"])
    assert arrays["epoch/position"].tolist()[2:5] == [[0, 2], [0, 3], [1, 1]]
    assert_identical(arrays["epoch/accuracy"][[0, 3, 6]], arrays["task/accuracy"])
    assert not arrays["epoch/dwm_0"][0].any() and arrays["epoch/dwm_0"][-1].any()
    np.testing.assert_allclose(arrays["task/win_rate_0"].sum(axis=-1), 8, rtol=1e-5)


@pytest.mark.slow
def test_an_adn_learns_all_tasks_at_once(tmp_path):
    changes = {"train.protocol": "multi_task", "train.max_epochs": 60}
    assert train(tiny(changes), tmp_path).runs[0]["test_accuracy"] > 0.9


@pytest.mark.slow
def test_in_the_demo_the_mlp_forgets_and_the_adn_remembers(tmp_path, adn_command):
    code, table, _ = adn_command("run", "demo", "--seeds=2", "--devices=1", "--out", tmp_path)
    assert code == 0 and "final AA" in table and (tmp_path / "average_accuracy.png").exists()
    results = adn.load_run(tmp_path)
    mlp, adns = ([run["average_accuracy"][-1] for run in results.select(v)] for v in ("mlp", "u_u"))
    assert np.mean(adns) > np.mean(mlp) + 0.1
