"""`train.init_from`: training goes on from a finished run."""

import shutil

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.results.warm_starts import warm_start_of
from tests.compat.releases import RELEASES
from tests.helpers import ROOT, assert_close, assert_identical, parts, tiny, train

RATE = "train.learning_rate"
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
        ({"model.kappa": 0.5}, "task 0 would get other outputs before any training"),
        ({"train.strategy": "xdg"}, "task 0 would get other outputs before any training"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(source, changes, named):
    with pytest.raises(adn.InputError, match=named):
        adn.dry_run(tiny(ROOM | {"train.init_from": source.path} | changes))


def pets(path, labels, offset=0.0, columns="ab"):
    """Writes two classes that the sign of the column `a` tells apart."""
    x = np.random.default_rng(len(path.name)).normal(size=(100, 2))
    x[:, 0] += np.sign(x[:, 0])
    frame = pd.DataFrame(x + offset, columns=["a", "b"])[list(columns)]
    frame.assign(label=np.where(x[:, 0] > 0, *labels)).to_csv(path, index=False)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["shared_head", "task"])
def test_old_tasks_keep_their_classes_columns_and_scaling(tmp_path, scenario):
    def config(files, more=None):
        changes = {"task.files": files, "task.standardise": True, "task.scenario": scenario}
        changes |= {
            "variants": "mlp",
            "seeds": 1,
            "model.hidden": 16,
            "task.task_vector": "one_hot",
        }
        return adn.preset("own_data", changes | {"train.learning_rate": 0.05} | (more or {}))

    first = pets(tmp_path / "old.csv", ("cat", "dog"))
    old = train(config([first]), tmp_path / "old")
    pets(first, ("cat", "dog"), columns="ba")
    further = pets(tmp_path / "further.csv", ("ant", "bee"), offset=50)
    frozen = {"train.init_from": old.path, "train.learning_rate": 1e-12, "train.max_epochs": 1}
    new = train(config([first, further], frozen), tmp_path / "new")
    (run,) = new.runs
    assert run["classes"] == ["cat", "dog", "ant", "bee"] and run["epochs"] == [0, 1]
    assert run["untrained_accuracy"][0] == old.runs[0]["accuracy"][0][0] == 1
    rows = np.random.default_rng(0).normal(size=(20, 2))
    before = old.predictor()(rows)
    shutil.rmtree(old.path)
    assert_close(new.predictor()(rows, task=0)[:, :2], before, 1e-5)
    assert new.tasks(run).classes == ("cat", "dog", "ant", "bee")


@pytest.mark.slow
def test_a_strategy_s_state_carries_on_as_in_one_go(tmp_path):
    changes = ROOM | {"variants": "mlp", "train.strategy": "si,derpp", "train.replay_capacity": 20}
    changes |= {"task.num_bits": 10, "task.vector_ones": 6, "train.max_epochs": 1}
    four = train(tiny(changes | {"task.num_tasks": 4}), tmp_path)
    five = train(tiny(changes | {"task.num_tasks": 5, "train.init_from": four.path}))
    one_go = train(tiny(changes | {"task.num_tasks": 5}))
    assert five.runs[0]["accuracy"][-1] == one_go.runs[0]["accuracy"][-1]
    assert_close(five.variables(five.runs[0]), one_go.variables(one_go.runs[0]), 1e-5)


@pytest.mark.slow
def test_a_swept_source_gives_each_run_its_own_or_none(source, tmp_path):
    def plan(folder, changes):
        return adn.dry_run(tiny(ROOM | {"train.init_from": folder} | changes))

    def source_of(folder, rate):
        config = tiny(ROOM | {"train.init_from": folder, RATE: rate})
        study = check_config(config)
        return warm_start_of(study, study.runs()[0]).entry["overrides"]

    extended = shutil.copytree(source.path, tmp_path / "extended")
    train(tiny(ROOM | {"sweep": {RATE: (0.02,)}}), extended)
    assert (source_of(extended, 0.01), source_of(extended, 0.02)) == ({}, {RATE: 0.02})
    with pytest.raises(adn.InputError, match=f"0 finished runs.*set {RATE}"):
        plan(extended, {RATE: 0.03})

    both = {"sweep": {RATE: (1e-6, 0.02)}}
    train(tiny(ROOM | both), tmp_path / "half", shard="0/2")
    with pytest.raises(adn.InputError, match="0 finished runs"):
        plan(tmp_path / "half", both)
    train(tiny(ROOM | both), tmp_path / "half")
    assert source_of(tmp_path / "half", 1e-6) == {RATE: 1e-6}


@pytest.mark.slow
@pytest.mark.parametrize("has_data", [True, False])
def test_a_run_goes_on_from_an_older_folder(tmp_path, has_data):
    data = ROOT / "tests" / "data" / "release_2"
    old = shutil.copytree(data / "sparse" / "folder", tmp_path / "old")
    config = RELEASES["release_2"].cases["sparse"].config(seeds=1)
    config.task.files = [data / "inputs" / name for name in ("cat_dog.csv", "ant_bee.csv")]
    config.train.init_from, config.train.strategy = old, "none"
    if has_data:
        assert adn.dry_run(config)[0].startswith("1 run(s)")
    else:
        config.task.files = config.task.files[1:]
        with pytest.raises(adn.InputError, match="its data must be at hand and unchanged"):
            adn.dry_run(config)
