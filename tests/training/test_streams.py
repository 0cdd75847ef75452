"""The stream protocol, as the continual one over found tasks."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax import strategies
from tests.helpers import assert_close, assert_identical, assert_trained_alike, cpu_only

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(640, 6))
CORNERS = 6 * np.eye(6)[3:]
SHORT = [(X[:size] + at, X[:size, 0] > 0) for size, at in zip((100, 140, 60), CORNERS, strict=True)]
TASKS = adn.tasks.labelled_tasks(SHORT, 0.5, 0)  # 150 training rows: nine batches of 16, and 6.
# Each task has 320 training rows, or ten batches of 32, and a rule of its own.
LONG = adn.tasks.labelled_tasks([(X + at, X[:, n] > 0) for n, at in enumerate(CORNERS)], 0.5, 0)
CUED = adn.tasks.with_cues(
    LONG, 0, "one_hot", None, scenario="domain", max_clusters=3, for_stream=True
)
BACK = adn.tasks.as_stream(CUED, [0, 1, 0, 2, 1])
MLP = adn.models.MLP(2, (8,))
ADN = adn.models.ADN(2, (64,), 0.125, 1, weight_sparsity=0, dendrite_sparsity=0, context_density=1)
PROTECT = strategies.protect(neurons=12, candidates=12)
STRATEGIES = {
    "si": strategies.si(1.0),
    "ewc": strategies.ewc(10.0, rows=8),
    "lwf": strategies.lwf(),
    "xdg": strategies.xdg(0.5),
    "protect": PROTECT,
    "replay": strategies.replay(40),
    "agem": strategies.agem(40),
    "joint": strategies.joint(),
    "derpp": strategies.derpp(40),
}


def on_stream(strategy=None, model=MLP, **options):
    return adn.learner(model, optax.sgd(0.1), strategy, protocol="stream", batch_size=16, **options)


def finding(strategy=None, **options):
    return adn.learner(ADN, optax.adam(0.02), strategy, protocol="stream", **options)


def at_each_test(learner, tasks):
    states = [learner.init(KEY, tasks)]
    while not states[-1].task_done:
        states.append(learner.epoch(states[-1], tasks)[0])
    return states[1:]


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
    assert state.place.scores.tolist() == [sum(right[:50]), sum(right[50:120]), sum(right[120:])]
    assert history.epochs.tolist() == [4] and np.isnan(history.accuracy[4:]).all()


@pytest.mark.slow
def test_held_batches_are_scored_under_the_old_task_and_then_train_the_new_one():
    """The reference is told where the finder must cut: at once, with three batches held back."""
    model = adn.models.ADN(2, (16,), 0.5, 2, weight_sparsity=0, dendrite_sparsity=0)
    learner = adn.learner(model, optax.adam(0.02), protocol="stream", engine="dense")
    state, _ = learner.train(KEY, BACK)
    variables, optimizer = learner.init(KEY, BACK).variables, optax.adam(0.02)

    @jax.jit
    def step(params, opt_state, batch, context):
        def loss(params):
            logits = model.apply(variables | {"params": params}, batch.x, context)
            mean = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()
            return mean, jnp.sum(logits.argmax(axis=1) == batch.labels)

        grads, right = jax.grad(loss, has_aux=True)(params)
        updates, opt_state = optimizer.update(grads, opt_state)
        return optax.apply_updates(params, updates), opt_state, right

    params, right, before = variables["params"], np.zeros(3), None
    for task, first, count in [(0, 0, 5), (1, 0, 5), (0, 5, 5), (2, 0, 10), (1, 5, 5)]:
        batches = [
            BACK.batch(BACK.train, task, 32 * (first + n) + np.arange(32)) for n in range(count)
        ]
        opt_state, held = optimizer.init(params), 0 if before is None else 3
        for batch in batches[:held]:
            right[task] += step(params, opt_state, batch, BACK.contexts[before])[2]
        for number, batch in enumerate(batches):
            params, opt_state, own = step(params, opt_state, batch, BACK.contexts[task])
            right[task] += own * (number >= held)
        before = task
    assert_close(state.params, params, 1e-4)
    assert state.place.scores.tolist() == right.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch_size", "rule"),
    [
        (5, adn.tasks.subspaces(2, 1)),
        (32, adn.tasks.subspaces(2, 1)),
        (32, adn.tasks.Discriminant()),
    ],
)
def test_how_often_a_stream_is_tested_does_not_change_what_it_learns(batch_size, rule, monkeypatch):
    monkeypatch.setattr("adn_jax.training.one_pass.SETTLING_ROWS", 110)
    strategy = strategies.combine(strategies.protect(neurons=12), strategies.replay(20))

    def trained(every):
        options = {"engine": "dense", "inference": rule, "schedule": "linear"}
        learner = finding(strategy, test_every=every, batch_size=batch_size, **options)
        state = at_each_test(learner, BACK)[-1]
        return state.params, state.strategy_state, state.inference, state.place

    assert_close(trained(1), trained(1000), 1e-4)


@pytest.mark.slow
@cpu_only
@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_runs_on_its_usual_engine_and_reads_no_row_before_it_arrives(name):
    learner = finding(STRATEGIES[name], test_every=3)
    told = adn.learner(ADN, optax.adam(0.02), STRATEGIES[name])
    tasks = adn.tasks.with_cues(LONG, 0, "one_hot", None)
    assert learner.engine_for(BACK).name == told.engine_for(tasks).name
    states = at_each_test(learner, BACK)
    assert states[-1].inference.found == 3 and not states[-1].diverged

    for tests in np.random.default_rng(0).choice(np.arange(1, 9), 3, replace=False):
        later = tuple(own[96 * tests :] for own in BACK.arrivals[:2])
        x, labels = np.array(BACK.x), np.array(BACK.train.labels)
        x[BACK.train.rows[later]] *= -3
        labels[later] = 1 - labels[later]
        changed = at_each_test(learner, BACK.replace(x=x, train=BACK.train.replace(labels=labels)))
        before, after = (
            (own[tests - 1].params, own[tests - 1].inference, own[tests - 1].place)
            for own in (states, changed)
        )
        assert_identical(before, after)
        assert not np.array_equal(states[-1].place.scores, changed[-1].place.scores)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["protect", "si", "agem"])
def test_the_sparse_engine_trains_a_stream_as_the_dense_one_does(name):
    sparse, dense = (
        at_each_test(finding(STRATEGIES[name], engine=engine, test_every=7), BACK)[-1]
        for engine in ("sparse", "dense")
    )
    assert_trained_alike(sparse.params, dense.params)
    assert_close(sparse.place.scores, dense.place.scores, 1)


@pytest.mark.slow
def test_a_task_that_comes_back_trains_its_own_neurons_and_no_others():
    learner = finding(PROTECT)
    states = {int(state.place.arrived): state for state in at_each_test(learner, BACK)}
    before, after, last = states[14], states[15], states[30]

    def outputs(state, task):
        return ADN.apply(state.variables, X + CORNERS[task], BACK.contexts[task])

    assert_close(outputs(before, 1), outputs(after, 1), 1e-6)
    assert np.abs(outputs(before, 0) - outputs(after, 0)).max() > 0.1
    assert_close(outputs(after, 0), outputs(last, 0), 1e-6)
    assert last.strategy_state.taken[0].sum() <= 3 * 12
    assert learner.evaluate(last, BACK).min() > 0.6


@pytest.mark.slow
def test_hooks_get_the_found_task_and_a_bounded_sample_of_its_own_stretch():
    def end_task(ends, params, lesson):
        batch = lesson.tasks.batch(lesson.tasks.train, lesson.task)
        seen = [lesson.task, batch.valid.sum(), lesson.earlier.sum(), batch.x[0, 0]]
        return jnp.roll(ends, -1, axis=0).at[-1].set(jnp.array(seen)), params

    strategy = adn.Strategy(lambda params, lesson: jnp.zeros((4, 4)), end_task=end_task)
    tasks = adn.tasks.as_stream(LONG, [2, 0, 2, 1])
    learner = adn.learner(MLP, optax.sgd(0.1), strategy, protocol="stream", sample_rows=200)
    ends = learner.train(KEY, tasks)[0].strategy_state
    assert ends[:, :3].tolist() == [[0, 160, 0], [1, 200, 1], [0, 160, 1], [2, 200, 2]]
    latest = LONG.train.rows[[2, 0, 2, 1], [159, 319, 319, 319]]
    assert ends[:, 3].tolist() == LONG.x[latest, 0].tolist()


@pytest.mark.slow
def test_replay_on_a_stream_draws_from_every_other_found_task():
    def end_step(sums, params, lesson):
        batches = jax.vmap(lambda task: lesson.tasks.batch(lesson.tasks.train, task))(
            lesson.other_tasks
        )
        own = jnp.sum(batches.x, axis=1, where=batches.valid[..., None])
        return own * lesson.earlier[lesson.other_tasks, None], params

    strategy = adn.Strategy(lambda params, lesson: jnp.zeros((3, 6)), end_step=end_step)
    permuted = BACK.replace(columns=np.array([range(6), [1, 0, 2, 3, 4, 5], [2, 1, 0, 3, 4, 5]]))
    sums = finding(strategy, engine="dense").train(KEY, permuted)[0].strategy_state
    wanted = [permuted.batch(permuted.train, task).x.sum(axis=0) for task in (0, 2)]
    assert_close(sums, jnp.stack([*wanted, jnp.zeros(6)]), 1e-2)


@pytest.mark.slow
def test_a_class_is_hidden_until_its_first_batch_has_been_scored():
    tasks = adn.tasks.labelled_tasks([(X[:64], np.full(64, label)) for label in (0, 1)], 0.5, 0)
    learner = on_stream(hide_unseen_classes=True, test_every=1)
    state, history = learner.train(KEY, tasks)
    assert history.train_accuracy[0, 1:3].tolist() == [1, 0]
    assert history.accuracy[1].tolist() == [1, 0] and history.loss.max() < 10
    assert learner.predict(state, tasks, X[:4]).min() > -100


@pytest.mark.slow
def test_the_online_score_is_that_of_the_rows_that_arrived():
    def flipped(state, params, lesson):
        return lesson.batch._replace(labels=1 - lesson.batch.labels)

    frozen = {"protocol": "stream", "batch_size": 16, "test_every": 4}
    plain, replaced = (
        adn.learner(MLP, optax.sgd(0.0), strategy, **frozen).train(KEY, TASKS)[0].place.scores
        for strategy in (None, adn.Strategy(replace_batch=flipped))
    )
    assert plain.tolist() == replaced.tolist() != [25, 35, 15]


@pytest.mark.slow
def test_a_stream_that_finds_tasks_works_under_vmap_and_grad():
    def loss(rate, tasks):
        options = {"protocol": "stream", "test_every": 15}
        learner = adn.learner(MLP, optax.sgd(rate), strategies.si(0.1), **options)
        return learner.loss(learner.train(KEY, tasks)[0], tasks).mean()

    streams = [adn.tasks.as_stream(LONG, visits) for visits in ([0, 1, 2], [2, 0, 1])]
    alone = jax.jit(loss)
    together = jax.vmap(loss, (None, 0))(0.01, adn.tasks.stack(streams))
    assert_close(together, jnp.array([alone(0.01, own) for own in streams]), 1e-5)
    value, slope = map(float, jax.value_and_grad(loss)(0.01, streams[0]))
    above, below = (float(alone(rate, streams[0])) for rate in (0.0101, 0.0099))
    assert value == pytest.approx(float(together[0]), abs=1e-5)
    assert slope == pytest.approx((above - below) / 2e-4, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["continual", "stream"])
def test_clustered_contexts_never_read_a_task_s_own(protocol):
    again = adn.tasks.labelled_tasks([(X + CORNERS[n], X[:, n] > 0) for n in (0, 1, 0)], 0.5, 0)
    tasks = adn.tasks.with_cues(again, contexts="clustered", task_vectors=None)
    tasks = tasks.replace(contexts=np.full((3, 6), np.nan, np.float32))
    learner = adn.learner(ADN, optax.adam(0.02), PROTECT, max_epochs=2, protocol=protocol)
    state, _ = learner.train(KEY, tasks)
    found = state.inference
    assert found.found == 2 and not state.diverged and state.strategy_state.taken[0].sum() <= 24
    assert_close(found.means[:2], CORNERS[:2], 0.2)
    for task, score in enumerate(learner.evaluate(state, tasks)):
        x, labels, _, _ = tasks.batch(tasks.test, task)
        logits = ADN.apply(state.variables, x, found.cues[task % 2])
        assert score == pytest.approx(np.mean(logits.argmax(axis=1) == labels))


def test_a_batch_from_outside_is_refused_where_its_task_would_matter():
    state = jax.eval_shape(finding().init, KEY, BACK)
    with pytest.raises(adn.InputError, match="finds the tasks of its own rows only"):
        jax.eval_shape(finding().step, state, BACK, BACK.batch(BACK.train, 0))
