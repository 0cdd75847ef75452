"""`task.features` and `task.flips`, from the rows to a net that predicts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import adn_jax as adn
from adn_jax.config.study import check_config
from adn_jax.tasks import patches
from tests.data_files import first_tasks
from tests.helpers import train


def stripes(count, seed=0):
    """Noisy images of six classes: stripes of three widths, down or across, at any offset."""
    rng, labels = np.random.RandomState(seed), np.arange(count) % 6
    phases = rng.uniform(0, 2 * np.pi, (count, 1))
    waves = np.sin(np.arange(12) * (0.7 + 0.7 * (labels[:, None] // 2)) + phases)
    grey = np.where(labels[:, None, None] % 2, waves[:, :, None], waves[:, None, :])
    return (128 + 80 * grey[..., None] + rng.normal(0, 15, (count, 12, 12, 3))).round(), labels


X, Y = stripes(120)
NEW, NEW_LABELS = stripes(30, seed=1)
PATCHES = {"task.features": "patches", "task.patch_filters": 8, "task.patch_rounds": 2}
PROJECTION = np.random.RandomState(0).normal(size=(12 * 12 * 3, 5)).astype("f") / 100


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(patches, "_LEAST_PATCHES", 2000)


def projected(images):
    return jnp.sin(images.reshape(images.shape[0], -1) @ PROJECTION / 50)


def in_turn(x=X, groups=((0, 1), (2, 3), (4, 5))):
    return [(x[np.isin(Y, group)], Y[np.isin(Y, group)]) for group in groups]


def config_of(changes):
    plain = {"variants": "linear", "seeds": 1, "train.strategy": "lda", "train.max_epochs": 1}
    plain |= {"task.scenario": "class", "task.standardise": False, "task.source": in_turn()}
    return adn.preset("own_data", plain | changes)


def tasks_of(changes):
    return first_tasks(check_config(config_of(changes)))


def rows_of(tasks, split, task):
    batch = jax.device_get(tasks.batch(split, task))
    return batch.x[batch.valid]


@pytest.mark.slow
@pytest.mark.parametrize("features", [PATCHES, {"task.features": projected}])
@pytest.mark.parametrize("protocol", ["continual", "stream"])
def test_changing_a_later_task_s_images_changes_no_feature(features, protocol):
    changes = features | {"task.standardise": True, "train.protocol": protocol}
    changes |= {"task.train_fraction": 0.9}
    other = np.where((Y // 2 == 1)[:, None, None, None], 3 * X[::-1], X)
    before, after = (tasks_of(changes | {"task.source": in_turn(x)}) for x in (X, other))
    for task in range(3):
        for split in ("train", "validation", "test"):
            old, new = (rows_of(own, getattr(own, split), task) for own in (before, after))
            assert np.array_equal(old, new) == (task != 1)


@pytest.mark.slow
def test_the_filters_come_from_the_first_classes_of_a_file_in_their_order(tmp_path):
    def weights(name, x):
        np.savez(tmp_path / name, x=x, y=Y)
        changes = {"task.files": tmp_path / name, "task.num_tasks": 3, "task.train_fraction": 0.8}
        changes |= PATCHES | {"task.class_order": (5, 4, 3, 2, 1, 0)}
        made = first_tasks(check_config(adn.preset("cold_start", changes))).features
        return np.concatenate([np.ravel(own) for own in made.weights.values()])

    def with_darker(label):
        return np.where((label == Y)[:, None, None, None], X // 2, X)

    plain = weights("plain.npz", X)
    assert np.array_equal(plain, weights("later.npz", with_darker(0)))
    assert not np.array_equal(plain, weights("first.npz", with_darker(5)))


def test_a_layer_of_winners_equals_its_definition():
    rng, layer = np.random.RandomState(0), patches._SECOND
    x, filters, offsets = rng.normal(size=(6, 6, 2)), rng.normal(size=(18, 5)), rng.normal(size=5)
    cut = sliding_window_view(x, (3, 3), (0, 1)).transpose(0, 1, 3, 4, 2).reshape(4, 4, 18)
    responses = cut @ filters - offsets
    bar = 0.5 * np.linalg.norm(responses, axis=2, keepdims=True) / np.sqrt(5)
    excess = np.concatenate([responses - bar, -responses - bar], axis=2).clip(0)
    down, across = np.meshgrid(*[(np.arange(4) + 0.5) / 4] * 2, indexing="ij")
    wanted = []
    for centre in (0.25, 0.75):
        bell = np.exp(-((2 * (down - centre)) ** 2 + (across - 0.5) ** 2) / (2 * layer.blur**2))
        wanted.append(np.sqrt(np.einsum("ij,ijf->f", bell / bell.sum(), excess)))
    weights = {"second_filters": filters, "second_offsets": offsets, "threshold": 0.5}
    codes = patches._winners(weights, layer, patches._patches(jnp.asarray(x[None]), layer))
    np.testing.assert_allclose(codes[0, :, 0], wanted, atol=1e-5)


def test_k_means_finds_directions_of_either_sign():
    rng, axes = np.random.RandomState(0), np.eye(3, 8)
    rows = axes[np.arange(900) % 3] * rng.normal(0, 3, (900, 1)) + rng.normal(0, 0.2, (900, 8))
    filters = patches._k_means(rows, 3, 10, rng)
    assert np.abs(filters @ axes.T).max(axis=0).min() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("features", [PATCHES, {"task.features": projected}])
def test_a_stored_net_and_its_export_take_raw_images(tmp_path, features):
    config = config_of(features | {"task.flips": True, "task.standardise": True})
    results = train(config, tmp_path)
    (run,) = results.runs
    tasks, (model, variables) = results.tasks(run), results.model(run)
    images = np.concatenate([x for x, _ in in_turn()]).astype("f")
    predictor = adn.load_run(tmp_path).predictor(config=None if features is PATCHES else config)
    logits = predictor(images)
    close = {"rtol": 1e-3, "atol": 1e-4 * np.abs(logits).max()}
    np.testing.assert_allclose(logits, model.apply(variables, tasks.x), **close)
    np.testing.assert_allclose(predictor(images[:, :, ::-1]), logits, **close)
    predictor.export(tmp_path / "net.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "net.jax").read_bytes()))
    np.testing.assert_allclose(exported.call(images[:7].reshape(7, -1)), logits[:7], **close)
    if features is PATCHES:  # No linear function of the pixels tells these classes apart.
        assert np.mean(predictor.classify(NEW).astype(int) == NEW_LABELS) > 0.9
        assert (tmp_path / "net.jax").stat().st_size < tasks.x.shape[1] ** 2  # It has no sums.


@pytest.mark.slow
def test_a_warm_start_keeps_the_filters_and_gives_the_net_of_one_go(tmp_path):
    *old, new = in_turn()
    changes = PATCHES | {"task.flips": True, "train.lda_shrinkage": 0.5}
    train(config_of(changes | {"task.source": old}), tmp_path)
    later = changes | {"task.source": [new], "train.init_from": str(tmp_path)}
    in_two, in_one = (train(config_of(own)) for own in (later, changes))
    features = [own.tasks(own.runs[0]).x[-40:] for own in (in_two, in_one)]
    np.testing.assert_array_equal(*features)
    assert np.array_equal(in_two.predictor().classify(NEW), in_one.predictor().classify(NEW))
    with pytest.raises(adn.InputError, match=r"had task\.patch_filters=8"):
        train(config_of(later | {"task.patch_filters": 9}))


@pytest.mark.slow
def test_a_changed_function_neither_resumes_nor_predicts_nor_goes_on(tmp_path):
    def changed(images):
        return 1.1 * projected(images)

    changed.__name__ = changed.__qualname__ = projected.__name__
    train(config_of({"task.features": projected}), tmp_path)
    other = config_of({"task.features": changed})
    for use in (
        lambda: train(other, tmp_path),
        lambda: adn.load_run(tmp_path).predictor(config=other),
        lambda: train(config_of({"task.features": changed, "train.init_from": str(tmp_path)})),
    ):
        with pytest.raises(adn.InputError, match=r"task\.features computes something else"):
            use()


@pytest.mark.slow
def test_a_plan_computes_no_feature_and_all_runs_compute_them_once():
    sizes = []

    def counted(images):
        sizes.append(len(images))
        return projected(images)

    sweep = {"train.lda_shrinkage": (0.1, 0.2)}
    config = config_of({"task.features": counted, "seeds": 2, "sweep": sweep})
    assert len(train(config).runs) == 4
    assert [size for size in sizes if size > 2] == [len(X)]  # The others are made-up rows.


def test_flips_alone_add_the_mirror_image_of_each_training_row():
    plain, flipped = tasks_of({}), tasks_of({"task.flips": True})
    for task in range(3):
        rows = rows_of(plain, plain.train, task)
        mirrored = rows.reshape(-1, 12, 12, 3)[:, :, ::-1].reshape(rows.shape)
        np.testing.assert_array_equal(rows_of(flipped, flipped.train, task), [*rows, *mirrored])
        for split in ("validation", "test"):
            both = (rows_of(own, getattr(own, split), task) for own in (plain, flipped))
            np.testing.assert_array_equal(*both)


FLAT = {"task.source": in_turn(X[:, 0, :, 0])}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (PATCHES | FLAT, "patches needs images"),
        ({"task.flips": True} | FLAT, "flips needs images"),
        ({"task.flips": True, "train.protocol": "stream"}, "each row comes once"),
        ({"task.features": lambda x: x.mean()}, "one row for each"),
        ({"task.features": lambda x: x.nothing}, "task.features.*no attribute"),
        ({"task.features": lambda x: np.where(x > 200, np.inf, x)}, "not finite"),
        ({"task.features": lambda x: np.ones((len(x), len(x)))}, "the same number"),
        ({"task.features": lambda x: np.ones((len(x), 10**7), "f")}, "over the limit"),
    ],
)
def test_features_that_cannot_work_are_refused(changes, message):
    with pytest.raises(adn.InputError, match=message):
        tasks_of(changes)


def test_the_tasks_of_a_run_that_inferred_them_can_be_told():
    inferred = tasks_of({})
    told = tasks_of({"task.source": inferred, "task.scenario": "task"})
    assert inferred.means is not None and told.means is None


def test_a_split_that_leaves_few_test_rows_brings_a_warning(tmp_path, caplog):
    np.savez(tmp_path / "few.npz", x=X, y=Y)
    changes = {"task.files": tmp_path / "few.npz", "task.num_tasks": 3}
    adn.dry_run(adn.preset("cold_start", changes | PATCHES | {"task.train_fraction": 0.6}))
    assert "test rows" not in caplog.text
    adn.dry_run(adn.preset("cold_start", changes | PATCHES))
    assert "leaves only 3 test rows" in caplog.text
