"""`train.init_from`: training goes on from a finished run."""

import jax
import numpy as np
import optax
import pytest

import adn_jax as adn
from tests.helpers import assert_close, assert_identical, parts, tiny, train

ROOM = {"task.context_size": 30, "task.task_vector_size": 30}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(tiny(ROOM | {"seeds": 2}), tmp_path_factory.mktemp("source"))


@pytest.mark.slow
def test_each_seed_trains_longer_from_its_own_weights_and_says_so(source):
    before = contents(source.path)
    changes = {"seeds": 2, "train.init_from": source.path, "record.probes": "movement"}
    longer = train(tiny(ROOM | changes))
    assert contents(source.path) == before
    for old, new in zip(source.runs, longer.runs, strict=True):
        assert new["untrained_accuracy"] == old["accuracy"][-1] and new["epochs"] == [3, 3]
        assert new["init_from"]["folder"] == str(source.path)
        assert new["init_from"]["run"] == f"u_u-seed{old['seed']}"
        assert_identical(longer.variables(new)["masks"], source.variables(old)["masks"])
    segments = [
        r.variables(r.runs[0])["params"]["dendrites_0"]["segments"] for r in (source, longer)
    ]
    moved = longer.arrays(longer.runs[0])["epoch/dwm_0"][-1]
    assert_close(moved, np.abs(segments[1] - segments[0]).max(axis=0), 1e-6)


@pytest.mark.slow
def test_an_added_task_is_the_one_that_an_unbroken_run_would_train(source):
    three = ROOM | {"task.num_tasks": 3}
    added = train(tiny(three | {"train.init_from": source.path}))
    unbroken = train(tiny(three | {"model.segments": 2}))
    (run,) = added.runs
    assert run["epochs"] == [0, 0, 3] and run["accuracy"][1:] == unbroken.runs[0]["accuracy"][1:]
    assert_identical(added.variables(run), unbroken.variables(unbroken.runs[0]))
    assert adn.report.write_probes(added.path)[1][0] == "u_u"


@pytest.mark.slow
def test_a_strategy_takes_note_of_the_tasks_before_the_first():
    _, model, tasks = parts(tiny({"variants": "mlp"}))
    options = {"max_epochs": 1, "first_task": 1}
    learner = adn.learner(model, optax.sgd(0.1), adn.strategies.ewc(1.0, rows=4), **options)
    _, history = learner.train(jax.random.key(0), tasks)
    assert history.epochs.tolist() == [0, 1] and np.isnan(history.loss[0]).all()
    start = learner.init(jax.random.key(0), tasks)
    assert start.task == 1 and optax.tree.sum(start.strategy_state.importance) > 0


@pytest.mark.slow
def test_a_task_joins_a_frozen_pool_of_modules(tmp_path):
    small = {"variants": "shared", "seeds": 1, "train.max_epochs": 5}
    two = train(adn.preset("boolean_12", small), tmp_path)
    changes = {"train.init_from": tmp_path, "model.frozen_modules": True}
    three = train(adn.preset("boolean_123", small | changes))
    old, new = two.variables(two.runs[0]), three.variables(three.runs[0])
    assert_identical(new["frozen"]["pool"], old["params"]["pool"])
    assert len(new["params"]["selection"]["outputs"]) == 3
    before = three.arrays(three.runs[0])["task/accuracy"][0, :2]
    assert_close(before, np.array(two.runs[0]["task_accuracy"]), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"seeds": 3}, "0 finished runs of u_u with seed 2"),
        ({"model.hidden": 80}, "use the same model sizes"),
        ({"model.hidden": 80, "task.num_tasks": 3}, "use the same model sizes"),
        ({"task.vector_ones": 5}, "task.vector_ones=10"),
        ({"model.weight_sparsity": 0}, "only one of the two models has"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(source, changes, named):
    with pytest.raises(adn.InputError, match=named):
        adn.dry_run(tiny(ROOM | {"train.init_from": source.path} | changes))
