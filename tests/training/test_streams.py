"""The stream protocol, and contexts that are found by clustering."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax import strategies
from adn_jax.tasks.clusters import Clusters
from tests.helpers import all_arrays, assert_close, assert_identical, parts, train

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(140, 4))
DATA = [(X[:size] + shift, X[:size, 0] > 0) for size, shift in ((100, 0), (140, 9), (60, -9))]
TASKS = adn.tasks.labelled_tasks(DATA, 0.5, 0)  # 150 training rows: nine batches of 16, and 6.
MLP = adn.models.MLP(2, (8,))
ADN = adn.models.ADN(2, (16,), 0.25, 2, dendrite_sparsity=0)
CONFIG = {
    "task.source": DATA,
    "task.train_fraction": 0.5,
    "task.task_vector": "none",
    "task.context": "clustered",
    "variants": "u_u",
    "seeds": 1,
    "model.hidden": 16,
    "model.kappa": 0.25,
    "model.dendrite_sparsity": 0,
    "train.protocol": "stream",
    "train.batch_size": 10,
    "record.test_every": 4,
}


def on_stream(strategy=None, model=MLP, **options):
    return adn.learner(model, optax.sgd(0.1), strategy, protocol="stream", batch_size=16, **options)


@pytest.mark.slow
def test_a_stream_is_one_pass_in_order_that_scores_each_batch_before_it_trains():
    learner = on_stream(test_every=3, schedule="linear")
    state, history = learner.train(KEY, TASKS)
    batches = [jax.device_get(TASKS.batch(TASKS.train, task)) for task in range(3)]
    x, labels = (np.concatenate([b[field][b.valid] for b in batches]) for field in (0, 1))

    @jax.jit
    def step(params, x, labels, rate):
        def loss(params):
            logits = MLP.apply({"params": params}, x)
            mean = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
            return mean, logits.argmax(axis=1) == labels

        grads, right = jax.grad(loss, has_aux=True)(params)
        return optax.tree.add_scale(params, -rate, grads), right

    params, right = learner.init(KEY, TASKS).params, []
    for number in range(10):
        rows = slice(16 * number, 16 * number + 16)
        params, own = step(params, x[rows], labels[rows], 0.1 * (1 - number / 10))
        right += own.tolist()
    assert_close(state.params, params, 1e-5)
    online = [np.mean(right[start : start + 48]) for start in range(0, 150, 48)]
    assert_close(history.train_accuracy[0, :4], np.array(online, np.float32), 1e-6)
    assert history.epochs.tolist() == [4] and np.isnan(history.accuracy[4:]).all()


@pytest.mark.slow
def test_how_often_a_stream_is_tested_does_not_change_what_it_learns():
    def trained(every):
        learner = on_stream(strategies.derpp(20), test_every=every, input_noise=0.1)
        state = learner.init(KEY, TASKS)
        while not state.task_done:
            state, _ = learner.epoch(state, TASKS)
        return state.params, state.strategy_state

    assert_close(trained(3), trained(7), 1e-6)


@pytest.mark.parametrize(
    "strategy",
    [
        strategies.si(1.0),
        strategies.ewc(1.0),
        strategies.lwf(),
        strategies.xdg(),
        strategies.protect(),
        strategies.replay(9),
        strategies.agem(9),
        strategies.joint(),
        adn.Strategy(penalty=lambda state, params, lesson: 1.0 * lesson.task),
    ],
)
def test_a_strategy_that_needs_boundaries_is_refused_on_a_stream(strategy):
    with pytest.raises(adn.InputError, match=r"where tasks end, but this strategy .* or derpp"):
        jax.eval_shape(on_stream(strategy).init, KEY, TASKS)


def test_a_stream_keeps_the_order_of_a_user_s_rows():
    rising = np.arange(40.0)[:, None]
    config = adn.preset("own_data", CONFIG | {"task.source": [(rising, rising[:, 0] > 19)]})
    tasks = parts(config).tasks
    x, labels, _, _ = tasks.batch(tasks.train, 0)
    assert (np.diff(x[:, 0]) > 0).all() and (labels == (tasks.train.rows[0] > 19)).all()


def test_batches_are_clustered_by_their_means_and_none_is_split_by_chance():
    rng = np.random.default_rng(0)
    sources = rng.integers(3, size=600)
    x = rng.normal(size=(600, 32, 20)) * np.r_[3, np.ones(19)] + 3.0 * sources[:, None, None]
    valid = np.arange(32) < 30
    x[:, 30:] = 1e6

    def cluster(most):
        return jax.lax.scan(
            lambda so_far, x: so_far.with_batch(x, valid), Clusters.empty(most, 20), x
        )

    clusters, chosen = cluster(5)
    assert clusters.found == 3 and len(set(zip(sources, chosen.tolist(), strict=True))) == 3
    for number in range(3):
        assert_close(clusters.means[number], x[chosen == number, :30].mean((0, 1)), 1e-4)
    assert cluster(2)[0].rows.sum() == 600 * 30


@pytest.mark.slow
def test_clustered_contexts_never_read_a_task_s_own():
    tasks = adn.tasks.with_cues(TASKS, contexts="clustered", task_vectors=None)
    tasks = tasks.replace(contexts=np.full((3, 4), np.nan, np.float32))
    learner = adn.learner(ADN, optax.adam(0.01), batch_size=10, max_epochs=2, target_accuracy=None)
    state, history = learner.train(KEY, tasks)
    assert state.inference.found == 3 and not state.diverged
    for task in range(3):
        x, _, valid, _ = tasks.batch(tasks.train, task)
        assert_close(state.inference.means[task], x[valid].mean(axis=0), 1e-4)
        x, labels, valid, _ = tasks.batch(tasks.test, task)
        logits = ADN.apply(state.variables, x, state.inference.means[task])
        right = np.mean((logits.argmax(axis=1) == labels)[valid])
        assert history.accuracy[-1, task] == pytest.approx(right)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.task_vector": "vectors"}, "set task.task_vector=none"),
        ({"task.scenario": "task"}, "a head for each task"),
        ({"train.batch_size": 4}, "raise train.batch_size"),
        ({"train.protocol": "multi_task"}, "mix the tasks"),
        ({"train.protocol": "continual", "train.strategy": "xdg"}, "gates by task"),
        ({"train.protocol": "continual", "train.strategy": "protect"}, "another task.context"),
        ({"task.scenario": "class", "task.unseen_classes": "hide"}, "task.unseen_classes=keep"),
        (
            {"task.context": "mean", "task.scenario": "domain", "task.inference": "subspaces"},
            "use task.inference=mean",
        ),
    ],
)
def test_what_would_tell_the_task_is_refused(changes, message):
    with pytest.raises(adn.InputError, match=message):
        adn.dry_run(adn.preset("own_data", CONFIG | changes))


@pytest.mark.slow
def test_a_stream_with_clusters_resumes_predicts_and_reports(tmp_path):
    config = adn.preset("own_data", CONFIG | {"train.strategy": "reservoir"})
    whole = train(config, tmp_path / "whole")

    def stop(run, task, step, scalars):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(config, tmp_path / "resumed", on_scalars=stop)
    assert list((tmp_path / "resumed" / "checkpoints").iterdir())
    resumed = train(config, tmp_path / "resumed")
    assert resumed.runs == whole.runs
    assert_identical(all_arrays(resumed), all_arrays(whole))

    (run,) = whole.runs
    assert run["steps"] == [4, 8, 12, 15] and run["clusters"] == [1, 2, 2, 3]
    assert not run["identity_given"]
    accuracy = np.array(run["accuracy"])
    begun = [accuracy[test, :tasks].mean() for test, tasks in enumerate((1, 2, 2, 3))]
    assert run["average_accuracy"] == pytest.approx(begun)
    lost = accuracy[:3, 0].max() - accuracy[3, 0], accuracy[1:3, 1].max() - accuracy[3, 1]
    assert run["forgetting"] == pytest.approx(np.mean(lost), abs=1e-6)
    online = np.average(run["online_curve"], weights=(4, 4, 4, 3))
    assert run["online_accuracy"] == pytest.approx(online)
    tasks = whole.tasks(run)
    x, labels, _, _ = tasks.batch(tasks.test, 1)
    outputs = adn.load_run(tmp_path / "whole").predictor()(x)
    assert jnp.mean(outputs.argmax(axis=1) == labels) == pytest.approx(accuracy[-1, 1])
    assert {"online accuracy", "clusters"} < set(adn.report.summary_table(whole)[0])
    line = adn.report.average_accuracy(whole).axes[0].lines[0]
    assert line.get_xdata().tolist() == run["steps"]
