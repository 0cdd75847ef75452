"""The sparse engine against the dense one, and its C++ kernels against their JAX definitions."""

import functools
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

import adn_jax as adn
from adn_jax.engines import kernels
from adn_jax.engines.kernels import draws, libraries
from adn_jax.engines.sparse import native, portable
from adn_jax.engines.sparse.adam import Lazy, Pull, Skipped, Weights
from adn_jax.engines.sparse.portable import Sparse
from adn_jax.layers.precision import full_precision
from adn_jax.sweep.progress import log_to_stderr
from adn_jax.training.optimizers import Rates
from adn_jax.training.setup import Draws
from tests.helpers import (
    SMOOTH,
    assert_close,
    assert_identical,
    assert_trained_alike,
    parts,
    states,
    tiny,
)
from tests.models.own_nets import DENDRITES, IMAGES, KEY, Convolutions

# Few rows per step, so that most of a matrix's rows are idle at any time.
LONG = {
    "model.hidden": "96,80",
    "model.kappa": 0.04,
    "train.batch_size": 3,
    "train.learning_rate": 1e-3,
    "train.weight_decay": 0.5,
}
CASES = {
    "300 steps": LONG,
    "overlapping vectors, a head per task": SMOOTH | {"variants": "c_c", "task.scenario": "task"},
    "real vectors, noise, all win": SMOOTH
    | {
        "task.vector_kind": "dense",
        "task.input_noise": 0.1,
        "model.weight_sparsity": 0,
        "model.kappa": 1,
    },
    "attention, κ per layer, a schedule, clipping at some steps": SMOOTH
    | {
        "model.gating": "attention",
        "model.hidden": "64,40",
        "model.kappa": "0.125,0.5",
        "train.schedule": "warmup_cosine",
        "train.clip_norm": 0.3,
    },
    "boosting, frozen dendrites": SMOOTH
    | {
        "model.boost": 3,
        "model.hidden": "64,40",
        "model.frozen_dendrites": True,
        "train.weight_decay": 0.5,
    },
    "clipping": SMOOTH | {"train.clip_norm": 0.05, "model.hidden": "64,40"},
    "ReLU under gates, initial masks": SMOOTH
    | {
        "model.activation": "relu",
        "model.masks": "initial",
        "train.weight_decay": 0.5,
        "model.hidden": "64,40",
    },
    "an MLP": SMOOTH | {"variants": "mlp", "model.hidden": "40,150", "model.pruning": 0.3},
    "no dendrites": SMOOTH | {"model.segments": 0},
    "modular addition": {
        "task.source": "modular_addition",
        "task.primes": "13,11",
        "model.hidden": "48,48",
        "train.batch_size": "full",
        "train.weight_decay": 0.5,
        "train.max_epochs": 10,
    },
}


def lazy(value, m, v, free, **others):
    return Lazy(
        Weights(*map(jnp.array, (value, m, v, free))), Skipped.nothing(len(value)), **others
    )


def one_row(row):
    return Sparse(jnp.ones((1, 1)), jnp.array([[row]]))


@pytest.fixture(params=["native", "portable"])
def ops(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(kernels, "has_kernels", lambda engine: False)
    elif not kernels.has_kernels():
        pytest.skip("no C++ compiler")
    with full_precision():  # As within a learner.
        yield portable if request.param == "portable" else native


@functools.cache
def dense_states(case):
    return states(tiny(CASES[case] | {"train.engine": "dense"}))


def check_against_dense(case):
    sparse, dense = states(tiny(CASES[case] | {"train.engine": "sparse"})), dense_states(case)
    for ours, theirs in zip(sparse[1:], dense[1:], strict=True):
        assert_trained_alike(ours.params, theirs.params, start=dense[0].params)
        for moment in ("count", "mu", "nu"):
            assert_trained_alike(*(optax.tree.get(t.opt_state, moment) for t in (ours, theirs)))
    assert_close(*(run[-1].variables.get("boosting", {}) for run in (sparse, dense)), 1e-3)
    weights = flatten_dict(sparse[-1].params | sparse[-1].variables.get("frozen", {}))
    for path, live in flatten_dict(sparse[-1].variables.get("masks", {})).items():
        assert not weights[path][~live].any()


@pytest.mark.slow
@pytest.mark.accelerator
def test_weights_and_moments_follow_the_dense_engine_across_a_task_switch(ops):
    check_against_dense("300 steps")


@pytest.mark.slow
@pytest.mark.parametrize("case", list(CASES)[1:])
def test_other_settings_follow_the_dense_engine(case):
    check_against_dense(case)


@pytest.mark.slow
def test_the_clipping_case_clips():
    # Adam's corrected second moments add up to a mean of the gradients' squared norms.
    adam = optax.tree.get(dense_states("clipping")[-1].opt_state, "ScaleByAdamState")
    squared_norm = sum(map(np.sum, jax.tree.leaves(adam.nu))) / (1 - 0.98**adam.count)
    assert squared_norm == pytest.approx(0.05**2, rel=1e-3)


@pytest.mark.slow
def test_a_boosted_adn_s_duty_cycles_add_up_to_its_winners():
    boosting = dense_states("boosting, frozen dendrites")[-1].variables["boosting"]
    winners = [layer["duty_cycle"].sum() for layer in boosting.values()]
    assert winners == pytest.approx([8, 5], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dense", "sparse"])
def test_idle_weights_decay_and_a_newcomer_wins(engine):
    changes = {"train.learning_rate": 5e-3, "train.weight_decay": 0.5, "train.max_epochs": 20}
    learner, _, tasks = parts(tiny(changes | {"train.engine": engine}))
    variables = jax.tree.map(np.array, learner.init(jax.random.key(0), tasks).variables)
    params, live = variables["params"], variables["masks"]
    params["linear_0"]["bias"][5] = -1000  # It never wins, so it gets no gradient.
    params["linear_0"]["kernel"][:, 5] = live["linear_0"]["kernel"][:, 5]
    params["head"]["kernel"][5] = live["head"]["kernel"][5] = 1
    state = learner.init(jax.random.key(0), tasks, variables)
    for _ in range(20):
        state, _ = learner.epoch(state, tasks)
    after = state.params
    assert_close(
        after["linear_0"]["kernel"][:, 5], 0.77856 * live["linear_0"]["kernel"][:, 5], 1e-5
    )
    assert_close(after["head"]["kernel"][5], np.array([0.77856]), 1e-5)
    after["linear_0"]["bias"] = after["linear_0"]["bias"].at[5].set(1000)
    assert learner.probe(state, tasks, "activations")["win_rate_0"][0, 5] == 1


@pytest.mark.slow
def test_an_idle_row_catches_up_with_what_adamw_would_have_done(ops):
    rates, w, m, v = Rates(0.01, 0.5, 0.9, 0.98), 1.0, 0.1, 0.02
    start = matrix = lazy(*(np.full((3, 3), x, "f4") for x in (w, m, v)), np.ones((3, 3), bool))
    begin_step = jax.jit(lambda matrix, x, count: ops.begin_step(matrix, x, rates, count))
    for count in range(4, 40):
        matrix = begin_step(matrix, one_row(2), count)
        m, v = 0.9 * m, 0.98 * v
        w -= 0.01 * (m / (1 - 0.9**count) / ((v / (1 - 0.98**count)) ** 0.5 + 1e-8) + 0.5 * w)
    np.testing.assert_allclose(
        [own[:, 0] for own in ops.settled(matrix)[:3]], np.outer([w, m, v], [1] * 3), rtol=1e-5
    )
    paid = begin_step(matrix, one_row(0), 40).weights
    np.testing.assert_allclose([own[0, 0] for own in paid[:3]], [w, 0.9 * m, 0.98 * v], rtol=1e-5)
    assert_identical([own[1] for own in paid], [own[1] for own in start.weights])


@pytest.mark.slow
@pytest.mark.accelerator
@pytest.mark.parametrize(("units", "k"), [(4, 2), (7, 7), (100, 1), (333, 40), (2048, 20)])
def test_winners_are_those_of_a_stable_sort(ops, units, k):
    rng = np.random.default_rng(units)
    y = np.concatenate([rng.normal(size=(8, units)), rng.integers(1, 4, (8, units))]).astype("f4")
    y[0], y[1, -1], y[2, 0] = 1, np.inf, -np.inf
    offset, gate = rng.integers(0, 2, units).astype("f4"), rng.choice([0.5, 1], units).astype("f4")
    values, index = ops.winners(y, offset, gate, k)
    assert_identical(np.sort(index), np.sort(np.argsort(-(y + offset) * gate, stable=True)[:, :k]))
    assert_identical(values, np.take_along_axis(y + offset, np.asarray(index), axis=1))


@pytest.mark.slow
@pytest.mark.accelerator
@pytest.mark.parametrize(
    ("rows", "k", "units"), [(3, 2, 5), (5, 9, 400), (600, 7, 70), (200, 150, 900)]
)
def test_products_and_gradients_match_numpy(ops, rows, k, units):
    rng = np.random.default_rng(0)

    def batch(width):
        index = np.argsort(rng.random((rows, width)))[:, : min(k, width)].astype("i4")
        return Sparse(jnp.array(rng.normal(size=index.shape), "f4"), jnp.array(index))

    x, delta, w = batch(200), batch(units), rng.normal(size=(200, units)).astype("f4")
    dense_x, dense_delta, free = np.asarray(x.dense(200)), np.asarray(delta.dense(units)), w > -1
    assert_close(ops.product(x, jnp.array(w)), dense_x @ w, 1e-4)
    stiffness = (rng.random(w.shape) * (rng.random((200, 1)) < 0.5)).astype("f4")
    matrix = lazy(w, 0 * w, 0 * w, free, pull=Pull.of(jnp.array(w - 2), jnp.array(stiffness)))
    learned, (back, squares) = ops.backward(matrix, x, delta, jnp.array([0.5, 0.25]), True)
    weights, gradient = learned.weights, (dense_x.T @ dense_delta + 2 * stiffness) * free
    assert ops.backward(matrix, x, delta, None, False)[1].squares == squares
    assert squares == pytest.approx(np.sum(gradient**2), rel=1e-4)
    assert_close(weights.m, gradient / 2, 1e-4)
    np.testing.assert_allclose(weights.v, gradient**2 / 4, rtol=1e-5, atol=1e-4)
    assert_close(back, np.take_along_axis(dense_delta @ w.T, np.asarray(x.places), axis=1), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "share"), [(2, 0.02), (300, 0.1), (300, 0.9)])
def test_a_dense_input_s_zeros_get_no_gradient(ops, rows, share):
    rng = np.random.default_rng(0)
    x, delta = (rng.normal(size=(rows, n)) * (rng.random((rows, n)) < share) for n in (70, 130))
    x, delta, w = (array.astype("f4") for array in (x, delta, rng.normal(size=(70, 130))))
    inputs, deltas = Sparse(jnp.array(x)), Sparse(jnp.array(delta))
    assert_close(ops.product(inputs, jnp.array(w)), x @ w, 1e-4)
    matrix = lazy(w, 0 * w, 0 * w, np.ones(w.shape, bool))
    matrix, (back, _) = ops.backward(matrix, inputs, deltas, jnp.ones(2), True)
    assert_close((matrix.weights.m, back), (x.T @ delta, delta @ w.T * (x != 0)), 1e-4)


@pytest.mark.parametrize(("examples", "rows", "units"), [(1, 5, 257), (7, 70, 300), (32, 12, 320)])
def test_a_dense_product_matches_numpy_up_to_the_edges(ops, examples, rows, units):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(examples, rows)), rng.normal(size=(rows, units))
    assert_close(ops.dense_product(jnp.array(x, "f4"), jnp.array(w, "f4")), x @ w, 1e-4)


@pytest.mark.slow
def test_under_two_vmaps_each_run_gets_its_own_arrays_and_the_shared_ones(ops):
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(2, 6, 5)).astype("f4"), rng.normal(size=(3, 4, 6)).astype("f4")
    delta, free = rng.normal(size=(4, 5)).astype("f4"), rng.random((2, 6, 5)) < 0.7

    def both(w, free, x):
        matrix, _ = ops.backward(
            lazy(w, 0 * w, 0 * w, free), Sparse(x), Sparse(delta), np.ones(2, "f4"), False
        )
        return ops.product(Sparse(x), w), matrix.weights.m

    products, moments = jax.jit(jax.vmap(jax.vmap(both, (None, None, 0)), (0, 0, None)))(w, free, x)
    assert_close(products, x @ w[:, None], 1e-5)
    assert_close(moments, x.mT @ delta * free[:, None], 1e-5)


@pytest.mark.slow
def test_runs_side_by_side_may_use_different_numbers_of_rows():
    rng = np.random.default_rng(0)
    value, m, v = rng.random((3, 2, 300, 4), "f4")
    weights = Weights(value, m, v, np.ones(value.shape, bool))
    factors, rows = rng.random((2, 5, 300), "f4"), rng.random((2, 300)) < [[0.05], [0.6]]
    paid = jax.vmap(functools.partial(portable._catch_up, most=250))(weights, factors, rows)
    assert_close(paid.m, np.where(rows[..., None], m * factors[:, 1, :, None], m), 1e-7)


@pytest.mark.slow
def test_the_kernels_draw_and_sort_as_jax_does():
    if (native := draws.native_draws()) == Draws():
        pytest.skip("no C++ compiler")

    def drawn(data, own):
        first, second = jax.random.split(own.key_for(data, 7))
        ranks = jax.random.bits(first, (600,), jnp.uint32) % 300
        return jax.random.normal(second, (3, 37)), own.argsort(ranks), own.argsort(ranks[:90])

    data = np.array([[0, 1], [2**32 - 1, 12345]], np.uint32)
    ours = jax.jit(jax.vmap(lambda data: drawn(data, native)))(data)
    assert_identical(ours, jax.jit(jax.vmap(lambda data: drawn(data, Draws())))(data))


def test_without_a_compiler_there_are_no_kernels_and_no_error(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "missing"))
    assert not libraries.load_kernels()


def test_a_failed_build_shows_the_compiler_s_message(monkeypatch, capsys):
    log_to_stderr(quiet=True)
    monkeypatch.setenv("CXX", "sh -c 'echo fatal error: no vector >&2; exit 1'")
    assert not libraries.load_kernels() and "fatal error: no vector" in capsys.readouterr().err


@pytest.mark.parametrize("kept", [0, 100])
def test_a_truncated_library_is_built_again(monkeypatch, tmp_path, kept):
    # A stand-in for the compiler, and for loading, since the real build takes seconds.
    monkeypatch.setenv("CXX", """sh -c 'for out; do :; done; seq 100 > "$out"'""")
    monkeypatch.setenv("ADN_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(libraries.ctypes, "CDLL", lambda path: Path(path).read_bytes())
    whole = libraries._library("sparse")
    (path,) = tmp_path.glob("*.so")
    path.write_bytes(whole[:kept])
    assert libraries._library("sparse") == whole and len(whole) > kept


@pytest.mark.slow
@pytest.mark.accelerator
@pytest.mark.parametrize(
    ("trunk", "optimizer"),
    [
        (
            {"trunk": Convolutions(), "boost": 1.0},
            optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(0.01, weight_decay=0.5)),
        ),
        ({"trunk": Convolutions(), "frozen_trunk": True}, optax.adam(0.01)),
        # Its outputs start at exactly zero, and must still get a gradient.
        ({"trunk": nn.Dense(6, kernel_init=nn.initializers.zeros)}, optax.adam(0.01)),
    ],
)
@pytest.mark.slow
def test_a_trunk_follows_the_dense_engine(trunk, optimizer):
    model = adn.models.ADN(2, (24,), 0.25, **DENDRITES, **trunk)
    dense, sparse = (adn.learner(model, optimizer, engine=name) for name in ("dense", "sparse"))
    start = dense.init(KEY, IMAGES)
    (theirs, their_info), (ours, our_info) = (own.epoch(start, IMAGES) for own in (dense, sparse))
    # Batch norm cancels the bias before it, so Adam moves that bias by rounding errors alone.
    for path, old in flatten_dict(start.params).items():
        if path != ("trunk", "Conv_0", "bias"):
            assert_trained_alike(*(flatten_dict(own.params)[path] for own in (ours, theirs)), old)
    assert_trained_alike(ours.opt_state, theirs.opt_state)
    assert_close(our_info, their_info, 1e-4)
    others = [own.variables | {"params": {}} for own in (ours, theirs, start)]
    assert_close(*jax.tree.map(lambda leaf: np.asarray(leaf, float), others[:2]), 0.01)
    if "frozen_trunk" in trunk:
        assert_identical(others[0], others[2])
        assert_close(*(own.probe(ours, IMAGES, "activations") for own in (dense, sparse)), 1e-5)
