"""A stopped run, run again, equals the unbroken one bit for bit."""

import errno
import os
import random
import shutil
import signal
import time

import pytest

import adn_jax as adn
from tests.helpers import (
    ROOT,
    all_arrays,
    assert_close,
    assert_identical,
    start_command,
    tiny,
    tiny_flags,
    train,
)

# A per-epoch probe makes every epoch a chunk, and so a chance to save.
EVERY_EPOCH = {"record.probes": "movement"}


def stop_at(config, out, step, number=signal.SIGTERM, **options):
    def listener(run, task, own_step, scalars):
        if own_step == step:
            signal.raise_signal(number)

    with pytest.raises(adn.Interrupted):
        train(config, out, on_scalars=listener, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "number"), [("si,replay", signal.SIGTERM), ("protect", signal.SIGINT)]
)
@pytest.mark.slow
def test_a_signal_in_the_second_task_saves_and_the_rerun_resumes(
    tmp_path, capsys, strategy, number
):
    config = tiny(EVERY_EPOCH | {"train.strategy": strategy})
    stop_at(config, tmp_path / "broken", 4, number)
    resumed = train(config, tmp_path / "broken", quiet=False)
    assert "resuming 1 run(s)" in capsys.readouterr().err
    assert_identical(all_arrays(resumed), all_arrays(train(config, tmp_path / "unbroken")))
    assert not (tmp_path / "broken" / "checkpoints").exists()


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, capsys, damage):
    config = tiny(EVERY_EPOCH)
    stop_at(config, tmp_path / "broken", 4, checkpoint_seconds=0)
    newest = tmp_path / "broken" / "checkpoints" / "u_u-seed0.npz"
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data[:100] if damage == "truncate" else data)
    resumed = train(config, tmp_path / "broken", quiet=False)
    log = capsys.readouterr().err
    assert f"{newest} is damaged" in log and "resuming 1 run(s)" in log
    assert_identical(all_arrays(resumed), all_arrays(train(config, tmp_path / "unbroken")))


@pytest.mark.slow
def test_a_full_disk_during_a_save_keeps_the_last_checkpoint(tmp_path, monkeypatch, capsys):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(run, task, step, scalars):
        if step == 3:
            monkeypatch.setattr(os, "fsync", fail)

    with pytest.raises(adn.RunError, match="No space left"):
        train(tiny(EVERY_EPOCH), tmp_path, checkpoint_seconds=0, on_scalars=fill_disk)
    monkeypatch.undo()
    resumed = train(tiny(EVERY_EPOCH), tmp_path, quiet=False)
    assert "resuming 1 run(s)" in capsys.readouterr().err
    assert_identical(all_arrays(resumed), all_arrays(train(tiny(EVERY_EPOCH))))


@pytest.mark.slow
def test_a_sweep_resumes_on_another_number_of_devices(tmp_path):
    config = tiny(EVERY_EPOCH | {"seeds": 3})
    stop_at(config, tmp_path / "broken", 4, devices=3)
    resumed = train(config, tmp_path / "broken")
    assert_close(all_arrays(resumed), all_arrays(train(config, tmp_path / "unbroken")), 1e-5)


@pytest.mark.slow
def test_a_signal_is_heeded_between_the_rare_readings_of_a_probe(tmp_path):
    config = tiny(EVERY_EPOCH | {"record.every": 500_000, "train.max_epochs": 10**6})
    stop_at(config, tmp_path, 2)
    assert (tmp_path / "checkpoints" / "u_u-seed0.npz").stat().st_size < 200_000


@pytest.mark.slow
def test_a_file_browser_leaves_a_checkpoint_usable(tmp_path, capsys):
    old = shutil.copytree(ROOT / "tests" / "data" / "format_1", tmp_path / "run")
    for folder in ("checkpoints", "checkpoints/000001", "checkpoints/000001/arrays"):
        (old / folder / ".DS_Store").write_bytes(b"icons")
    train(tiny({"model.hidden": "16", "seeds": 2}), old, quiet=False)
    log = capsys.readouterr().err
    assert "resuming 1 run(s)" in log and "damaged" not in log


def saved_at(out):
    try:
        return (out / "checkpoints" / "u_u-seed0.older.npz").stat().st_mtime_ns
    except FileNotFoundError:
        return 0


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dense", "sparse"])
def test_sigkill_at_random_moments_and_during_a_save(tmp_path, engine):
    changes = EVERY_EPOCH | {"train.engine": engine, "train.max_epochs": 60}
    unbroken, rng = train(tiny(changes), tmp_path / "unbroken"), random.Random(engine)
    out, options = tmp_path / "broken", ["--devices=1", "--checkpoint-seconds=0"]
    for during_a_save in (False, True):
        before = saved_at(out)
        process = start_command("run", *tiny_flags(changes), *options, "--out", out)
        while process.poll() is None and not (
            saved_at(out) > before and (not during_a_save or any(out.glob("checkpoints/*.partial")))
        ):
            time.sleep(0.0005)
        time.sleep(0 if during_a_save else rng.uniform(0, 0.01))
        process.kill()
        assert process.wait() == -signal.SIGKILL, process.communicate()
    resumed = train(tiny(changes), out)
    assert resumed.runs == unbroken.runs
    assert_identical(all_arrays(resumed), all_arrays(unbroken))
