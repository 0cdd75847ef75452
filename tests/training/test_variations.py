"""The ADN's usual variations, schedules, clipping and unseen classes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.layers import KWinners
from adn_jax.training.optimizers import SCHEDULES
from tests.helpers import SMOOTH, assert_close, assert_identical, parts, states, tiny, train

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("gating", "response"),
    [("absolute_max", -3), ("max", 1), ("attention", (np.e - 3 / np.e**3) / (np.e + np.e**-3))],
)
def test_gating_rules(gating, response):
    segments, contexts = jnp.array([[[1.0], [-3.0]]]), jnp.ones((1, 1))
    layer = adn.layers.DendriticGate(2, 0.0, gating=gating)
    gated = layer.apply({"params": {"segments": segments}}, jnp.ones((1, 1)), contexts[0])
    for gate in (gated, adn.probes.gates(segments, contexts, gating)):
        assert float(gate[0, 0]) == pytest.approx(1 / (1 + np.exp(-response)))


@pytest.mark.slow
def test_each_layer_has_its_own_kappa():
    learner, _, tasks = parts(tiny({"model.hidden": "64,40", "model.kappa": "0.125,0.5"}))
    readings = learner.probe(learner.init(KEY, tasks), tasks, "activations")
    winners = [readings[f"win_rate_{layer}"][0].sum() for layer in range(2)]
    assert learner.engine_for(tasks).name == "sparse" and winners == pytest.approx([8, 20])
    with pytest.raises(adn.InputError, match="2 values for 1 layers"):
        parts(tiny({"model.kappa": (0.1, 0.2)}))


@pytest.mark.slow
def test_boosting_lets_an_idle_unit_win_with_its_own_value():
    layer, y = KWinners(0.5, boost=1.0), jnp.tile(jnp.array([2.0, 1.0]), (600, 1))
    variables = layer.init(KEY, y)
    first, after = layer.apply(variables, y, rngs={"noise": KEY}, mutable="boosting")
    second, last = layer.apply(after, y, rngs={"noise": KEY}, mutable="boosting")
    # 2 / e is less than 1. Then 600 rows of the last 1,000 are the second unit's.
    assert (first[0].tolist(), second[0].tolist()) == ([2, 0], [0, 1])
    assert_close(last["boosting"]["duty_cycle"], np.array([0.4, 0.6]), 1e-6)
    assert_identical(layer.apply(last, y, mutable="boosting")[1], last)


def test_schedules_at_known_points():
    points = jnp.array([0, 0.05, 0.55, 1])
    assert_close(SCHEDULES["linear"](points), np.array([1, 0.95, 0.45, 0]), 1e-6)
    assert_close(SCHEDULES["warmup_cosine"](points), np.array([0, 0.5, 0.5, 0]), 1e-6)


@pytest.mark.slow
def test_a_schedule_is_optax_s_over_each_task():
    _, model, tasks = parts(tiny(SMOOTH | {"variants": "mlp"}))
    options = {"max_epochs": 2, "target_accuracy": None}
    ours = adn.learner(model, optax.sgd(0.1), schedule="cosine", **options)
    theirs = adn.learner(model, optax.sgd(optax.cosine_decay_schedule(0.1, 10)), **options)
    assert_close(ours.train(KEY, tasks)[0].params, theirs.train(KEY, tasks)[0].params, 1e-6)


@pytest.mark.slow
def test_clipping_bounds_a_step():
    changes = {"train.optimizer": "sgd", "train.weight_decay": 0, "train.learning_rate": 1}
    learner, _, tasks = parts(tiny(changes | {"variants": "mlp", "train.clip_norm": 0.01}))
    start = learner.init(KEY, tasks)
    after, _ = learner.step(start, tasks, tasks.batch(tasks.train, 0))
    distance = optax.tree.norm(optax.tree.sub(after.params, start.params))
    assert float(distance) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.slow
def test_unseen_classes_get_no_gradient_and_are_never_the_answer():
    (x, y), _ = SMOOTH["task.source"]
    changes = {"task.source": [(x, y), (x, y + 2)], "task.scenario": "class", "variants": "mlp"}
    changes |= {"task.task_vector": "none", "task.unseen_classes": "hide", "train.weight_decay": 0}
    learner, _, tasks = parts(tiny(changes))
    variables = learner.init(KEY, tasks).variables
    variables["params"]["head"]["bias"] = jnp.array([0.0, 0, 100, 100])
    state, info = learner.epoch(learner.init(KEY, tasks, variables), tasks)
    assert state.params["head"]["bias"][2:].tolist() == [100, 100] and info.loss < 1
    assert learner.evaluate(state, tasks)[0] > 0.3
    assert learner.evaluate(learner.next_task(state, tasks), tasks)[0] == 0


@pytest.mark.slow
def test_initial_masks_start_from_the_same_weights_and_then_let_all_train():
    fixed, initial = (states(tiny({"model.masks": masks})) for masks in ("fixed", "initial"))
    assert_identical(fixed[0].params, initial[0].params)
    assert "masks" not in initial[0].variables
    for module, name in (("linear_0", "kernel"), ("dendrites_0", "segments"), ("head", "kernel")):
        dead = ~fixed[0].variables["masks"][module][name]
        assert initial[-1].params[module][name][dead].any()
        assert not fixed[-1].params[module][name][dead].any()


@pytest.mark.slow
def test_a_task_can_end_at_its_first_epoch_without_loss():
    few_rows = {"variants": "mlp", "task.num_samples": 40, "train.max_epochs": 60}
    learner, _, tasks = parts(tiny(few_rows))
    _, history = learner.train(KEY, tasks)
    first_without_loss = np.argmax(history.loss[0] == 0) + 1
    assert 1 < first_without_loss < 60

    config = tiny(few_rows | {"train.stop_at_zero_loss": True})
    _, history = parts(config).learner.train(KEY, tasks)
    assert history.epochs[0] == first_without_loss
    assert train(config).runs[0]["epochs"] == history.epochs.tolist()
