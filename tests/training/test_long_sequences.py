"""Testing only what is due, inferring the task, and skipping the neurons that sleep."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.training import evaluation
from adn_jax.training.setup import Engine
from tests.helpers import assert_close, assert_identical, assert_trained_alike, cpu_only, train

KEY = jax.random.key(0)


def shifted(shifts, rows=300, **cues):
    x = np.random.default_rng(0).normal(size=(rows, 4))
    tasks = adn.tasks.labelled_tasks([(x + shift, x[:, 0] > 0) for shift in shifts], 0.5, 0)
    return adn.tasks.with_cues(
        tasks, **{"contexts": None, "task_vectors": "one_hot", "scenario": "domain"} | cues
    )


def on_lines(rows, seed):
    """Two tasks with one mean: each lies along an axis of its own, and asks for the side."""
    rng = np.random.default_rng(seed)
    along, noise = rng.uniform(1, 3, rows) * rng.choice([-1, 1], rows), rng.normal(size=(rows, 6))
    return [(0.05 * noise + np.eye(6)[axis] * along[:, None], along > 0) for axis in (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["domain", "shared_head"])
def test_the_cells_that_are_tested_have_the_values_of_the_whole_matrix(scenario):
    tasks = shifted((0, 0.5, 1), scenario=scenario)
    learner = adn.learner(adn.models.MLP(2, (8,)), optax.sgd(0.1), max_epochs=1)
    state = learner.init(KEY, tasks)

    @jax.jit
    def tested(state):
        setup = learner.setup(tasks)
        return {
            n: evaluation.scores(setup, state, tasks.test, n).accuracy
            for n in evaluation.EVALUATIONS
        }

    due = {  # By task and epoch: what seen tests, and what ends does.
        (0, 0): ([], []),
        (1, 1): ([0, 1], [1]),
        (2, 1): ([0, 1, 2], [0, 1, 2]),
        (2, 0): ([0, 1], [0, 1]),  # This is a warm start.
    }
    for (task, epoch), (seen, ends) in due.items():
        position = {"task": jnp.int32(task), "epoch": jnp.int32(epoch)}
        found = tested(state.replace(**position, task_done=jnp.bool(epoch)))
        for name, cells in {"seen": seen, "ends": ends}.items():
            expected = np.where(np.isin(range(3), cells), found["all"], np.nan)
            np.testing.assert_array_equal(found[name], expected)


@pytest.mark.slow
def test_testing_passes_over_each_row_once_however_the_guesses_scatter():
    tasks = shifted(np.linspace(0, 0.1, 12), rows=400)
    learner = adn.learner(adn.models.MLP(2, (8,)), optax.sgd(0.1))
    state, passed = learner.init(KEY, tasks).replace(task=jnp.int32(11)), []

    def counting(setup, state, task):
        def predict(x):
            jax.debug.callback(lambda: passed.append(len(x)))
            return jnp.zeros((len(x), 2)), []

        return predict

    setup = learner.setup(tasks)
    setup = type(setup)(**vars(setup) | {"engine": Engine("counting", None, counting)})
    right = jax.jit(lambda state: evaluation.scores(setup, state, tasks.test).task_inference)(state)
    assert right.mean() < 0.3
    jax.effects_barrier()
    assert 12 * 100 <= sum(passed) < 12 * (100 + 32)


def test_a_subspace_has_the_mean_and_the_principal_directions_of_its_rows():
    x = np.random.default_rng(0).normal(size=(400, 40)) * np.r_[9, 4, np.full(38, 0.1)] + 5
    padded, valid = np.concatenate([x, np.full((9, 40), 1e3)]), np.arange(409) < 400
    summary = jax.jit(adn.tasks.subspaces(1, 2).summarise)(padded, valid, KEY)
    assert_close(summary.centres[0], x.mean(axis=0).astype(np.float32), 1e-4)
    variances, vectors = np.linalg.eigh(np.cov(x.T, bias=True))
    lengths = np.sqrt(variances / (variances + 2 * variances.mean()))[:-3:-1]
    assert_close(np.abs(vectors[:, :-3:-1].T @ summary.directions[0]), np.diag(lengths), 1e-2)


def test_subspaces_cope_with_fewer_rows_than_centres():
    rule, x = adn.tasks.subspaces(), jnp.array([[0.0, 1], [4, 0], [7, 7]])
    scores = jax.jit(lambda x: rule.score(rule.summarise(x, jnp.arange(3) < 2, KEY), x))(x)
    # The one centre is (2, 0.5), and a score is minus the squared distance from it.
    assert_close(scores, np.array([-4.25, -4.25, -67.25]), 1e-4)


@pytest.mark.slow
def test_subspaces_tell_tasks_of_one_mean_apart_and_are_stored_with_the_net(tmp_path):
    changes = {"task.source": on_lines(200, 0), "variants": "mlp", "seeds": 1, "model.hidden": 16}
    changes |= {"task.scenario": "domain", "task.task_vector": "one_hot", "train.max_epochs": 2}
    changes |= {
        "task.inference": "subspaces",
        "task.subspace_centres": 1,
        "task.standardise": False,
    }
    (run,) = train(adn.preset("own_data", changes), tmp_path / "first").runs
    assert run["task_inference"][-1] == [1, 1]
    new = np.concatenate([x for x, _ in on_lines(20, 1)])
    _, tasks = adn.load_run(tmp_path / "first").predictor().on_values(new, None)
    assert tasks.tolist() == [0] * 20 + [1] * 20

    # The first task is no longer listed, and keeps the summary that it had.
    x, y = on_lines(200, 2)[0]
    changes |= {"task.source": [on_lines(200, 0)[1], (x[:, ::-1], y)]}
    later = train(adn.preset("own_data", changes | {"train.init_from": tmp_path / "first"}))
    assert later.runs[0]["task_inference"][-1] == [None, 1, 1]
    assert later.predictor().on_values(new, None)[1].tolist() == [0] * 20 + [1] * 20


class Squares(nn.Module):
    def __call__(self, x):
        return x**2


@pytest.mark.slow
def test_a_rule_of_one_s_own_can_see_a_trunk_s_features():
    tasks = adn.tasks.labelled_tasks(on_lines(200, 0), 0.5, 0)
    tasks = adn.tasks.with_cues(tasks, contexts="one_hot", task_vectors=None)
    rule = adn.tasks.Inference(
        lambda x, valid, key: (valid @ x).argmax(), lambda largest, x: x[:, largest]
    )
    model = adn.models.ADN(2, (16,), 0.25, 1, dendrite_sparsity=0, trunk=Squares())
    learner = adn.learner(model, optax.sgd(0.1), inference=rule, inference_on="trunk", first_task=1)
    state = learner.init(KEY, tasks)
    assert state.inference.tolist() == [0, 1]
    x = -2 * np.eye(6, dtype=np.float32)[:2]
    assert_identical(
        learner.predict(state, tasks, x), learner.predict(state, tasks, x, np.arange(2))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference_on": "trunk"}, "needs a net that computes features"),
        ({"inference": "subspaces"}, "a rule is an Inference"),
        ({"inference": adn.tasks.Inference(lambda x: x, None)}, "summarise.x, valid, key."),
        ({"inference": adn.tasks.nearest_mean()._replace(score=lambda m, x: x)}, "score.summary"),
        ({"evaluate": "last"}, "all or seen or ends"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(options, message):
    with pytest.raises(adn.InputError, match=message):
        adn.learner(adn.models.MLP(2, (8,)), optax.sgd(0.1), **options).init(KEY, shifted((0, 1)))


@cpu_only
@pytest.mark.slow
def test_an_epoch_on_the_neurons_that_are_awake_is_the_dense_engine_s():
    tasks = shifted((0, 1), rows=600, contexts="one_hot", task_vectors="one_hot")
    model = adn.models.ADN(2, (64, 64), 1 / 8, 1, dendrite_sparsity=0, context_density=1)
    strategy = adn.strategies.protect(neurons=8, candidates=16)
    optimizer, options = optax.adamw(0.01, weight_decay=0.3), {"batch_size": 128, "max_epochs": 4}
    sparse = adn.learner(model, optimizer, strategy, engine="sparse", **options)
    dense = adn.learner(model, optimizer, strategy, engine="dense", **options)
    state = dense.init(KEY, tasks)
    assert "f32[4,32]" in str(jax.make_jaxpr(sparse.epoch)(state, tasks))
    awake = adn.probes.gates(state.params["dendrites_1"]["segments"], tasks.contexts)[0] > 1e-9
    assert awake.sum() == 16
    # After the second epoch the layers shrink, and leave momentum in neurons that then sleep.
    for _ in range(4):
        (narrow, info), (whole, expected) = sparse.epoch(state, tasks), dense.epoch(state, tasks)
        assert_trained_alike(narrow.params, whole.params, state.params)
        assert_close(info, expected, 1e-4)
        state = whole
    # Where more are awake than the strategy has said, the engine takes the whole layers.
    params = jax.tree.map(jnp.copy, state.params)
    params["dendrites_0"]["segments"] *= 0
    woken = state.with_params(params)
    trained = [learner.epoch(woken, tasks)[0].params for learner in (sparse, dense)]
    assert_trained_alike(*trained, params)


def test_fewer_candidates_than_neurons_are_refused():
    model = adn.models.ADN(2, (64,), 1 / 8, 1, dendrite_sparsity=0)
    learner = adn.learner(model, optax.sgd(0.1), adn.strategies.protect(neurons=8, candidates=4))
    with pytest.raises(adn.InputError, match="keeps 8 neurons a task, but has only 4 candidates"):
        learner.init(KEY, shifted((0, 1), contexts="one_hot"))


@pytest.mark.slow
def test_a_trunk_that_goes_on_training_is_refused_unless_it_is_frozen():
    tasks = adn.tasks.labelled_tasks(on_lines(40, 0), 0.5, 0)
    tasks = adn.tasks.with_cues(tasks, contexts="one_hot", task_vectors=None, scenario="domain")

    def trace(optimizer, **fields):
        model = adn.models.ADN(2, (8,), kappa=0.5, trunk=nn.Dense(4), dendrite_sparsity=0, **fields)
        learner = adn.learner(model, optimizer, max_epochs=1, inference_on="trunk")
        return jax.eval_shape(learner.train, jax.random.key(0), tasks)

    with pytest.raises(adn.InputError, match="summaries stale"):
        trace(optax.adam(0.1))
    trace(optax.adam(0.1), frozen_trunk=True)
    by_part = {True: optax.set_to_zero(), False: optax.adam(0.1)}
    trace(optax.partition(by_part, lambda params: {name: name == "trunk" for name in params}))


@pytest.mark.slow
@pytest.mark.parametrize("contexts", ["one_hot", "clustered"])
def test_r2_has_its_gradient_where_the_task_is_inferred(contexts):
    x = np.random.default_rng(0).normal(size=(2, 60, 3)) + np.array([0, 20])[:, None, None]
    tasks = adn.tasks.labelled_tasks([(own, own[:, 0]) for own in x], 0.6, 0, regression=True)
    tasks = adn.tasks.with_cues(tasks, contexts=contexts, task_vectors=None, scenario="domain")
    model = adn.models.ADN(1, (8,), kappa=1.0, weight_sparsity=0, dendrite_sparsity=0)
    learner = adn.learner(model, optax.sgd(1e-6), max_epochs=1, engine="dense")
    state, history = learner.train(jax.random.key(0), tasks)

    def score(scale):
        scaled = state.with_params(optax.tree.scale(scale, state.params))
        return learner.evaluate(scaled, tasks).sum()

    np.testing.assert_allclose(score(1.0), history.accuracy[-1].sum(), rtol=1e-4)
    slope = (score(1.01) - score(0.99)) / 0.02
    np.testing.assert_allclose(jax.grad(score)(1.0), slope, rtol=0.02)


def test_a_head_has_the_classes_of_its_training_rows_alone():
    x = np.zeros((10, 1))
    tasks = adn.tasks.labelled_tasks([(x, np.zeros(10), x[:2], [0, 1]), (x, np.ones(10))], 0.6, 0)
    heads = adn.tasks.with_cues(tasks, scenario="task").head_classes
    assert heads.tolist() == [[True, False], [False, True]]
