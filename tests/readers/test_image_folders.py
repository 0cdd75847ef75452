"""Folders of images by class, CIFAR's binary version, and the order of their classes."""

import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import adn_jax as adn
from adn_jax.cli import main
from adn_jax.readers.folders import digests_of, read_folder, read_test_images
from tests.helpers import parts

RNG = np.random.default_rng(0)
CLASSES = ("ant", "bee", "cat", "dog", "eel", "train")


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


def picture(label=0, shape=(4, 6, 3)):
    return (RNG.integers(30, size=shape) + 40 * label).astype(np.uint8)


@pytest.fixture
def folder(tmp_path):
    for split, count in (("Train", 10), ("test", 3)):
        for label, name in enumerate(CLASSES):
            for number in range(count):
                save(tmp_path / "images" / split / name / f"{number}.png", picture(label))
    return tmp_path / "images"


def test_images_are_read_as_people_save_them(tmp_path):
    colour = save(tmp_path / "b" / "deeper" / "1.BMP", picture())
    grey = save(tmp_path / "a" / "2.png", picture(shape=(4, 6)))
    clear = save(tmp_path / "a" / "3.png", picture(shape=(4, 6, 4)))
    lying, exif = picture(shape=(6, 4, 3)), Image.Exif()
    exif[0x0112] = 6  # The camera was turned.
    Image.fromarray(lying).save(tmp_path / "b" / "turned.png", exif=exif)
    for name in ("README.md", "a/Thumbs.db", "a/._2.png", "__MACOSX/a/2.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("no image")
    (rows,) = read_folder(tmp_path).values()
    assert rows.y.ravel().tolist() == ["a", "a", "b", "b"]
    wanted = [np.dstack([grey] * 3), clear[..., :3], colour, np.rot90(lying, -1)]
    np.testing.assert_array_equal(rows.x, wanted)


def test_deep_grey_images_keep_their_values(tmp_path):
    deep = save(tmp_path / "a" / "0.png", np.full((2, 2), 40_000, np.uint16))
    np.testing.assert_array_equal(read_folder(tmp_path)["train"].x, deep[None, ..., None])


def test_a_class_of_trains_is_no_split(folder):
    assert set(read_folder(folder / "test")["train"].y.ravel()) == set(CLASSES)
    assert [len(own.x) for own in read_folder(folder).values()] == [60, 18]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:60])


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("Train/bee/3.png", cut_short, "3.png is damaged"),
        ("test/cat/1.png", lambda path: save(path, picture(shape=(5, 6, 3))), "1.png has 6×5"),
        ("Train/stray.png", lambda path: save(path, picture()), "stray.png has no class"),
        ("test/Ant/0.png", lambda path: save(path, picture()), "class Ant, of which no image"),
        ("extra/ant/0.png", lambda path: save(path, picture()), "keep one each of train"),
        ("test/ant/up", lambda path: path.symlink_to(".."), "links to a folder above it"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(folder, name, spoil, message):
    spoil(folder / name)
    with pytest.raises(adn.InputError, match=re.escape(message)):
        read_folder(folder)


def test_too_many_pixels_are_refused_at_the_first_image(folder, monkeypatch):
    monkeypatch.setattr("adn_jax.readers.pictures.MAX_CELLS", 1000)
    with pytest.raises(adn.InputError, match=r"ant.0.png has 6×4 pixels.*over the limit"):
        read_folder(folder)


def test_a_folder_s_digest_follows_its_images_and_their_classes_but_not_its_place(folder, tmp_path):
    before, moved = digests_of(folder), shutil.copytree(folder, tmp_path / "moved")
    assert digests_of(moved) == before
    (moved / "test" / "ant" / "0.png").rename(moved / "test" / "ant" / "9.png")
    save(folder / "test" / "ant" / "0.png", picture())
    assert len({*before, *digests_of(moved), *digests_of(folder)}) == 3


@pytest.mark.parametrize("hundred", [True, False])
def test_cifar_s_records_are_planes_of_red_green_and_blue(hundred, tmp_path):
    x = RNG.integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    records = b"".join(
        bytes([7] * hundred + [label]) + b"".join(image[..., own].tobytes() for own in range(3))
        for label, image in zip((1, 0), x, strict=True)
    )
    batches = [f"data_batch_{n}" for n in range(1, 6)]
    for name in ("train", "test") if hundred else (*batches, "test_batch"):
        (tmp_path / f"{name}.bin").write_bytes(records)
    (tmp_path / ("fine_label_names.txt" if hundred else "batches.meta.txt")).write_text("a\nb\n\n")
    found = read_folder(tmp_path)
    np.testing.assert_array_equal(read_test_images(tmp_path).x, found["test"].x)
    np.testing.assert_array_equal(found["test"].x, x)
    assert found["train"].y.ravel().tolist() == ["b", "a"] * (1 if hundred else 5)
    cut_short(tmp_path / ("test.bin" if hundred else "test_batch.bin"))
    with pytest.raises(adn.InputError, match="bin: truncated"):
        read_folder(tmp_path)


def test_cifar_s_pickles_are_refused(tmp_path):
    for name in ("train", "test", "meta"):
        (tmp_path / name).write_bytes(pickle.dumps({}))
    with pytest.raises(adn.InputError, match=r"pickles.*binary version"):
        adn.dry_run(adn.preset("split_mnist", {"task.files": str(tmp_path)}))


def classes_by_task(folder, changes):
    base = {"task.files": str(folder), "task.scenario": "class", "variants": "linear"}
    tasks = parts(adn.preset("split_mnist", base | changes)).tasks
    train = tasks.train
    return [
        sorted({tasks.classes[label] for label in labels[:count]})
        for labels, count in zip(train.labels, train.counts, strict=True)
    ]


def test_the_first_task_may_be_larger_and_the_order_listed_or_drawn(folder):
    changes = {"task.num_tasks": 3, "task.first_classes": 4, "task.class_order": CLASSES[::-1]}
    assert classes_by_task(folder, changes) == [list(CLASSES[2:]), ["bee"], ["ant"]]
    drawn = {"task.num_tasks": 6, "task.class_order": "seed"}
    first, again, other = (classes_by_task(folder, drawn | {"first_seed": n}) for n in (0, 0, 1))
    assert first == again != other and sorted(other) == [[name] for name in CLASSES]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.num_tasks": 3, "task.first_classes": 3}, "does not split 6 classes, after"),
        ({"task.num_tasks": 2, "task.first_classes": 7}, "does not split"),
        ({"task.num_tasks": 4}, "does not split"),
        ({"task.class_order": "ant,bee,cat,dog,eel,tram"}, "fails for train, tram"),
        ({"task.class_order": "seed", "task.class_groups": "ant+bee"}, "leave out"),
    ],
)
def test_an_impossible_split_of_classes_is_refused(folder, changes, message):
    with pytest.raises(adn.InputError, match=message):
        classes_by_task(folder, changes)


@pytest.mark.slow
def test_a_net_trains_on_a_folder_and_labels_the_files_of_another(folder, tmp_path, capsys):
    changes = {"task.files": folder, "task.scenario": "class", "task.num_tasks": 3}
    changes |= {"train.strategy": "lda", "train.lda_shrinkage": 1, "task.class_order": "seed"}
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    run, out = str(tmp_path / "run"), str(tmp_path / "labels.csv")
    assert main(["run", "split_mnist", "--variant", "linear", *flags, "--out", run]) == 0
    assert main(["report", run]) == 0
    assert main(["predict", run, str(folder), "--out", out]) == 0
    assert "accuracy 1.0000 on the 18" in "".join(capsys.readouterr())
    table = pd.read_csv(out)
    assert table["file"].str.split("/").str[1].tolist() == table["prediction"].tolist()
    save(tmp_path / "new" / "tall.png", picture(shape=(6, 4, 3)))
    assert main(["predict", run, str(tmp_path / "new"), "--out", f"{out}.csv"]) != 0
    assert "tall.png has the shape (6, 4, 3)" in capsys.readouterr().err
