"""Which engine `auto` takes, and what it says when a setting costs the faster one."""

import optax
import pytest

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.engines import Training, choose_engine
from adn_jax.sweep.groups import group_runs
from adn_jax.training.optimizers import Rates, adam_rates
from tests.helpers import cpu_only, parts, tiny

MODULAR = {"variants": "modular"}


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
        ({"train.strategy": adn.Strategy(gate=lambda state, params, task: params)}, "a strategy"),
        ({"train.reset_optimizer": False}, "an optimiser that is reset"),
        ({"train.protocol": "multi_task"}, "the continual protocol"),
    ],
)
def test_auto_falls_back_where_sparse_is_refused_and_says_why(obstacle, need):
    learner = parts(tiny(obstacle)).learner
    assert learner.engine == "dense" and f"sparse engine needs {need}" in learner.engine_note
    with pytest.raises(adn.InputError, match=f"sparse needs {need}"):
        parts(tiny(obstacle | {"train.engine": "sparse"}))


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
    learner = parts(adn.preset("boolean_12", MODULAR | obstacle)).learner
    assert learner.engine == "dense" and "fused engine needs" in learner.engine_note
    with pytest.raises(adn.InputError, match="fused needs"):
        parts(adn.preset("boolean_12", MODULAR | obstacle | {"train.engine": "fused"}))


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
def test_auto_chooses_by_the_device(model, batch_size, engines):
    protocol = "multi_task" if isinstance(model, adn.models.Modular) else "continual"
    rates = Rates(0.1, 0, 0.9, 0.999)
    training = Training(model, rates, adn.Strategy(), None, protocol, True, "float32", batch_size)
    chosen = [choose_engine("auto", training, platform) for platform in ("cpu", "gpu", "tpu")]
    assert [(engine.name, note) for engine, note in chosen] == [(e, None) for e in engines.split()]


@cpu_only
def test_the_plan_says_what_costs_the_faster_engine():
    _, plan = adn.dry_run(tiny({"train.strategy": "si", "model.boost": 1}))
    assert "the faster sparse engine needs a net without a trunk or boosting" in plan
    assert "needs" not in adn.dry_run(tiny())[1]


@cpu_only
@pytest.mark.parametrize("wanted", ["auto", "fused"])
@pytest.mark.parametrize("cause", ["one head", "don't-cares", "turned off"])
def test_the_plan_names_the_engine_that_the_tasks_leave(cause, wanted, tmp_path, monkeypatch):
    changes = MODULAR | {"seeds": 1, "train.engine": wanted}
    if cause == "one head":
        changes["task.scenario"] = "task"
    elif cause == "don't-cares":
        table = tmp_path / "table.pla"
        table.write_text(".i 3\n.o 2\n1-- 1-\n011 01\n")
        changes |= {"task.files": str(table), "task.train_fraction": 1}
    else:
        monkeypatch.setenv("ADN_JAX_KERNELS", "off")
    (group,), _ = group_runs(check_config(adn.preset("boolean_12", changes)))
    assert group.setup.engine.name == "dense" and cause in group.engine_note
