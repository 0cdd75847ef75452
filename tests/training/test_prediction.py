"""Outputs on new rows: whose task they get, which classes may answer, and exports."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from tests.helpers import assert_close

KEY = jax.random.key(0)
NOISE = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
# The five tasks lie far apart, and have two classes each.
FIVE = adn.tasks.labelled_tasks(
    [(NOISE + 20 * task, 2 * task + np.arange(40) % 2) for task in range(5)], 0.6, 0
)
INFERRED = adn.tasks.with_cues(FIVE, contexts="one_hot", task_vectors=None, scenario="class")
SMALL_ADN = adn.models.ADN(10, (8,), 0.25, segments=2, dendrite_sparsity=0.0)


@pytest.fixture(scope="module")
def started():
    learner = adn.learner(SMALL_ADN, optax.sgd(0.1), hide_unseen_classes=True)
    return learner, learner.init(KEY, INFERRED)


@pytest.mark.slow
def test_without_a_task_each_row_gets_the_nearest_one_so_far(started):
    learner, state = started
    x = np.stack([NOISE[0] + 20 * task for task in range(5)])
    for last in (2, 4):
        now = state.replace(task=jnp.int32(last))
        told = [learner.predict(now, INFERRED, x, min(row, last))[row] for row in range(5)]
        assert_close(learner.predict(now, INFERRED, x), jnp.stack(told), 1e-5)


@pytest.mark.slow
def test_a_task_that_is_unknown_or_cannot_be_inferred_is_refused(started):
    learner, state = started
    for task in (7, -1, np.array([0, 7])):
        with pytest.raises(
            adn.InputError, match=r"no task (7|-1); give a whole number from 0 to 4"
        ):
            learner.predict(state, INFERRED, NOISE[:2], task)
    with pytest.raises(adn.InputError, match="was told its task"):
        learner.predict(state, INFERRED.replace(means=None), NOISE[:2])


@pytest.mark.slow
def test_predictions_hide_the_classes_that_the_score_hides(started):
    learner, state = started
    test = INFERRED.batch(INFERRED.test, 0)
    logits = learner.predict(state, INFERRED, test.x)
    assert (logits[:, 2:] == -1e9).all()
    assert np.mean(logits.argmax(axis=1) == test.labels) == learner.evaluate(state, INFERRED)[0]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dense", "sparse"])
def test_a_task_s_own_head_answers_only_with_its_classes(engine):
    pairs = [(NOISE, np.arange(40) % 8), (NOISE, np.arange(40) % 2)]
    tasks = adn.tasks.with_cues(
        adn.tasks.labelled_tasks(pairs, 0.6, 0), 0, None, None, scenario="task"
    )
    assert tasks.head_classes.sum(axis=1).tolist() == [8, 2]
    learner = adn.learner(adn.models.MLP(16, (8,)), optax.adam(0.01), engine=engine)
    state = learner.init(KEY, tasks)
    test = tasks.batch(tasks.test, 1)
    logits = learner.predict(state, tasks, test.x, 1)
    assert (logits.argmax(axis=1) < 2).all()
    among_two = optax.softmax_cross_entropy_with_integer_labels(logits[:, :2], test.labels)
    assert_close(learner.loss(state, tasks)[1], among_two.mean(), 1e-6)


class WithLayer(nn.Module):
    @nn.compact
    def __call__(self, x, context):
        layer = adn.layers.DendriteLayer(8, 0.25, 2, dendrite_sparsity=0.0, boost=1.0)
        return nn.Dense(10)(layer(x[:, :, None].repeat(2, axis=2), context).mean(axis=1))


EXPORTED = {
    "adn": SMALL_ADN,
    "trunk": SMALL_ADN.clone(trunk=nn.Dense(6)),
    "dendrite_layer": WithLayer(),
    "mlp": adn.models.MLP(10, (8,)),
    "modular": adn.models.Modular(10, 5, (3, 10), pool=2),
    "own_module": adn.models.Modular(10, 5, (10,), module=nn.Dense(1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTED)
def test_a_net_is_exported_for_any_number_of_rows(name):
    model = EXPORTED[name]
    learner = adn.learner(model, optax.sgd(0.1))
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(learner.init, KEY, INFERRED)
    state = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(leaf.dtype), shapes)
    state = state.replace(task=np.int32(4))

    def outputs(x):
        applied = model.apply(state.variables, x, INFERRED.contexts[0])
        return applied, learner.predict(state, INFERRED, x, 0), learner.predict(state, INFERRED, x)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), jnp.float32)
    exported = jax.export.export(jax.jit(outputs))(rows)
    wanted = jax.jit(model.apply)(state.variables, NOISE[:3], INFERRED.contexts[0])
    for found in exported.call(NOISE[:3]):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
