"""What tracing finds in nets of our layers, and what probes, strategies and engines make of it."""

import logging

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import adn_jax as adn
from adn_jax.layers import KWinners, SparseLinear, k_winners
from adn_jax.models import ADN, expose, forward, initialise
from adn_jax.models.interface import by_path
from tests.helpers import ON_CPU, assert_close, assert_identical, cpu_only
from tests.models.own_nets import (
    DENDRITES,
    FLAT,
    IMAGES,
    KEY,
    TOKENS,
    WITH_VECTORS,
    Block,
    Convolutions,
    Net,
    cued,
    gate,
    layer,
)

ADAM = optax.adam(0.01)


def shapes_of_state(model, tasks=FLAT, strategy=None, **options):
    """Goes through all of a learner's checks, and compiles nothing."""
    return jax.eval_shape(adn.learner(model, ADAM, strategy, **options).init, KEY, tasks)


def layers_of(model, tasks=FLAT):
    found = []

    def note(params, lesson):
        found.append(lesson.layers())
        return ()

    shapes_of_state(model, tasks, adn.Strategy(note))
    return found[0]


def head(x):
    return nn.Dense(2, name="last")(x)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda block: block, nn.remat, nn.jit])
def test_layers_are_paired_in_call_order_under_any_names_and_transforms(wrap):
    block = wrap(Block)

    def body(self, x, context, train):
        x = expose(self, nn.tanh(nn.Dense(5, name="stem")(x)))
        return head(block(8, name="a")(block(12, name="z")(x, context), context))

    stem, first, second, last = layers_of(Net(body))
    assert (stem.kernel, stem.segments, stem.activations) == ("stem/kernel", None, 0)
    assert first[:7] == (
        "z/switch",
        12,
        "z/weights/kernel",
        "z/weights/bias",
        ("a/weights/kernel",),
        1,
        "z/switch/segments",
    )
    assert (first.winners, second.winners, second.activations) == (3, 2, 2)
    assert second.readers == ("last/kernel",) and last.is_head and not second.is_head
    variables = shapes_of_state(Net(body)).variables
    for _ in range(2):  # The second pass must not come from nn.jit's cache.
        _, hidden = jax.eval_shape(
            lambda own: forward(Net(body), own, FLAT.x, FLAT.contexts[0]), variables
        )
        assert [shown.shape[1] for shown in hidden] == [5, 12, 8]


def test_a_dendrite_layer_is_listed_once_whether_or_not_the_model_exposes_it():
    quiet = Net(lambda self, x, c, train: head(layer()(x, c)))
    shown = Net(lambda self, x, c, train: head(expose(self, layer()(x, c))))
    assert layers_of(quiet) == layers_of(shown) and layers_of(quiet)[0].activations == 0


def test_flax_s_own_apply_still_lists_what_is_exposed():
    model, x = adn.models.MLP(1, (4, 3)), FLAT.x
    variables = model.init(KEY, x)
    _, sown = model.apply(variables, x, mutable="intermediates")
    for number, shown in enumerate(sown["intermediates"]["hidden"]):
        weights = variables["params"][f"linear_{number}"]
        x = np.maximum(x @ weights["kernel"] + weights["bias"], 0)
        assert_close(shown, x, 1e-5)
    assert number == 1


@pytest.mark.slow
@pytest.mark.parametrize("tokens", [4, 3])
def test_a_context_per_example_gates_all_of_its_tokens(tokens):
    rng = np.random.default_rng(0)
    y, contexts = rng.normal(size=(4, tokens, 6)), rng.normal(size=(4, 5))
    variables = {"params": {"segments": rng.normal(size=(5, 2, 6))}}
    apply = jax.jit(adn.layers.DendriticGate(2, 0.0).apply)
    each = [apply(variables, *example) for example in zip(y, contexts, strict=True)]
    assert_close(apply(variables, y, contexts), np.stack(each), 1e-6)
    with pytest.raises(adn.InputError, match="one for each example"):
        apply(variables, y, contexts[:2])


class Rebuilt(nn.Module):
    """`STOCK`, nested, with names that sort against the order of the layers."""

    @nn.compact
    def __call__(self, x, context):
        return SparseLinear(2, name="m")(
            layer(16, name="a")(Block(24, name="z")(x, context), context)
        )


STOCK = ADN(2, (24, 16), 0.25, **DENDRITES)


def renamed(own):
    """Moves one of the stock net's collections to the places that `Rebuilt` has."""
    return {
        "z": {"weights": own["linear_0"], "switch": own["dendrites_0"]},
        "a": {"linear": own["linear_1"], "dendrites": own["dendrites_1"]},
        "m": own["head"],
    }


@pytest.mark.slow
def test_a_rebuilt_adn_gives_the_stock_one_s_protected_training_and_probes():
    def run(model, variables):
        options = {"max_epochs": 2, "target_accuracy": None, "engine": "sparse"}
        learner = adn.learner(model, ADAM, adn.strategies.protect(), **options)
        state, history = learner.train(KEY, WITH_VECTORS, variables)

        @jax.jit
        def readings(state):
            probes = adn.anatomy(0.25), "gates", "movement", "activations"
            return [learner.probe(state, WITH_VECTORS, probe, variables) for probe in probes]

        return state.params, history, readings(state)

    variables = jax.jit(STOCK.init)(KEY, *WITH_VECTORS.model_inputs(FLAT.x, 0))
    params, *stock = run(STOCK, variables)
    own_params, *own = run(Rebuilt(), {name: renamed(tree) for name, tree in variables.items()})
    assert_close((own_params, own), (renamed(params), stock), 1e-6)
    assert stock[1][0]["dwm"][0].min() > 0


@pytest.mark.slow
def test_exposing_a_stem_changes_no_reading_of_the_dendrite_layer():
    def readings(show):
        def body(self, x, context, train):
            tokens = show(self, nn.Dense(24)(x.reshape(len(x), 3, 3)))
            return head(layer()(tokens, context).mean(axis=1))

        learner = adn.learner(Net(body), ADAM)
        shapes = jax.eval_shape(learner.init, KEY, FLAT)
        rng = np.random.default_rng(0)
        state = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(leaf.dtype), shapes)
        untrained = jax.tree.map(np.zeros_like, state.variables)
        return learner.probe(state, FLAT, adn.anatomy(0.25), untrained), state.variables, Net(body)

    (plain, variables, model), (shown, *_) = readings(lambda self, x: x), readings(expose)
    for name in ("overlap", "neurons_that_fire"):
        assert len(shown[name]) == 2
        shown[name] = shown[name][1:]
    assert_identical(plain, shown)

    # A neuron is a unit of the last axis, and the tokens are further rows.
    x = FLAT.x[FLAT.test.rows[0]]
    _, (activations,) = jax.jit(lambda: forward(model, variables, x, FLAT.contexts[0]))()
    neurons = np.argsort(-np.asarray(activations).mean(axis=(0, 1)), kind="stable")[:6]
    segments = variables["params"]["DendriteLayer_0"]["dendrites"]["segments"]
    chosen = np.abs(np.tensordot(FLAT.contexts[0], segments, 1)).argmax(axis=0)
    assert_close(plain["dwm"][0][0], np.abs(segments).max(axis=0)[chosen[neurons], neurons], 1e-6)


@pytest.mark.slow
def test_probes_number_the_layers_by_their_calls_and_take_positions_for_rows():
    def body(self, x, context, train):
        x = expose(self, layer(8, name="z")(x.reshape(len(x), 3, 3), context))
        return head(layer(4, name="a")(x, context).mean(axis=1))

    def widths():
        learner = adn.learner(Net(body), ADAM)
        state = jax.eval_shape(learner.init, KEY, FLAT)
        found = {}
        for probe in ("gates", "activations"):
            found |= jax.eval_shape(lambda state, p=probe: learner.probe(state, FLAT, p), state)
        return {k: v.shape[-1] for k, v in found.items() if k.startswith(("gates", "win"))}

    assert widths() == {"gates_0": 8, "gates_1": 4, "win_rate_0": 8, "win_rate_1": 4}


def twice(self, x, context, train):
    same = layer(9, 0.5, name="again")
    return head(same(same(x, context), context))


def scanned(self, x, context, train):
    def step(block, x, _):
        return block(x, context), None

    axes = {"variable_axes": {"params": 0, "masks": 0}, "split_rngs": {"params": True}}
    return head(nn.scan(step, length=2, **axes)(layer(9, 0.5, name="deep"), x, None)[0])


def skipping(self, x, context, train):
    y = nn.Dense(8)(x)
    return head(KWinners(0.25)(gate()(y, context)) + y)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (lambda s, x, c, t: head(nn.Dense(4)(x)), "this model has none"),
        (lambda s, x, c, t: head(layer(gating="max", name="odd")(x, c)), "odd/dendrites has `gat"),
        (lambda s, x, c, t: head(layer(frozen_dendrites=True)(x, c)), "that do not train"),
        (lambda s, x, c, t: head(layer()(x, nn.Dense(12)(c))), "not the task's own"),
        (lambda s, x, c, t: head(gate()(x, c)), "is fed by the model's input"),
        (lambda s, x, c, t: head(gate()(nn.LayerNorm()(nn.Dense(8)(x)), c)), "LayerNorm_0 reads"),
        (lambda s, x, c, t: head(gate()(KWinners(0.5)(nn.Dense(8)(x)), c)), "KWinners_0 reads"),
        (lambda s, x, c, t: head(jnp.sign(layer()(x, c))), "followed by sign"),
        (lambda s, x, c, t: head(k_winners(gate()(nn.Dense(8)(x), c), 2)), "through expose"),
        (skipping, "reads before they are gated"),
        (twice, "uses more than once"),
        (scanned, "deep/dendrites runs inside a loop"),
    ],
)
def test_protect_names_the_part_that_is_in_its_way(body, named):
    with pytest.raises(adn.InputError) as refusal:
        shapes_of_state(Net(body), FLAT, adn.strategies.protect(), engine="dense")
    assert named in str(refusal.value) and "\n" not in str(refusal.value)


@pytest.mark.parametrize(("body", "named"), [(twice, "again/dendrites"), (scanned, "deep/dend")])
def test_a_pairing_in_doubt_is_refused_by_the_probes(body, named):
    learner = adn.learner(Net(body), ADAM, engine="dense")
    with pytest.raises(adn.InputError, match=named):
        jax.eval_shape(lambda: learner.probe(learner.init(KEY, FLAT), FLAT, "anatomy"))


def normed_tokens(self, x, context, train):
    """Has a residual connection, flattened tokens, and a norm that hides the gates' zeros."""
    x = nn.Embed(6, 8)(x)
    x += nn.Dense(8)(nn.gelu(layer()(nn.LayerNorm()(x), context)))
    x = layer(name="flattened")(x, context)
    x = nn.Dense(8)(x.reshape(len(x), -1))
    return head(nn.BatchNorm(use_running_average=not train)(layer(name="normed")(x, context)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "tasks", "engine", "still_training"),
    [
        (
            ADN(2, (24,), 0.25, **DENDRITES, boost=1.0, trunk=Convolutions()),
            IMAGES,
            "sparse",
            {"linear_0", "dendrites_0", "head"},
        ),
        (
            Net(normed_tokens),
            TOKENS,
            "dense",
            {"DendriteLayer_0", "Dense_0", "flattened", "Dense_1", "normed"},
        ),
    ],
)
@pytest.mark.slow
def test_protect_forgets_nothing_and_freezes_all_else(model, tasks, engine, still_training):
    optimizer = optax.adamw(0.02, weight_decay=0.3)
    options = {"max_epochs": 4, "target_accuracy": None, "engine": engine}
    learner = adn.learner(model, optimizer, adn.strategies.protect(), **options)
    state, ends = learner.init(KEY, tasks), []
    start = state
    while not state.finished:
        while not state.task_done:
            state, _ = learner.epoch(state, tasks)
        ends.append(state)
        state = learner.next_task(state, tasks)
    assert_identical(*(learner.predict(end, tasks, tasks.x, 0) for end in ends))

    def changed(before, after):
        differs = jax.tree.map(lambda a, b: bool(np.any(a != b)), before.params, after.params)
        return {module for module, arrays in differs.items() if any(jax.tree.leaves(arrays))}

    assert changed(start, ends[0]) == set(start.params)
    assert changed(*ends) == still_training
    assert_identical(*(end.variables["batch_stats"] for end in ends))


@pytest.mark.slow
@pytest.mark.parametrize("after", [nn.sigmoid, lambda y: nn.LayerNorm()(y) + 0.1])
def test_xdg_silences_units_after_a_norm_or_a_sigmoid(after):
    def active(show):
        model = Net(lambda self, x, c, train: head(show(self, after(nn.Dense(20)(x)))))
        learner = adn.learner(model, optax.sgd(0.1), adn.strategies.xdg(0.8))

        @jax.jit
        def count():
            state = learner.init(KEY, FLAT)
            moved, _ = learner.step(state, FLAT, FLAT.batch(FLAT.train, 0))
            if show is expose:
                return jnp.sum(learner.probe(state, FLAT, "activations")["win_rate_0"][0] > 0)
            return (moved.params["last"]["kernel"] != state.params["last"]["kernel"]).any(1).sum()

        return count()

    assert (active(expose), active(lambda self, x: x)) == (4, 4)


def test_xdg_finds_the_head_by_its_place_and_not_by_its_width():
    model = Net(lambda self, x, c, train: head(nn.relu(nn.Dense(2, name="narrow")(x))))
    assert set(shapes_of_state(model, FLAT, adn.strategies.xdg()).strategy_state) == {
        "narrow/kernel"
    }


class Subclass(ADN):
    pass


def with_dropout(self, x, context, train):
    return head(nn.Dropout(0.1, deterministic=not train)(layer()(x, context)))


@pytest.mark.slow
@cpu_only
def test_the_engine_follows_from_the_layers_and_says_why_it_is_dense():
    trunked = STOCK.clone(trunk=Convolutions())
    for model in (Rebuilt(), Subclass(2, (24,), 0.25, **DENDRITES), trunked):
        learner = adn.learner(model, ADAM, adn.strategies.protect())
        assert learner.engine_for(IMAGES) == ("sparse", None)
        jax.eval_shape(learner.init, KEY, IMAGES)
    for model in (Net(with_dropout), Net(skipping), nn.Dense(2)):
        engine = adn.learner(model, ADAM).engine_for(FLAT)
        assert engine.name == "dense" and "ends in DendriteLayers" in engine.note
        with pytest.raises(adn.InputError, match="sparse needs a net that ends in"):
            shapes_of_state(model, engine="sparse")


@pytest.mark.slow
def test_auto_lets_an_own_net_s_training_be_differentiated():
    def gradient(engine):
        learner = adn.learner(Rebuilt(), ADAM, max_epochs=1, target_accuracy=None, engine=engine)
        assert learner.engine_for(FLAT).name == engine.replace("auto", "sparse") or not ON_CPU

        def first_loss(contexts):
            cued = FLAT.replace(contexts=contexts)
            return learner.epoch(learner.init(KEY, cued), cued)[1].loss

        return jax.jit(jax.grad(first_loss))(FLAT.contexts)

    dense = gradient("dense")
    np.testing.assert_allclose(gradient("auto"), dense, rtol=1e-5)
    assert np.any(dense[0] != 0)


@pytest.mark.slow
def test_an_own_net_s_loss_has_a_gradient_on_any_engine():
    def gradient(engine):
        learner = adn.learner(Rebuilt(), ADAM, engine=engine)
        state = learner.init(KEY, FLAT)
        return jax.grad(lambda p: learner.loss(state.with_params(p), FLAT).sum())(state.params)

    dense = gradient("dense")
    assert_close(gradient("sparse"), dense, 1e-6)
    assert optax.tree.norm(dense) > 0


def test_a_frozen_trunk_keeps_its_weights_out_of_the_params():
    variables = shapes_of_state(
        STOCK.clone(trunk=Convolutions(), frozen_trunk=True), IMAGES
    ).variables
    assert "trunk" not in variables["params"]
    assert set(variables["frozen"]["trunk"]) == {"Conv_0", "BatchNorm_0"}
    for wrong in ({"trunk": Convolutions}, {"frozen_trunk": True}):
        with pytest.raises(adn.InputError, match="`trunk`"):
            shapes_of_state(STOCK.clone(**wrong), IMAGES)


def embedding(self, x, context, train):
    return head(nn.Embed(6, 4)(x).mean(axis=1))


@pytest.mark.parametrize(
    ("tasks", "options", "named"),
    [
        (FLAT, {}, "not all whole numbers"),
        (cued([(TOKENS.x, TOKENS.x[:, 0] > 2)], "u"), {}, "no task vector"),
        (TOKENS, {"input_noise": 0.1}, "`input_noise=0`"),
    ],
)
def test_rows_that_are_no_tokens_are_not_rounded_for_an_embedding(tasks, options, named):
    with pytest.raises(adn.InputError, match=named):
        adn.learner(Net(embedding), ADAM, **options).init(KEY, tasks)


def bare_linear(rngs):
    return nnx.Linear(21, 2, rngs=rngs)


def dropout_without_streams(rngs):
    return nnx.Sequential(nnx.Dropout(0.5), bare_linear(rngs))


@pytest.mark.slow
@pytest.mark.parametrize("model", [bare_linear, dropout_without_streams])
def test_flax_s_own_nnx_layers_run_on_tasks_with_cues(model):
    shapes_of_state(model, WITH_VECTORS)
    x, context = WITH_VECTORS.model_inputs(FLAT.x, 0)
    variables = initialise(model, KEY, x, context)
    bias, kernel = jax.tree.leaves(variables)
    tested, trained = (forward(model, variables, x, context, key)[0] for key in (None, KEY))
    assert_close(tested, np.asarray(x) @ kernel + bias, 1e-5)
    assert np.array_equal(tested, trained) == (model is bare_linear)


def two_layers(first):
    """A net of plain functions, whose first matrix has the name `first`."""

    def init(key, x):
        shapes = {first: (x.shape[1], 20), "b": (20,), "out": (20, 2)}
        return {name: jax.random.normal(key, shape) for name, shape in shapes.items()}

    return init, lambda params, x: jnp.tanh(x @ params[first] + params["b"]) @ params["out"]


def test_xdg_finds_a_layer_whatever_its_weights_are_called():
    learner = adn.learner(two_layers("w"), optax.sgd(0.1), adn.strategies.xdg(0.8))
    state = learner.init(KEY, FLAT)
    moved, _ = learner.step(state, FLAT, FLAT.batch(FLAT.train, 0))
    assert (moved.params["out"] != state.params["out"]).any(axis=1).sum() == 4


@pytest.mark.parametrize("strategy", [adn.strategies.si(1.0), adn.strategies.ewc(1.0)])
def test_penalties_spare_the_dendrites_and_no_other_weights_of_that_name(strategy):
    def free(model):
        state = jax.eval_shape(adn.learner(model, ADAM, strategy).init, KEY, FLAT)
        return by_path(state.params).keys() - by_path(state.strategy_state.anchor).keys()

    assert free(two_layers("segments")) == set()
    assert free(Net(lambda self, x, context, train: head(layer(name="a")(x, context)))) == {
        "a/dendrites/segments"
    }


def test_xdg_refuses_a_net_without_dense_layers():
    with pytest.raises(adn.InputError, match="xdg found no hidden dense or convolutional layer"):
        adn.dry_run(
            adn.preset(
                "boolean_12",
                {"variants": "modular", "train.protocol": "continual", "train.strategy": "xdg"},
            )
        )


class Bridged(nnx.Module):
    def __init__(self, rngs):
        dendrites = nnx.bridge.ToNNX(adn.layers.DendriteLayer(24, 0.25), rngs=rngs)
        self.hidden = dendrites.lazy_init(FLAT.x[:1], FLAT.contexts[0])
        self.head = nnx.Linear(24, 2, rngs=rngs)

    def __call__(self, x, context):
        return self.head(expose(self, self.hidden(x, context)))


@pytest.mark.slow
def test_a_sparse_dendrite_layer_keeps_its_masks_through_the_nnx_bridge():
    learner = adn.learner(Bridged, ADAM, adn.strategies.protect(), max_epochs=2)
    first = learner.epoch(learner.init(KEY, FLAT), FLAT)[0]
    second = learner.epoch(learner.next_task(first, FLAT), FLAT)[0]
    assert_close(*(learner.predict(own, FLAT, FLAT.x, 0) for own in (first, second)), 1e-5)
    masks, weights = by_path(second.variables["masks"]), by_path(second.params)
    assert set(masks) == {"hidden/linear/kernel", "hidden/dendrites/segments"}
    for path, mask in masks.items():
        assert_identical(weights[path] != 0, mask)


def learned_context(self, x, context, train):
    return head(layer(name="learned")(x, nn.Dense(12)(context)))


def own_gate(self, x, context, train):
    return head(expose(self, nn.relu(nn.Dense(24)(x)) * nn.sigmoid(nn.Dense(24)(context))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "named"),
    [(learned_context, "learned/dendrites gets a context"), (own_gate, "without a DendriticGate")],
)
def test_anatomy_reads_what_it_can_and_says_what_not(body, named, monkeypatch):
    said = []
    monkeypatch.setattr(logging.getLogger("adn_jax"), "warning", lambda *parts: said.append(parts))
    learner = adn.learner(Net(body), ADAM)
    state = learner.init(KEY, FLAT)
    found = learner.probe(state, FLAT, adn.anatomy(0.25))
    assert np.diagonal(found["overlap"][0]).tolist() == [1, 1] and found["dwm"] == []
    assert_close(found["functional_accuracy"][-1], learner.evaluate(state, FLAT), 1e-6)
    assert len(said) == 1 and named in said[0][1]


@pytest.mark.parametrize(
    ("field", "named"), [("kappa", "`kappa` decides"), ("weight_sparsity", "a sparsity decides")]
)
def test_a_traced_share_of_a_layer_is_named(field, named):
    def train(share):
        return adn.learner(STOCK.clone(**{field: share}), ADAM).train(KEY, FLAT)

    with pytest.raises(adn.InputError, match=named):
        jax.vmap(train)(jnp.array([0.25, 0.5]))
