"""Strategies on the sparse engine, against the dense one."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax import strategies
from adn_jax.engines import kernels
from tests.helpers import assert_close, assert_trained_alike, cpu_only

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(150, 8))
DATA = adn.tasks.labelled_tasks([(X, X[:, task] * X[:, 7] > 0) for task in range(3)], 0.6, 0)
ADAMW = optax.adamw(0.01, weight_decay=0.5)
EVEN_UNITS = adn.Strategy(
    trainable=lambda state, params, lesson: jax.tree.map(
        lambda own: jnp.arange(own.shape[-1]) % 2 == 0, params
    )
)


def cued(kind="u", **options):
    sizes = {"context_size": 24, "task_vector_size": 24, "vector_ones": 6, "correlation": 0.5}
    return adn.tasks.with_cues(DATA, 0, kind, kind, **sizes | options)


def net(outputs=2, **options):
    return adn.models.ADN(outputs, (48, 40), 0.125, 2, dendrite_sparsity=0.5, **options)


def flipped_and_counted():
    """A user's strategy, which swaps the batch for a smaller one and reads its activations."""
    return adn.Strategy(
        init=lambda params, lesson: jnp.zeros(40),
        replace_batch=strategies.Replacement(
            lambda state, lesson: lesson.tasks.batch(
                lesson.tasks.train, jnp.arange(9) % 2, jax.random.randint(lesson.key, (9,), 0, 90)
            )
        ),
        end_step=strategies.Recording(
            lambda sums, lesson: sums + lesson.batch_activations[1].sum(0)
        ),
    )


CASES = {
    "replay and si, under overlapping cues": (
        net().clone(hidden=(100, 80), kappa=0.04),  # So few fire that gradients go by pairs.
        cued("c"),
        ADAMW,
        strategies.combine(strategies.replay(50), strategies.si(10.0)),
    ),
    "derpp and xdg, with a head for each task": (
        net(6),
        cued(scenario="task"),
        ADAMW,
        strategies.combine(strategies.derpp(50), strategies.xdg(0.5)),
    ),
    "agem and ewc, with clipping": (
        net(),
        cued(),
        optax.chain(optax.clip_by_global_norm(0.3), ADAMW),
        strategies.combine(strategies.agem(50), strategies.ewc(10.0, rows=8)),
    ),
    "lwf and one's own, under ReLU": (
        net(activation="relu"),
        cued(vector_kind="dense"),
        ADAMW,
        strategies.combine(strategies.lwf(), flipped_and_counted()),
    ),
    "si and ewc, with tied dendrites and frozen units": (
        net(),
        cued(),
        ADAMW,
        strategies.combine(
            strategies.si(10.0), strategies.combine(strategies.ewc(3.0, rows=8), EVEN_UNITS)
        ),
    ),
    "xdg alone, where silent units win": (net(), cued(), ADAMW, strategies.xdg(0.9)),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_an_epoch_under_a_strategy_follows_the_dense_engine(case, monkeypatch):
    if "replay" in case:  # One case runs without the C++ kernels.
        monkeypatch.setattr(kernels, "has_kernels", lambda engine: False)
    model, tasks, optimizer, strategy = CASES[case]
    dense, sparse = (
        adn.learner(model, optimizer, strategy, batch_size=8, engine=engine, first_task=1)
        for engine in ("dense", "sparse")
    )
    state, _ = dense.epoch(dense.init(KEY, tasks), tasks)
    start, _ = dense.epoch(dense.next_task(state, tasks), tasks)
    (theirs, their_info), (ours, our_info) = (own.epoch(start, tasks) for own in (dense, sparse))
    for arrays in zip(*(jax.tree.leaves(own.params) for own in (ours, theirs, start)), strict=True):
        assert_trained_alike(*arrays)
    for moment in ("mu", "nu"):
        assert_trained_alike(*(optax.tree.get(own.opt_state, moment) for own in (ours, theirs)))
    as_floats = optax.tree.cast([ours.strategy_state, theirs.strategy_state], np.float32)
    assert_close(*as_floats, 1e-3)
    assert_close(our_info, their_info, 1e-4)


def size(params):
    return optax.tree.norm(params, squared=True)


def largest_biases(state, params, task):
    kept = params["linear_0"]["bias"] > 0
    return {"linear_0/kernel": kept, "linear_0/bias": kept}


@cpu_only
@pytest.mark.parametrize(
    ("hooks", "note"),
    [
        ({"penalty": lambda state, params, lesson: size(params)}, "a Rehearsal or a Quadratic"),
        ({"replace_batch": lambda state, params, lesson: lesson.batch}, "a Replacement"),
        ({"end_step": lambda state, params, lesson: (state, params)}, "a Recording"),
        ({"after_step": lambda state, grads, updates: state}, "path_integral"),
        ({"gradient": lambda state, params, lesson, grads: grads}, "one Projection"),
        ({"gradient": strategies.Projection(lambda s, p, _: size(p["head"]))}, "of a Rehearsal"),
        (
            strategies.si(1.0)._asdict() | {"end_step": strategies.Recording(lambda s, _: s)},
            "a strategy of its own",
        ),
        ({"gate": strategies.Silencing(largest_biases)}, "whatever the params"),
        ({"gate": lambda state, params, task: params}, "one Silencing"),
        (
            {"gate": strategies.Silencing(lambda *_: {"head/bias": jnp.ones(2, bool)})},
            "whole units",
        ),
        ({"active_units": lambda state, task: {0: jnp.ones(48, bool)}}, "whole units"),
    ],
)
def test_hooks_that_the_sparse_engine_cannot_serve_get_the_dense_one(hooks, note):
    own = adn.Strategy(**hooks)
    for strategy in (own, strategies.combine(strategies.replay(5), own)):
        engine = adn.learner(net(), ADAMW, strategy).engine_for(cued())
        assert engine.name == "dense" and note in engine.note


@cpu_only
@pytest.mark.slow
def test_auto_has_the_dense_engine_s_derivative_even_through_a_jit():
    model, tasks = adn.models.ADN(2, (16,), 0.25, 1, dendrite_sparsity=0), cued()

    def towards_zero(params, lesson):
        return strategies.Anchored(optax.tree.zeros_like(params), optax.tree.ones_like(params))

    def slope(engine):
        @jax.jit
        def loss_after_an_epoch(strength):
            decay = adn.Strategy(towards_zero, penalty=strategies.Quadratic(strength))
            learner = adn.learner(model, ADAMW, decay, batch_size=None, engine=engine)
            assert learner.engine_for(tasks).name == engine.replace("auto", "sparse")
            # Adam's square root has no derivative at the zero moments that it starts from.
            state = learner.init(KEY, tasks)
            state = state.replace(opt_state=optax.tree.ones_like(state.opt_state))
            return learner.epoch(state, tasks)[0].params["head"]["bias"][0]

        return float(jax.grad(loss_after_an_epoch)(0.5))

    assert slope("auto") == pytest.approx(slope("dense"), rel=1e-5) != 0
