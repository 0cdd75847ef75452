"""Which engine `auto` takes, and what it says when a setting costs the faster one."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax import core
from adn_jax.engines import choose_engine
from adn_jax.training.optimizers import Rates, adam_rates
from tests.helpers import cpu_only, parts, tiny

MODULAR = {"variants": "modular"}


def engine_of(config):
    learner, _, tasks = parts(config)
    return learner.engine_for(tasks)


def test_optax_s_adam_is_recognised_and_nothing_else_is_taken_for_it():
    assert adam_rates(optax.adamw(0.1, 0.8, 0.9, weight_decay=0.3)) == Rates(0.1, 0.3, 0.8, 0.9)
    plain = Rates(0.1, 0, 0.9, 0.999)
    assert adam_rates(optax.adam(0.1)) == plain
    clipped = optax.chain(optax.clip_by_global_norm(2.0), optax.adam(0.1))
    assert adam_rates(clipped) == plain._replace(clip_norm=2)
    coupled = optax.chain(optax.add_decayed_weights(0.2), optax.adam(0.1))
    assert adam_rates(coupled) == plain._replace(weight_decay=0.2, is_coupled=True)
    others = [
        optax.sgd(0.1),
        optax.nadam(0.1),
        optax.adam(0.1, eps=1e-3),
        optax.adam(optax.cosine_decay_schedule(0.1, 10)),
        optax.adamw(0.1, mask=lambda params: params),
        optax.chain(optax.clip(1), optax.adam(0.1)),
        optax.chain(optax.adam(0.1), optax.clip_by_global_norm(1)),
        optax.inject_hyperparams(optax.adam)(0.1),
    ]
    assert [adam_rates(optimizer) for optimizer in others] == [None] * len(others)


@cpu_only
@pytest.mark.parametrize(
    ("obstacle", "need"),
    [
        ({"train.optimizer": "adam"}, "AdamW"),
        ({"train.optimizer": "sgd"}, "AdamW"),
        ({"train.betas": "0.9,0.5"}, "betas"),
        ({"train.strategy": adn.Strategy(gate=lambda state, params, task: params)}, "a gate"),
        ({"train.reset_optimizer": False}, "an optimiser that is reset"),
        ({"train.protocol": "multi_task"}, "the continual protocol"),
    ],
)
def test_auto_falls_back_where_sparse_is_refused_and_says_why(obstacle, need):
    name, note = engine_of(tiny(obstacle))
    assert name == "dense" and f"sparse engine needs {need}" in note
    with pytest.raises(adn.InputError, match=f"sparse needs {need}"):
        engine_of(tiny(obstacle | {"train.engine": "sparse"}))


@cpu_only
@pytest.mark.parametrize(
    "obstacle",
    [
        {"model.gumbel_noise": True},
        {"model.annealing_steps": 10},
        {"model.true_routing": True},
        {"model.frozen_modules": True},
        {"model.module_inputs": 3},
        {"model.outputs_from_all_layers": True},
        {"train.optimizer": "sgd"},
        {"train.clip_norm": 1},
        {"train.loss": "hinge"},
        {"train.protocol": "continual"},
    ],
)
def test_auto_falls_back_where_fused_is_refused(obstacle):
    name, note = engine_of(adn.preset("boolean_12", MODULAR | obstacle))
    assert name == "dense" and "fused engine needs" in note
    with pytest.raises(adn.InputError, match="fused needs"):
        engine_of(adn.preset("boolean_12", MODULAR | obstacle | {"train.engine": "fused"}))


@pytest.mark.parametrize(
    ("model", "batch_size", "engines"),
    [
        (adn.models.ADN(1), 32, "sparse sparse dense"),
        (adn.models.ADN(1, boost=1, kappa=(0.01, 0.05)), 32, "sparse dense dense"),
        (adn.models.ADN(1), None, "sparse dense dense"),
        (adn.models.MLP(1), None, "sparse dense dense"),
        (adn.models.MLP(1), 32, "sparse dense dense"),
        (adn.models.MLP(1), 256, "dense dense dense"),
        (adn.models.MLP(1, (64,)), None, "dense dense dense"),
        (adn.models.MLP(1, ()), None, "dense dense dense"),
        (adn.models.Modular(2, 2, (4, 2)), 16, "fused dense dense"),
    ],
)
@cpu_only
def test_auto_chooses_by_the_device(model, batch_size, engines, monkeypatch):
    protocol = "multi_task" if isinstance(model, adn.models.Modular) else "continual"
    tasks = adn.tasks.parity(0, num_tasks=2, num_samples=2000).replace(loss="binary_cross_entropy")
    tasks = adn.tasks.with_cues(tasks, contexts="one_hot", task_vectors=None)
    for platform, name in zip(("cpu", "gpu", "tpu"), engines.split(), strict=True):
        monkeypatch.setattr(
            core, "choose_engine", functools.partial(choose_engine, platform=platform)
        )
        learner = adn.learner(model, optax.adam(0.1), batch_size=batch_size, protocol=protocol)
        assert learner.engine_for(tasks) == (name, None)


@cpu_only
def test_a_net_that_takes_only_images_gets_the_sparse_engine():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, images, context):
            rows, _, _, _ = images.shape
            features = nn.relu(nn.Conv(2, (2, 2))(images)).reshape(rows, -1)
            hidden = adn.layers.DendriteLayer(16, kappa=0.25, segments=2)(features, context)
            return adn.layers.SparseLinear(2, 0.0)(hidden)

    images = np.random.default_rng(0).normal(size=(20, 3, 3, 1))
    tasks = adn.tasks.labelled_tasks([(images, np.arange(20) % 2)], 0.6, 0)
    tasks = adn.tasks.with_cues(tasks, task_vectors=None)
    assert adn.learner(Net(), optax.adam(0.1)).engine_for(tasks) == ("sparse", None)


@cpu_only
def test_a_modular_net_on_regression_says_that_dense_steps_run_and_fused_is_refused():
    x = np.random.default_rng(0).normal(size=(20, 4))
    tasks = adn.tasks.labelled_tasks([(x, x[:, 0])], 0.6, 0, regression=True)
    tasks = adn.tasks.with_cues(tasks, contexts="one_hot", task_vectors=None)
    model, options = adn.models.Modular(1, 1, (2,)), {"protocol": "multi_task"}
    name, note = adn.learner(model, optax.adam(0.1), **options).engine_for(tasks)
    assert name == "dense" and "binary cross-entropy" in note
    asked = adn.learner(model, optax.adam(0.1), engine="fused", **options)
    with pytest.raises(adn.InputError, match="fused needs binary cross-entropy"):
        asked.train(jax.random.key(0), tasks)


@cpu_only
def test_the_plan_says_what_costs_the_faster_engine():
    _, plan = adn.dry_run(tiny({"train.strategy": "si", "model.boost": 1}))
    assert "the faster sparse engine needs a net without a trunk or boosting" in plan
    assert "needs" not in adn.dry_run(tiny())[1]


@cpu_only
@pytest.mark.parametrize("cause", ["one head", "don't-cares", "turned off"])
def test_the_plan_names_the_engine_that_the_tasks_leave(cause, tmp_path, monkeypatch):
    changes = MODULAR | {"seeds": 1}
    if cause == "one head":
        changes["task.scenario"] = "task"
    elif cause == "don't-cares":
        table = tmp_path / "table.pla"
        table.write_text(".i 3\n.o 2\n1-- 1-\n011 01\n")
        changes |= {"task.files": str(table), "task.train_fraction": 1}
    else:
        monkeypatch.setenv("ADN_JAX_KERNELS", "off")
    _, plan = adn.dry_run(adn.preset("boolean_12", changes))
    assert "on the dense engine" in plan and cause in plan
    with pytest.raises(adn.InputError, match=f"fused needs.*{cause}"):
        adn.dry_run(adn.preset("boolean_12", changes | {"train.engine": "fused"}))
