import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.layers import segment_responses
from adn_jax.strategies.steering import Steering
from adn_jax.sweep.progress import log_to_stderr, warn_about
from tests.helpers import assert_close, assert_identical, parts, states, tiny, train

PROTECT = {
    "train.strategy": "protect",
    "task.num_tasks": 3,
    "task.context_size": 30,
    "task.task_vector_size": 30,
    "model.hidden": "96,96",
    "model.kappa": 0.08,
    "train.weight_decay": 0.5,
    "train.max_epochs": 12,
}


@pytest.mark.slow
@pytest.mark.accelerator
@pytest.mark.parametrize(
    "changes",
    [
        {"train.engine": "dense", "model.kappa": (0.08, 0.1)},
        {"train.engine": "sparse", "variants": "c_c"},
        {"train.engine": "sparse", "variants": "c_c", "task.vector_kind": "dense"},
    ],
)
@pytest.mark.slow
def test_old_tasks_keep_their_logits_in_a_plain_adn_and_frozen_weights_their_values(changes):
    _, model, tasks = parts(tiny(PROTECT | changes))
    trained = states(tiny(PROTECT | changes))[1:]
    last, apply = trained[-1], jax.jit(model.apply)
    for task, then in enumerate(trained[:-1]):
        inputs = tasks.model_inputs(tasks.x, task)
        assert_close(apply(last.variables, *inputs), apply(then.variables, *inputs), 1e-3)
        first, second = trained[task + 1].strategy_state[0].taken
        for module, where in [
            ("linear_0", (..., first)),
            ("linear_1", (..., second)),
            ("head", second),
        ]:
            assert_identical(
                last.params[module]["kernel"][where], then.params[module]["kernel"][where]
            )
        assert (last.params["linear_1"]["kernel"] != then.params["linear_1"]["kernel"]).any()


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_steering_spares_the_responses_to_earlier_dense_contexts(masked):
    rng = np.random.default_rng(0)
    contexts = jnp.array(1 + rng.normal(size=(4, 40)), "f4")
    live = jnp.array(rng.random((40, 2, 6)) < 0.5) if masked else None
    before = jnp.array(rng.normal(size=(40, 2, 6)), "f4") * (live if masked else 1)
    steering, units = Steering.of(contexts, jnp.array(3), before.shape, live), jnp.arange(6) < 3
    after = steering.silence(before, units)
    assert_identical(steering.silent(after), units)
    assert_close(
        segment_responses(after, contexts[:3]), segment_responses(before, contexts[:3]), 1e-3
    )
    assert not masked or not after[~live].any()


@pytest.mark.slow
def test_it_learns_under_vmap_and_warns_when_neurons_run_out(tmp_path, capsys):
    changes = {
        "seeds": 2,
        "train.protect_neurons": 40,
        "train.weight_decay": 0,
        "model.kappa": 0.25,
    }
    results = train(tiny(PROTECT | changes | {"train.max_epochs": 30}), tmp_path, runs_per_device=2)
    for run in results.runs:
        assert run["accuracy"][-1][0] == run["accuracy"][0][0] > 0.9
        assert run["free_neurons"][0] >= 96 - 40 and run["short_of_neurons"][2] > 0
    assert "ran out of free neurons on task 2" in capsys.readouterr().err


def test_a_model_that_it_cannot_steer_is_refused(tmp_path):
    with pytest.raises(adn.InputError, match="this model has none"):
        adn.dry_run(tiny(PROTECT | {"variants": "mlp"}), tmp_path)
    with pytest.raises(adn.InputError, match="absolute_max"):
        adn.dry_run(tiny(PROTECT | {"model.gating": "max"}), tmp_path)


@pytest.mark.parametrize(("left", "warns"), [(20, True), (80, False)])
def test_a_stall_with_few_neurons_left_names_them(capsys, left, warns):
    result = {"variant": "u_u", "seed": 0, "overrides": {}, "status": "done"}
    result |= {"generalised": [True, False], "free_neurons": [90, left], "short_of_neurons": [0, 0]}
    log_to_stderr(quiet=True)
    warn_about(result)
    assert ("running out of free neurons" in capsys.readouterr().err) == warns


@pytest.mark.slow
def test_it_forgets_nothing_where_unseen_classes_are_hidden():
    y = np.arange(600) % 6
    x = 4 * np.eye(6)[y] + np.random.default_rng(0).normal(size=(600, 6))
    pairs = [(x[y // 2 == task], y[y // 2 == task]) for task in range(3)]
    tasks = adn.tasks.with_cues(adn.tasks.labelled_tasks(pairs, 0.6, 0), task_vectors=None)
    options = {"max_epochs": 10, "batch_size": 16, "hide_unseen_classes": True, "engine": "dense"}
    model, strategy = adn.models.ADN(6, (64,), 0.1), adn.strategies.protect()
    learner = adn.learner(model, optax.adam(0.01), strategy, **options)
    for seed in range(4):
        accuracy = learner.train(jax.random.key(seed), tasks)[1].accuracy
        assert_identical(accuracy[-1], np.diagonal(accuracy))
        assert accuracy[-1].min() > 0.9
