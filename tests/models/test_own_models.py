"""Models as people write them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import adn_jax as adn
from adn_jax.models import expose, forward, initialise
from tests.helpers import assert_close, assert_identical, tiny, train

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(215, 4)).astype("f4")
# 129 training rows, so that the last batch has one.
FAR_FROM_ZERO = [(X + 50, X[:, 0] > 0)]
OWN = {"variants": "own", "task.num_tasks": 1, "task.task_vector": "none"}


def own(model, changes=None):
    return tiny(OWN | {"models": {"own": model}, "task.source": FAR_FROM_ZERO} | (changes or {}))


class Linen(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train=True):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.8)(x)
        x = expose(self, nn.relu(nn.Dense(16)(x)))
        return nn.Dense(self.outputs)(nn.Dropout(0.2, deterministic=not train)(x))


class Nnx(nnx.Module):
    def __init__(self, outputs, rngs):
        self.norm = nnx.BatchNorm(4, momentum=0.8, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(4, 16, rngs=rngs), nnx.Linear(16, outputs, rngs=rngs)])
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        x = expose(self, nnx.relu(self.layers[0](self.norm(x))))
        return self.layers[1](self.dropout(x))


def pair(outputs):
    def init(key, x):
        first, second = jax.random.split(key)
        layers = [jax.random.normal(first, (4, 16)), 0.1 * jax.random.normal(second, (16, outputs))]
        return {"params": layers, "stats": {"mean": jnp.zeros(4)}}

    def apply(variables, x, train, key):
        mean = x.mean(axis=0) if train else variables["stats"]["mean"]
        hidden = expose(None, jax.nn.relu((x - mean) @ variables["params"][0]))
        if train:
            hidden *= jax.random.bernoulli(key, 0.8, hidden.shape) / 0.8
        stats = {"mean": 0.8 * variables["stats"]["mean"] + 0.2 * mean}
        return hidden @ variables["params"][1], {"stats": stats}

    return init, apply


def nnx_sequential(rngs):
    return nnx.Sequential(nnx.Linear(4, 64, rngs=rngs), nnx.Dropout(0.2, rngs=rngs))


def sequential(outputs):
    layers = [nn.BatchNorm(momentum=0.8), nn.Dense(16), nn.relu, nn.Dropout(0.2)]
    return nn.Sequential([*layers, nn.Dense(outputs)])


@pytest.mark.slow
@pytest.mark.parametrize("make", [Linen, Nnx, pair, sequential])
def test_batch_statistics_are_learned_and_probes_see_the_model(make):
    config = own(make, {"train.max_epochs": 15})
    results = train(config)
    (run,) = results.runs
    assert run["accuracy"][0][0] > 0.9
    table = adn.report.write_probes(results.path, config)
    assert ("largest overlap, layer 0" in table[0]) == (make is not sequential)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [Linen(2), lambda rngs: Nnx(2, rngs), pair(2), sequential(2), nnx_sequential]
)
def test_dropout_acts_in_training_only_and_follows_the_key(model):
    context = jnp.ones(3)
    variables = initialise(model, KEY, X, context)

    def logits(key):
        return np.asarray(forward(model, variables, X, context, key)[0])

    assert_identical(logits(None), logits(None))
    assert_identical(logits(KEY), logits(KEY))
    assert (logits(KEY) != logits(jax.random.key(1))).any()
    other = initialise(model, jax.random.key(1), X, context)
    assert optax.tree.norm(optax.tree.sub(other["params"], variables["params"])) > 1


def test_an_nnx_module_keeps_its_weights_and_says_so(capsys):
    module = Nnx(2, nnx.Rngs(7))
    kernel = initialise(module, KEY, X)["params"]["layers"]["0"]["kernel"]
    assert_identical(kernel, module.layers[0].kernel[...])
    adn.dry_run(own(module, {"seeds": 2}))
    assert "every seed of own starts from that module's weights" in capsys.readouterr().err


@pytest.mark.slow
def test_plain_params_in_a_list_come_back_as_a_list():
    model = (lambda key: [jnp.zeros((4, 2)), jnp.zeros(2)], lambda p, x: (x - 50) @ p[0] + p[1])
    results = train(own(model))
    weights, bias = results.variables(results.runs[0])["params"]
    assert weights[0, 1] > 0 > weights[0, 0] and bias.shape == (2,)


@pytest.mark.parametrize("signature", ["x, cue", "x, train, context", "x, *, context, training"])
def test_the_context_and_the_flag_go_to_their_parameters(signature):
    given = {}
    names = signature.replace("*, ", "")
    apply = eval(
        f"lambda params, {signature}: given.update(zip({names.split(', ')}, [{names}]))",
        {"given": given},
    )
    forward((lambda key: 0.0, apply), {"params": 0.0}, X, jnp.ones(3), KEY)
    assert given.pop("x") is X and given.pop("cue", given.pop("context", None)).shape == (3,)
    assert all(flag is True for flag in given.values())


class Counting(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        calls = self.variable("duty", "calls", jnp.zeros, ())
        if self.is_mutable_collection("duty") and not self.is_initializing():
            calls.value += 1
        self.sow("losses", "size", x.sum())
        return nn.Dense(self.outputs)(x)


@pytest.mark.slow
def test_a_collection_changes_at_each_step_and_not_in_testing():
    results = train(own(Counting))
    assert results.variables(results.runs[0])["duty"]["calls"] == 3 * 5


class Block(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return expose(self, nn.Dense(self.width)(x))


class Blocks(nn.Module):
    outputs: int
    width: int = 5

    @nn.compact
    def __call__(self, x):
        x = Block(3, name="z")(x)
        return nn.Dense(self.outputs)(Block(self.width, name="a")(x))


@pytest.mark.slow
def test_layers_exposed_in_submodules_come_in_order_and_can_be_zeroed():
    model = Blocks(2)
    variables = initialise(model, KEY, X)
    assert [layer.shape[1] for layer in forward(model, variables, X)[1]] == [3, 5]
    logits = adn.probes.functional_subnet(model, variables, [jnp.ones(3), jnp.zeros(5)], X)
    assert_close(logits, np.zeros((len(X), 2)), 0)


@pytest.mark.slow
@pytest.mark.parametrize("model", [Blocks, Blocks(2)])
def test_a_field_can_be_swept(model):
    sweep = {"sweep": {"models.own.width": ("2", 6)}, "variants": ("own", "mlp")}
    results = train(own(model, sweep))
    sizes = {
        run["overrides"].get("models.own.width"): run["live_parameters"] for run in results.runs
    }
    assert len(results.runs) == 3 and (sizes[2], sizes[6]) == (15 + 8 + 6, 15 + 24 + 14)


class Convolving(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        x = nn.Conv(2, (3, 3))(x[..., None])
        return nn.Dense(self.outputs)(x.reshape(len(x), -1))


@pytest.mark.slow
def test_only_a_convolution_gets_rows_in_their_shape():
    tasks = adn.tasks.labelled_tasks([(X[:200].reshape(50, 4, 4), X[:50, 0] > 0)], 0.6, 0)

    def kernel(model):
        state = adn.learner(model, optax.sgd(0.1)).init(KEY, tasks)
        return state.params["Dense_0"]["kernel"].shape

    assert kernel(Convolving(2)) == (4 * 4 * 2, 2) and kernel(Counting(2)) == (16, 2)


@pytest.mark.slow
def test_own_tasks_keep_their_contexts_and_an_own_modular_net_its_temperature():
    tasks = adn.tasks.labelled_tasks([(X, X[:, 0] > 0)] * 2, 0.6, 0)
    contexts = np.eye(2, dtype="f4")[::-1]
    model = adn.models.Modular(2, 2, (3, 2), temperature=0.1)
    results = train(own(model, {"task.source": lambda seed: tasks.replace(contexts=contexts)}))
    (run,) = results.runs
    assert_identical(results.tasks(run).contexts, contexts)
    assert results.model(run)[0].temperature == 0.1


def strategy(**hooks):
    return {"train.strategy": adn.Strategy(lambda params, lesson: jnp.zeros(2), **hooks)}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"models": {"own": Blocks(3)}}, "must return logits of shape (32, 2), not (32, 3)"),
        ({"models": {"own": lambda: 0}}, "make one from the number of outputs"),
        ({"models": {"own": lambda outputs: "net"}}, "a model is a Linen module"),
        ({"models": {"own": nn.Sequential([nn.relu])}}, "no params"),
        ({"models": {"own": (lambda key: 1.0, lambda p, x: x @ x)}}, "test_own_models.py:"),
        ({"sweep": {"models.own.depth": (1, 2)}}, "depth"),
        ({"train.loss": lambda y, labels: y.mean()}, "one number per row, of shape (32,)"),
        ({"train.loss": lambda y: y}, "it gets outputs of shape (32, 2) and labels"),
        ({"train.optimizer": lambda rate: rate}, "must return an Optax optimiser"),
        (strategy(penalty=lambda state, params: 0), "penalty(state, params, lesson)"),
        (strategy(penalty=lambda state, params, lesson: state), "must return a scalar"),
        (strategy(end_task=lambda state, params, lesson: None), "returns state, params"),
        (strategy(after_step=lambda state, *_: state[:1]), "float32[2] to float32[1]"),
        (strategy(gradient=lambda *_: {}), "gradient must return grads like"),
        (strategy(trainable=lambda *_: {"w": True}), "trainable failed"),
        ({"record.probes": adn.Probe(lambda snapshot: snapshot.weights)}, "read(snapshot)"),
    ],
)
def test_a_wrong_object_gets_one_line_before_any_compilation(changes, named):
    with pytest.raises(adn.InputError) as refusal:
        adn.dry_run(own(Blocks, changes))
    assert named in str(refusal.value) and "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda learner, tasks: learner.init(3, tasks), "jax.random.key"),
        (lambda learner, tasks: learner.init(KEY, FAR_FROM_ZERO), "must be a Tasks"),
        (lambda learner, tasks: learner.init(KEY, adn.tasks.stack([tasks])), "jax.vmap"),
        (lambda learner, tasks: learner.init(KEY, tasks.replace(contexts=X)), "(1, size)"),
        (
            lambda *_: jax.jit(lambda n: adn.learner(Blocks(2), optax.sgd(1), max_epochs=n))(1),
            "plain",
        ),
    ],
)
def test_the_core_checks_its_arguments(call, named):
    tasks = adn.tasks.labelled_tasks(FAR_FROM_ZERO, 0.6, 0)
    with pytest.raises(adn.InputError) as refusal:
        call(adn.learner(Blocks(2), optax.sgd(0.1)), tasks)
    assert named in str(refusal.value)


@pytest.mark.slow
def test_a_run_with_a_trunk_is_probed_and_stores_no_model():
    def trunked(outputs):
        return adn.models.ADN(outputs, (16,), 0.25, 2, dendrite_sparsity=0.5, trunk=Block(3))

    config = own(trunked, {"train.max_epochs": 1, "train.engine": "dense"})
    results = train(config)
    header, _ = adn.report.write_probes(results.path, config)
    assert {"largest overlap, layer 0", "largest overlap, layer 1"} < set(header)
    with pytest.raises(adn.InputError, match="your own module"):
        results.model(results.runs[0])


@pytest.mark.slow
def test_a_stored_regression_net_is_not_read_as_a_circuit():
    changes = {"task.source": [(X, X[:, 0])], "train.loss": "squared_error", "train.max_epochs": 1}
    results = train(own(adn.models.Modular(1, 1, (1,)), changes | {"task.context": "one_hot"}))
    with pytest.raises(adn.InputError, match="read_wiring"):
        adn.probes.read_circuit(*results.model(results.runs[0]), task=0, inputs=4)
