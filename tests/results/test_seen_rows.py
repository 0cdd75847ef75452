"""A warm start knows old tasks by their data, and holds out no row that the net has trained on."""

import itertools
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.results.warm_starts import warm_start_of, with_warm_starts
from tests.compat.releases import RELEASES
from tests.helpers import ROOT, assert_close, tiny, train

pytestmark = pytest.mark.slow

SMALL = {"variants": "mlp", "seeds": 1, "model.hidden": 64, "train.learning_rate": 0.01}
FROZEN = {"train.learning_rate": 1e-12, "train.max_epochs": 1}
ANIMALS = ["ant", "bee", "cow", "doe", "eel", "fox"]


def config(files, *more):
    changes = SMALL | {"task.files": files}
    for own in more:
        changes |= own
    return adn.preset("own_data", changes)


def animals(week, rows=300, seed=0):
    """Two classes a week, each far out along a column of its own."""
    y = 2 * week + np.arange(rows) % 2
    x = np.random.default_rng([week, seed]).normal(size=(rows, 6)) + 7 * np.eye(6)[y]
    return pd.DataFrame(x).add_prefix("x").assign(label=np.array(ANIMALS)[y])


def saved(frame, name):
    frame.to_csv(name, index=False)
    return name


def going_on(config):
    study = with_warm_starts(check_config(config))
    return warm_start_of(study, study.runs()[0])


CLASS = {"task.scenario": "class", "task.task_vector": "none"}
WEEKLY = {
    "derpp": {"train.strategy": "derpp"},
    "reservoir, inferred": {"train.strategy": "reservoir", "task.unseen_classes": "hide"} | CLASS,
    "protect": {"variants": "u_u", "train.strategy": "protect", "model.hidden": 200},
}


@pytest.mark.parametrize("kind", WEEKLY)
def test_a_net_keeps_the_classes_of_files_that_are_gone(kind):
    source = {}
    for week in range(3):
        file = saved(animals(week), "week.csv")
        results = train(config([file], WEEKLY[kind], source), f"run{week}")
        source = {"train.init_from": f"run{week}"}
    (run,) = results.runs
    assert run["epochs"] == [0, 0, 30] and run["accuracy"][-1][:2] == [None, None]
    assert run["average_accuracy"] == [None, None, run["accuracy"][-1][2]]
    assert results.tasks(run).absent == [0, 1] and results.best().validation > 0.95
    adn.report.write_report([results.path], "report"), adn.report.write_probes(results.path)
    assert "- - 1.00" in adn.report.as_text(adn.report.summary_table(results))
    os.remove(file)
    predictor = results.predictor()
    for week in range(3):
        new = animals(week, seed=1)
        found = predictor.classify(new, week if predictor.needs_task else None)
        assert np.mean(found == new["label"]) > 0.95


@pytest.fixture(scope="module")
def spring(tmp_path_factory):
    home = tmp_path_factory.mktemp("spring")
    file = saved(animals(0), home / "spring.csv")
    train(config([file], {"train.strategy": "replay"}), home / "run")
    return file, {"train.init_from": home / "run"}


def test_every_further_file_trains_wherever_the_old_one_is_listed(spring):
    old, source = spring
    summer, autumn = saved(animals(1), "summer.csv"), saved(animals(2), "autumn.csv")
    (run,) = train(config([summer, autumn], source, FROZEN)).runs
    assert run["epochs"] == [0, 1, 1] and run["test_rows"] == [0, 60, 60]
    (run,) = train(config([summer, old], source, FROZEN)).runs
    assert run["epochs"] == [0, 1] and run["accuracy"][-1][0] == 1
    (run,) = train(config([summer], source, FROZEN, {"train.first_task": 0})).runs
    assert run["epochs"] == [1] and run["classes"] == ANIMALS[:4]


@pytest.mark.parametrize("protocol", ["multi_task", "stream"])
def test_the_other_protocols_score_the_listed_tasks_alone(spring, protocol):
    file = saved(animals(1), "summer.csv")
    results = train(config([file], spring[1], {"train.protocol": protocol}))
    scores = results.to_dataframe()[["final_test", "final_validation"]]
    assert results.runs[0]["test_rows"] == [0, 60] and scores.notna().all(axis=None)


@pytest.mark.parametrize(
    ("strategy", "named"),
    [("replay", "read the rows of task 0"), ("ewc", "knows nothing of task 0")],
)
def test_a_strategy_that_needs_the_old_rows_is_refused(spring, strategy, named):
    file = saved(animals(1), "summer.csv")
    with pytest.raises(adn.InputError, match=named):
        adn.dry_run(config([file], spring[1], {"train.strategy": strategy}))


def noise(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 30))).add_prefix("x")
    return frame.assign(label=rng.integers(2, size=rows))


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    home = tmp_path_factory.mktemp("memorised")
    files = [saved(noise(500, seed), home / f"{seed}.csv") for seed in range(2)]
    changes = {"task.task_vector": "none", "train.protocol": "multi_task", "model.hidden": 256}
    changes |= {"train.keep_epoch": "fit", "train.max_epochs": 40}
    results = train(config(files, changes), home / "run")
    assert results.runs[0]["train_accuracy"] > 0.95
    more = {"train.init_from": results.path, "task.task_vector": "none", "model.hidden": 256}
    return results.tasks(results.runs[0]), more


def regrouped(rng):
    """The same rows in any order and any files, with or without some more."""
    parts = [noise(500, seed) for seed in range(2 + rng.integers(2))]
    if rng.random() < 0.5:
        rows = pd.concat(parts).sample(frac=1, random_state=rng)
        ends = [0, *sorted(rng.choice([300, 500, 700], rng.integers(3), replace=False)), None]
        parts = [rows.iloc[start:end] for start, end in itertools.pairwise(ends)]
    elif rng.random() < 0.5:
        parts.append(pd.concat([parts[0], noise(200, 9)]))
    return [parts[n].sort_values(f"x{rng.integers(30)}") for n in rng.permutation(len(parts))]


def rows_of(tasks, *splits):
    found = [
        tasks.x[own.rows[task, : own.counts[task]]]
        for own in (getattr(tasks, split) for split in splits)
        for task in range(tasks.num_tasks)
    ]
    return {row.tobytes() for row in np.concatenate(found)}


@pytest.mark.parametrize("seed", range(8))
def test_random_labels_stay_at_chance_however_the_rows_are_regrouped(memorised, seed):
    (before, source), rng = memorised, np.random.default_rng(seed)
    files = [saved(part, f"{number}.csv") for number, part in enumerate(regrouped(rng))]
    changes = FROZEN | {"task.split_seed": seed, "train.protocol": "multi_task"}
    results = train(config(files, source, changes))
    (run,), tasks = results.runs, results.tasks(results.runs[0])
    assert not rows_of(tasks, "validation", "test") & rows_of(before, "train")
    assert not rows_of(tasks, "validation", "test") & rows_of(tasks, "train")
    assert abs(run["accuracy_over_rows"] - 0.5) < 2 / np.sqrt(sum(run["test_rows"]))


def test_old_tasks_keep_their_places_and_splits_in_any_order(memorised):
    before, source = memorised
    files = [saved(noise(500, seed)[::-1], f"{seed}.csv") for seed in range(2)]
    changes = {"task.order": "1,0", "task.train_fraction": 0.3}
    tasks = going_on(config(files, source, changes)).tasks()
    for split in ("train", "validation", "test"):
        old, new = (own.x[getattr(own, split).rows] for own in (before, tasks))
        assert_close(new, old, 0)


def test_a_subject_that_has_trained_is_never_held_out():
    def visits(seed):
        return saved(noise(400, seed).assign(subject=np.arange(400) % 40), f"{seed}.csv")

    grouped = FROZEN | {"task.group_column": "subject"}
    first = train(config([visits(0)], grouped), "first")
    trained = set(first.tasks(first.runs[0]).train.rows[0] % 40)
    tasks = going_on(
        config([visits(1)], grouped, {"train.init_from": "first", "task.split_seed": 5})
    ).tasks()
    assert not set(tasks.test.rows[1, : tasks.test.counts[1]] % 40) & trained


def test_a_table_of_few_different_rows_can_go_on():
    def flags(seed):
        return saved((noise(300, seed).iloc[:, -4:] > 0).astype(int), f"{seed}.csv")

    train(config([flags(0)], FROZEN), "first")
    tasks = going_on(config([flags(1)], {"train.init_from": "first"})).tasks()
    assert tasks.test.counts.tolist() == [0, 60]


def test_a_strategy_s_state_goes_to_a_strategy_of_its_kind_alone():
    swept = {"sweep": {"train.strategy": {"mine": adn.strategies.si(1.0)}}}
    small = {"variants": "mlp", "task.vector_ones": 6}
    train(tiny(small | swept), "first")

    def carries(changes):
        further = small | {"train.init_from": "first", "task.num_tasks": 3}
        start = going_on(tiny(further | changes))
        return start.carries_strategy(start.tasks())

    assert carries(swept) and carries({"train.strategy": "si"})
    assert not carries({"train.strategy": adn.strategies.ewc(1.0)})


def test_a_shortage_of_neurons_names_the_added_task_before_it_trains(capsys):
    changes = {"train.strategy": "protect", "train.protect_neurons": 30, "train.max_epochs": 2}
    changes |= {"task.vector_ones": 6}
    train(tiny(changes), "first")
    added = tiny(changes | {"task.num_tasks": 3, "train.init_from": "first"})
    capsys.readouterr()
    adn.dry_run(added)
    assert "too few free neurons left for task 2" in capsys.readouterr().err
    train(added)
    assert "ran out of free neurons on task 2" in capsys.readouterr().err


def test_a_net_of_format_3_goes_on_only_with_its_data_unchanged(tmp_path):
    data = ROOT / "tests" / "data" / "release_3"
    config = RELEASES["release_3"].cases["table"].config(seeds=1)
    config.train.init_from = str(shutil.copytree(data / "table" / "folder", tmp_path / "old"))
    config.task.files = [shutil.copy(data / "inputs" / "sites.csv", "moved.csv")]
    (old,), (new,) = adn.load_run(tmp_path / "old").runs, train(config).runs
    assert new["test_rows"] == old["test_rows"] and new["epochs"] == [3, 3]
    saved(pd.read_csv("moved.csv")[::-1], "moved.csv")
    with pytest.raises(adn.InputError, match="its data must be at hand and unchanged"):
        adn.dry_run(config)


def test_a_net_of_format_3_finds_its_rows_in_a_source_that_has_grown(tmp_path):
    config = RELEASES["release_3"].cases["own_objects"].config(seeds=1)
    old = ROOT / "tests" / "data" / "release_3" / "own_objects" / "folder"
    config.train.init_from, config.sweep = str(shutil.copytree(old, tmp_path / "old")), {}
    listed = config.task.source(0)
    x, y = listed[0]
    config.task.source = [*listed, (x + 1, y)]
    assert going_on(config).tasks().num_tasks == len(listed) + 1
    config.task.source = [(x + 1, y), *listed]
    with pytest.raises(adn.InputError, match="its data must be at hand and unchanged"):
        going_on(config)
