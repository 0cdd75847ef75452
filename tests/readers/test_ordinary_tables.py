"""An ordinary table gives the right answer under `own_data`, in any unit, order or format."""

import sys

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest

import adn_jax as adn
from tests.data_files import write
from tests.helpers import assert_close, assert_identical, parts, train

SMALL = {"variants": "mlp", "seeds": 1, "model.hidden": 64, "train.learning_rate": 0.003}


def config(*files, **task):
    return adn.preset("own_data", changes(*files, **task))


def changes(*files, **task):
    return SMALL | {"task.files": files} | {f"task.{key}": value for key, value in task.items()}


def saved(frame, name="table.csv"):
    frame.to_csv(name, index=False)
    return name


def tasks_of(frame, **task):
    return parts(config(saved(frame), **task)).tasks


def score(results):
    return results.runs[0]["average_accuracy"][-1]


def normal(rows, columns="ab", seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, len(columns)))
    return pd.DataFrame(x, columns=list(columns))


def mixed(seed, rows=300):
    """Numbers, a category and holes. The label follows `a` and the colour."""
    rng, frame = np.random.default_rng(seed), normal(rows, "abc", seed).round(3)
    frame["colour"] = rng.choice(["red", "green", "blue"], rows)
    frame["label"] = np.where(frame["a"] + 9 * (frame["colour"] == "red") > 0, "yes", "no")
    frame.loc[rng.random(rows) < 0.1, "b"] = np.nan
    return frame


def assert_same_to_a_net(one, other):
    assert_close(one.x, other.x, 1e-4)
    for split in ("train", "validation", "test"):
        assert_close(*(vars(getattr(own, split)) | {"padded": 0} for own in (one, other)), 1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_the_unit_and_offset_of_a_column_or_target_change_nothing(seed):
    rng, frame = np.random.default_rng(seed), mixed(seed)
    frame["label"] = frame["a"] - frame["c"] / 2
    changed = frame.copy()
    for column in ("a", "b", "c", "label"):
        unit = 10 ** rng.uniform(-6, 6)
        changed[column] = unit * (frame[column] + rng.choice([-1, 1]) * 10 ** rng.uniform(0, 9))
    assert_same_to_a_net(tasks_of(frame), tasks_of(changed))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_order_of_columns_leaves_the_score_alike(seed):
    frame = mixed(seed, 1000)
    reordered = frame[np.random.default_rng(seed).permutation(frame.columns)]
    first, second = (score(train(config(saved(own)))) for own in (frame, reordered))
    assert min(first, second) > 0.95 and abs(first - second) < 0.03


def as_arff(frame, name):
    kinds = {c: f"{{{','.join(set(frame[c]))}}}" for c in frame.select_dtypes(exclude="number")}
    header = "".join(f"@attribute {c} {kinds.get(c, 'numeric')}\n" for c in frame)
    rows = frame.to_csv(index=False, header=False, na_rep="?")
    with open(name, "w") as file:
        file.write(f"% A remark\n@relation things\n{header}@data\n{rows}")


FORMATS = {
    "t.parquet": lambda frame, name: frame.to_parquet(name),
    "t.xlsx": lambda frame, name: frame.to_excel(name, index=False),
    "t.arff": as_arff,
    "t.csv.gz": lambda frame, name: frame.to_csv(name, sep=";", decimal=",", na_rep="NA"),
    "t.txt": lambda frame, name: frame.to_csv(name, sep="\t", index=False, encoding="utf-16"),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FORMATS)
def test_the_format_changes_nothing(name, seed):
    frame = mixed(seed)
    FORMATS[name](frame, name)
    from_frame = adn.preset("own_data", SMALL | {"task.source": [frame]})
    for other in (config(name), from_frame):
        assert_same_to_a_net(tasks_of(frame), parts(other).tasks)


def test_a_pair_of_npy_files_is_one_task():
    frame = normal(100).assign(label=np.arange(100) % 3)
    np.save("x.npy", frame[["a", "b"]].to_numpy())
    np.save("y.npy", frame["label"].to_numpy())
    assert_same_to_a_net(tasks_of(frame), parts(config("x.npy", "y.npy")).tasks)


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("t.svm", "1 1:0.5 3:2\n-1 2:1\n1 1:2 2:1\n", "libsvm"),
        (
            "t.csv",
            "text,label\n" + "".join(f"so good {'!' * n},{n % 2}\n" for n in range(50)),
            "text holds ids or free text",
        ),
        ("t.pkl", "", "never opened"),
        ("t.csv", 'a,b,label\n"x\ny",1,0\n' + "x,2,1\n" * 30 + "x,oops,0\n", "line 34, column b"),
        (
            "t.csv",
            "a,label\n" + "".join(f"tag{n % 1001},{n % 2}\n" for n in range(3003)),
            "over the limit of 1,000",
        ),
    ],
    ids=["libsvm", "text", "pickle", "line", "categories"],
)
def test_what_cannot_be_used_is_named(tmp_path, refused, name, text, named):
    assert named in refused(
        "run", "own_data", f"--config.task.files={write(tmp_path / name, text)}"
    )


def test_a_missing_package_gets_its_install_command(refused, monkeypatch):
    mixed(0).to_parquet("t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install pyarrow" in refused("run", "own_data", "--config.task.files=t.parquet")


@pytest.mark.slow
def test_a_large_irrelevant_column_and_a_time_stamp_are_scaled():
    frame, seconds = normal(1500), np.random.default_rng(1).integers(60, size=1500)
    frame["b"] = 4000 + 800 * frame["b"]
    assert score(train(config(saved(frame.assign(label=frame["a"] > 0))))) > 0.97
    timed = frame.assign(a=1_700_000_000 + seconds, label=seconds >= 30)
    assert score(train(config(saved(timed)))) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-4), (250_000, 40_000)])
def test_a_target_is_predicted_in_its_unit_and_a_typo_stays_near(offset, unit):
    frame = normal(1000)
    results = train(config(saved(frame.assign(label=offset + unit * (frame.a - frame.b / 2)))))
    assert score(results) > 0.99
    found = results.predictor().classify(pd.DataFrame({"b": [1.0, 0], "a": [1.0, 10_000]}))
    assert abs((found[0] - offset) / unit - 0.5) < 0.1 and 3 < (found[1] - offset) / unit < 20


@pytest.mark.slow
@pytest.mark.parametrize("target", [None, 0.99])
def test_a_rare_class_is_found_and_the_table_shows_balanced_accuracy(target):
    frame = normal(4000).assign(label=["fault"] * 20 + ["fine"] * 3980)
    frame.loc[:19, "a"] += 8
    results = train(
        adn.preset("own_data", changes(saved(frame)) | {"train.target_accuracy": target})
    )
    found = results.predictor().classify(frame)
    assert np.sum(found[:20] == "fault") >= (20 if target is None else 1)
    (run,), tasks = results.runs, results.tasks(results.runs[0])
    tested = frame.assign(found=found).iloc[tasks.test.rows[0]]
    recalls = (tested["found"] == tested["label"]).groupby(tested["label"]).mean()
    assert run["balanced_accuracy"] == pytest.approx(recalls.mean())
    assert "balanced accuracy" in adn.report.as_text(adn.report.summary_table(results))


@pytest.mark.slow
def test_an_easy_task_trains_its_epochs_so_that_derpp_keeps_it():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    data = [(rng.normal(size=(400, 4)) + 6 * np.eye(4)[y + t], y + t) for t in (0, 2)]
    tasks = adn.tasks.labelled_tasks(data, 0.6, 0)
    model, strategy = adn.models.MLP(tasks.outputs, (32,)), adn.strategies.derpp(100)
    learner = adn.learner(model, optax.adam(0.003), strategy, max_epochs=20)
    _, history = learner.train(jax.random.key(0), tasks)
    assert history.epochs.tolist() == [20, 20] and history.accuracy[-1].min() > 0.9


def test_only_boolean_tasks_keep_the_epoch_that_fits_best():
    def rule(config):
        learner, _, tasks = parts(config)
        return learner.setup(tasks).keep_epoch

    noisy = changes(saved(mixed(0))) | {"train.protocol": "multi_task"}
    assert rule(adn.preset("own_data", noisy)) == "validation"
    assert rule(adn.preset("boolean_12", {"variants": "dense"})) == "fit"


def test_ids_dates_and_free_text_are_left_out_by_name(caplog):
    frame = mixed(0).assign(Id=range(1, 301), day=pd.date_range("2020", periods=300))
    frame = frame.assign(remark=[f"seen {n} times" for n in range(300)], year=range(1700, 2000))
    names = tasks_of(frame, ignore_columns="c").names
    assert names.features == ("a", "b", "colour", "year")
    for said in ("Id numbers the rows", "day holds dates", "remark holds ids or free text"):
        assert said in caplog.text


def test_the_rows_of_a_group_stay_in_one_split():
    subject = np.arange(800) // 20
    frame = normal(800).assign(subject=[f"s{n}" for n in subject], label=subject % 2)
    tasks = tasks_of(frame, group_column="subject")
    splits = [set(subject[own.rows[0]]) for own in (tasks.train, tasks.validation, tasks.test)]
    assert list(map(len, splits)) == [24, 8, 8] and len(set.union(*splits)) == 40
    assert tasks.names.features == ("a", "b")


def test_a_test_file_tests_and_never_trains(refused):
    saved(mixed(0), "train.csv"), saved(mixed(1, 50), "test.csv")
    assert "task.test_files" in refused("run", "own_data", "--config.task.files=train.csv,test.csv")
    tasks = parts(config("train.csv", test_files="test.csv")).tasks
    assert_identical(tasks.test.rows, np.arange(300, 350)[None])


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (np.repeat(["Jan", "Feb", "Mar", "Apr"], 75), ("Jan", "Feb", "Mar", "Apr")),
        (np.resize(["batch10", "batch2"], 300), ("batch2", "batch10")),
    ],
)
def test_tasks_come_in_the_order_of_their_blocks_or_else_of_their_names(cells, names):
    assert tasks_of(mixed(0).assign(part=cells), task_column="part").names.tasks == names


def test_classes_that_differ_in_their_spaces_are_two():
    assert tasks_of(normal(40).assign(label=["a  b", "a b"] * 20)).classes == ("a  b", "a b")


@pytest.mark.slow
def test_a_data_frame_is_read_by_its_names_and_a_site_is_never_taken_for_another(capsys):
    frame = mixed(0, 1200).assign(site=np.arange(1200) % 2 + 1)
    frame["label"] = (frame["a"] > 0) ^ (frame["site"] == 2)
    own = {"task.source": [frame], "task.task_column": "site", "train.protocol": "multi_task"}
    results = train(adn.preset("own_data", SMALL | own | {"task.task_vector": "one_hot"}))
    predictor, backwards = results.predictor(), frame[frame.columns[::-1]]
    with pytest.raises(adn.InputError, match="could be a name or count from 0"):
        predictor.classify(frame, task=frame["site"])
    found = predictor.classify(backwards.assign(colour="mauve"), task=frame["site"].astype(str))
    assert np.mean(found == frame["label"]) > 0.9
    assert "'mauve'" in capsys.readouterr().err


class Embedding(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, tokens):
        return nn.Dense(self.outputs)(nn.Embed(6, 4)(tokens).mean(axis=1))


def test_tokens_stay_tokens():
    tokens = np.random.default_rng(0).integers(6, size=(100, 4))
    own = {"task.source": [(tokens, tokens[:, 0] > 2)], "task.task_vector": "none"}
    config = adn.preset("own_data", own | {"variants": "net", "models": {"net": Embedding}})
    assert_close(parts(config).tasks.x, tokens, 0)


@pytest.mark.slow
def test_rare_tags_are_predicted():
    rng = np.random.default_rng(0)
    tags = np.eye(200, dtype=int)[rng.integers(200, size=4000)] * (rng.random((4000, 1)) < 0.9)
    x = tags @ rng.normal(size=(200, 30)) + rng.normal(0, 0.1, (4000, 30))
    own = SMALL | {"task.source": [(x, tags)], "model.hidden": 256, "train.learning_rate": 0.01}
    results = train(adn.preset("own_data", own))
    assert results.predictor().classify(x)[tags == 1].mean() > 0.95


@pytest.mark.slow
def test_permuted_rows_of_unlike_features_predict_as_recorded():
    frame = normal(600, "abcdef") * [1, 2, 4, 8, 1, 3] + [0, 30, -30, 60, 9, -9]
    own = {"task.files": saved(frame.assign(label=frame["d"] > 60)), "task.num_tasks": 2}
    own |= {"task.standardise": True, "task.scenario": "domain", "task.task_vector": "one_hot"}
    results = train(adn.preset("permuted_mnist", SMALL | own | {"train.batch_size": 16}))
    (run,), tasks = results.runs, results.tasks(results.runs[0])
    rows = frame.to_numpy()[tasks.test.rows[1]][:, tasks.columns[1]]
    found = results.predictor()(rows).argmax(axis=1)
    assert np.mean(found == tasks.test.labels[1]) == pytest.approx(run["accuracy"][-1][1])
