"""Modular nets: their options, multi-task training, and reading them back as circuits."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.layers.selection import select_softly
from adn_jax.models import Modular, forward
from adn_jax.probes import routing
from adn_jax.probes.operations import forward_operations
from adn_jax.tasks.graphs import STUDY_GRAPHS, function_graph
from tests.helpers import ON_CPU, assert_close, parts, train

KEY = jax.random.key(0)


def boolean(changes):
    return adn.preset("boolean_12", {"variants": "modular", "seeds": 1} | changes)


@pytest.mark.parametrize(
    ("preset", "modules", "slots"),
    [
        ("boolean_12", (5, 4), (4, 2)),
        ("boolean_13", (6, 4), (3, 2)),
        ("boolean_123", (6, 6), (4, 2)),
    ],
)
def test_nets_sized_to_fit_have_the_published_sizes(preset, modules, slots):
    modular, shared = (
        parts(adn.preset(preset, {"variants": v})).model for v in ("modular", "shared")
    )
    assert (modular.layers, shared.layers, shared.pool) == (modules, slots, 3)


@pytest.mark.slow
@pytest.mark.parametrize("pool", [None, 2])
def test_any_shape_matches_a_loop_over_modules(pool):
    model = Modular(2, 3, (4, 3, 3), pool, module_inputs=3, outputs_from_all_layers=True)
    x, tasks = jax.random.normal(KEY, (6, 5)), np.arange(6) % 3
    variables = jax.jit(model.init)(KEY, x, tasks)
    params, expected = jax.tree.map(np.asarray, variables["params"]), []
    for values, task in zip(np.asarray(x), tasks, strict=True):
        select, produced = {k: v[task] for k, v in params["selection"].items()}, []
        for layer, width in enumerate(model.layers):
            own = params["pool" if pool else f"layer_{layer}"]
            for unit in range(width):
                m = select[f"modules_{layer}"][unit].argmax() if pool else unit
                inputs = values[np.argsort(-select[f"inputs_{layer}"][unit])[:3]]
                hidden = np.maximum(inputs @ own["kernel"][m] + own["bias"][m], 0)
                produced.append(hidden @ own["readout"][m] + own["readout_bias"][m])
            values = np.array(produced[-width:])
        expected.append(np.array(produced)[np.argsort(-select["outputs"])[:2]])
    assert_close(jax.jit(model.apply)(variables, x, tasks), np.array(expected), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("pool", [None, 3])
def test_gumbel_noise_is_drawn_per_example_and_only_in_training(pool):
    model, x = Modular(2, 1, (3, 2), pool, gumbel_noise=True), jnp.tile(jnp.arange(6.0), (20, 1))
    variables = jax.jit(model.init)(KEY, x, 0)
    run = jax.jit(lambda variables, key: forward(model, variables, x, 0, key)[0])
    assert (
        np.ptp(run(variables, None), axis=0).max()
        < 1e-6
        < np.ptp(run(variables, KEY), axis=0).max()
    )
    sure = {"selection": jax.tree.map(lambda z: 1e6 * z, variables["params"]["selection"])}
    assert_close(run({"params": variables["params"] | sure}, KEY), run(variables, None), 1e-5)


@pytest.mark.slow
def test_rates_splits_and_fractions_share_one_compilation(tmp_path):
    sweep = {
        "task.train_fraction": (0.5, 0.7),
        "task.split_seed": (0, 1),
        "train.selection_rate": (0.1, 0.3),
    }
    config = boolean({"sweep": sweep, "train.max_epochs": 30, "train.keep_epoch": "validation"})
    assert "8 run(s), 0 already done, in 1 compilation(s)" in adn.dry_run(config, tmp_path)
    results = train(config, tmp_path, runs_per_device=8)
    assert len({results.arrays(run)["curves/loss"][0, -1] for run in results.runs}) == 8
    for run in results.runs:
        curve = results.arrays(run)["curves/validation_accuracy"][0]
        assert (
            run["best_epoch"] == curve.argmax() + 1
            and run["split"] == run["overrides"]["task.split_seed"]
        )
        data, (model, variables) = parts(boolean(run["overrides"])).tasks, results.model(run)
        batches = [data.batch(data.validation, task) for task in range(2)]
        right = [((model.apply(variables, b.x, b.task) > 0) == b.labels)[b.valid] for b in batches]
        assert np.mean(right) == pytest.approx(curve.max())
        rows = 2 * int(64 * run["overrides"]["task.train_fraction"])
        assert run["learned"] or run["operations"] == 3 * 864 * rows * 30


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["modular", "shared"])
def test_true_routing_learns_the_tasks_and_reads_back_as_their_graphs(
    tmp_path, adn_command, variant
):
    changes = {"variants": variant, "model.true_routing": True, "train.max_epochs": 300}
    (run,) = train(boolean(changes), tmp_path).runs
    assert run["test_accuracy"] == 1 and run["learned"]
    assert adn_command("probe", tmp_path)[0] == 0
    (probed,) = json.loads((tmp_path / "probes" / "probes.json").read_text())["runs"]
    first_layer = probed["circuits"][0]["units"][:3]
    assert [[i for _, i in unit["inputs"]] for unit in first_layer] == [[0, 1], [2, 3], [4, 5]]
    assert all(own["gates_found"] >= 0.6 for own in probed["comparison"])
    assert len(probed["shared_modules"]) == 2


@pytest.mark.slow
def test_a_circuit_is_read_from_the_selection_logits():
    # Module 0 is |a - b|, a XOR, on x0 and x2; module 1 is relu(a + b - 1), an AND, on x1 and x2.
    params = {
        "selection": {
            "inputs_0": jnp.array([[[2.0, 0, 1], [0, 2, 1]]]),
            "outputs": jnp.array([[0.0, 1]]),
        },
        "layer_0": {
            "kernel": jnp.array([[[1.0, -1], [-1, 1]], [[1, 0], [1, 0]]]),
            "bias": jnp.array([[0.0, 0], [-1, 0]]),
            "readout": jnp.array([[-3.0, -3], [1, 0]]),
            "readout_bias": jnp.zeros(2),
        },
    }
    model = Modular(2, 1, (2,), module_hidden=2, is_boolean=True)
    circuit = routing.read_circuit(model, {"params": params}, 0, 3)
    assert circuit.outputs == ((0, 1), (0, 0))
    assert circuit.units[0, 0][:4] == (((-1, 0), (-1, 2)), "0.0", "xor", 1)
    assert circuit.units[0, 1][:4] == (((-1, 1), (-1, 2)), "0.1", "and", 1)
    true = function_graph(3, {"a": ["xnor", "x0", "x2"], "b": ["or", "x1", "x2"]}, ["a", "b"])
    scores = routing.compare_circuits(circuit, routing.graph_circuit(true))
    assert scores == {"gates_found": 0.5, "wiring_found": 0.5}


def test_tasks_one_and_two_have_two_gates_in_common():
    one, two = (routing.graph_circuit(STUDY_GRAPHS[name]) for name in "12")
    assert routing.compare_circuits(two, one)["gates_found"] == 2 / 5


@pytest.mark.slow
def test_a_modular_net_trains_task_after_task(tmp_path):
    (run,) = train(boolean({"train.protocol": "continual", "train.max_epochs": 200}), tmp_path).runs
    assert run["epochs"] == [200, 200]
    assert np.mean(np.diagonal(run["accuracy"])) > np.mean(run["untrained_accuracy"]) + 0.1


class Product(nn.Module):
    @nn.compact
    def __call__(self, pairs):
        return nn.Dense(1)(pairs.prod(axis=1, keepdims=True))


@pytest.mark.slow
@pytest.mark.parametrize(("pool", "frozen"), [(None, False), (2, True)])
def test_an_own_module_runs_along_the_wiring_that_is_read(pool, frozen):
    model = Modular(2, 2, (3, 2), pool, module=Product(), frozen_modules=frozen)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 4)).astype("f4")
    shapes = jax.eval_shape(model.init, KEY, x, 1)
    variables = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype("f4"), shapes)
    wiring, values = adn.probes.read_wiring(model, variables, task=1), x
    for layer, picks in enumerate(wiring.inputs):
        own = variables["frozen" if frozen else "params"]["pool" if pool else f"layer_{layer}"]
        modules = list(wiring.modules[layer] if pool else range(len(picks)))
        kernel, bias = (own["Dense_0"][name].ravel()[modules] for name in ("kernel", "bias"))
        values = values[:, np.array(picks)].prod(axis=2) * kernel + bias
    fixed = model.clone(routing=adn.probes.read_wiring(model, variables))
    for net in (model, fixed):
        assert_close(jax.jit(net.apply)(variables, x, 1), values[:, wiring.outputs], 1e-5)
    assert forward_operations(fixed, variables, 4) == 2 * 5
    learner = adn.learner(model, optax.adam(0.1), protocol="multi_task")
    tasks = adn.tasks.labelled_tasks([(x, x[:, 0])] * 2, 0.5, 0, regression=True)
    engine = learner.engine_for(adn.tasks.with_cues(tasks, contexts="one_hot", task_vectors=None))
    assert engine.name == "dense" and (not ON_CPU or "our own modules" in engine.note)


_X = np.random.default_rng(0).normal(size=(40, 3))
REGRESSION = adn.tasks.labelled_tasks([(_X, _X[:, 0])] * 2, 0.6, 0, regression=True)
SMALL = Modular(1, 2, (2,))
SELECTIONS = {"params": {"selection": {"inputs_0": np.ones((2, 2, 3)), "outputs": np.ones((2, 2))}}}


def start(model, contexts):
    tasks = adn.tasks.with_cues(REGRESSION, 0, contexts, None)
    jax.eval_shape(adn.learner(model, optax.adam(0.1)).init, KEY, tasks)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: start(SMALL, None), 'contexts="one_hot"'),
        (lambda: start(SMALL, "u"), "for 2 tasks got contexts of size 400"),
        (lambda: start(SMALL.clone(module=nn.Dense(3)), "one_hot"), "one number for each row"),
        (lambda: start(SMALL.clone(module=Product), "one_hot"), "instance of a Linen module"),
        (lambda: routing.read_circuit(SMALL, SELECTIONS, 0, REGRESSION), "read_wiring gives"),
        (lambda: routing.read_circuit(SMALL, SELECTIONS, 0, 3), "give its tasks"),
        (lambda: routing.read_circuit(SMALL.clone(is_boolean=True), SELECTIONS, 0, 4), "has 3"),
        (lambda: routing.read_circuit(SMALL, SELECTIONS, 2, 3), "from 0 to 1"),
        (lambda: routing.read_circuit(Product(), SELECTIONS, 0, 3), "this is a Product"),
    ],
)
def test_what_a_modular_net_cannot_do_gets_one_line(call, named):
    with pytest.raises(adn.InputError) as refusal:
        call()
    assert named in str(refusal.value) and "\n" not in str(refusal.value)


def test_soft_picks_blend_into_hard_ones():
    logits = jnp.log(jnp.array([1.0, 6, 3]))
    pick = jax.jit(lambda softness: select_softly(logits, 2, 1.0, softness))
    # The first pick leaves 0.9, 0.4 and 0.7 of the weights 1, 6 and 3.
    soft = np.array([[0.1, 0.6, 0.3], np.array([0.9, 2.4, 2.1]) / 5.4])
    hard = np.array([[0, 1, 0], [0, 0, 1]])
    np.testing.assert_allclose(pick(0.25), 0.25 * soft + 0.75 * hard, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("pool", [None, 2])
def test_annealing_softens_the_picks_in_training_only_and_starts_again(pool):
    hard, x = Modular(1, 1, (3,), pool), jnp.arange(8.0).reshape(2, 4)
    model = hard.clone(annealing_steps=3)
    variables = jax.jit(model.init)(jax.random.key(0), x, 0)
    plain = jax.jit(hard.apply)({"params": variables["params"]}, x, 0)
    step = jax.jit(lambda own: model.apply(own, x, 0, train=True, mutable="annealing"))
    gaps = []
    for _ in range(4):
        logits, counted = step(variables)
        variables |= counted
        gaps.append(np.abs(logits - plain).max())
    assert gaps[3] == gaps[0] > gaps[2] > 0
    np.testing.assert_allclose(jax.jit(model.apply)(variables, x, 0), plain)
