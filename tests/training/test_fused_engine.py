"""The fused engine against the dense one."""

import jax
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.engines import kernels
from tests.helpers import assert_close, assert_identical, parts, train

pytestmark = pytest.mark.slow

CASES = {
    "modular": {"variants": "modular"},
    "shared, three tasks": {"variants": "shared", "task.graphs": "1,2,3", "model.temperature": 1},
    "full batches": {"variants": "modular", "train.batch_size": "full"},
    "AdamW, a schedule, large batches, deeper": {
        "variants": "shared",
        "model.slots": "5,3,3",
        "model.module_hidden": 5,
        "train.optimizer": "adamw",
        "train.weight_decay": 0.5,
        "train.schedule": "cosine",
        "train.batch_size": 37,
    },
}


@pytest.fixture(autouse=True)
def compiler():
    if not kernels.has_kernels("fused"):
        pytest.skip("no C++ compiler")


def after_epochs(changes, engine):
    config = adn.preset("boolean_12", changes | {"train.engine": engine, "train.max_epochs": 6})
    learner, _, tasks = parts(config)
    state = start = learner.init(jax.random.key(0), tasks)
    for _ in range(5):
        state, info = learner.epoch(state, tasks)
    return start, state, info


@pytest.mark.parametrize("case", CASES)
def test_weights_moments_and_curves_follow_the_dense_engine(case):
    (_, ours, our_info), (start, theirs, their_info) = (
        after_epochs(CASES[case], engine) for engine in ("fused", "dense")
    )
    moved = optax.tree.sub(theirs.params, start.params)
    pairs = [(optax.tree.sub(ours.params, start.params), moved), (ours.opt_state, theirs.opt_state)]
    for a, b in zip(*map(jax.tree.leaves, zip(*pairs, strict=True)), strict=True):
        assert np.linalg.norm(a - b) <= 1e-3 * np.linalg.norm(b)  # For every array on its own.
    assert_close(our_info, their_info, 1e-5)


def test_runs_side_by_side_are_those_alone():
    tasks = parts(adn.preset("boolean_12", {"variants": "shared"})).tasks
    model = adn.models.Modular(2, 2, (4, 2), pool=3)

    @jax.jit
    def train(key, rate):
        options = {"protocol": "multi_task", "max_epochs": 2, "target_accuracy": None}
        learner = adn.learner(model, optax.adam(rate), batch_size=16, **options)
        assert learner.engine_for(tasks).name == "fused"
        return learner.train(key, tasks)[0].opt_state

    keys, rates = jax.random.split(jax.random.key(0), 2), np.float32([0.01, 0.1])
    together = jax.vmap(train)(keys, rates)
    assert_identical(jax.tree.map(lambda leaf: leaf[1], together), train(keys[1], rates[1]))


def test_probes_see_the_hidden_layers_and_a_derivative_is_refused():
    fused, _, tasks = parts(
        adn.preset("boolean_12", {"variants": "modular", "train.engine": "fused"})
    )
    dense = parts(adn.preset("boolean_12", {"variants": "modular", "train.engine": "dense"}))[0]
    state = fused.init(jax.random.key(0), tasks)
    assert_close(*(own.probe(state, tasks, "activations") for own in (fused, dense)), 1e-6)
    assert_close(*(own.loss(state, tasks) for own in (fused, dense)), 1e-6)
    with pytest.raises(adn.InputError, match='engine="dense"'):
        jax.grad(lambda params: fused.loss(state.with_params(params), tasks).sum())(state.params)


def test_a_decay_swept_from_zero_stays_coupled():
    sweep = {"train.weight_decay": (0, 0.1), "train.engine": ("fused", "dense")}
    changes = {"variants": "modular", "seeds": 1, "train.max_epochs": 2, "sweep": sweep}
    results = train(adn.preset("boolean_12", changes))
    fused, dense = map(results.variables, results.select(overrides={"train.weight_decay": 0.1}))
    assert_close(fused, dense, 1e-4)
