"""A stopped run, run again, equals the unbroken one bit for bit."""

import errno
import os
import random
import signal
import time

import pytest

import adn_jax as adn
from tests.helpers import (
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


@pytest.mark.parametrize(
    ("strategy", "number"), [("si,replay", signal.SIGTERM), ("protect", signal.SIGINT)]
)
def test_a_signal_in_the_second_task_saves_and_the_rerun_resumes(
    tmp_path, capsys, strategy, number
):
    config = tiny(EVERY_EPOCH | {"train.strategy": strategy})
    stop_at(config, tmp_path / "broken", 4, number)
    resumed = train(config, tmp_path / "broken", quiet=False)
    assert "resuming 1 run(s)" in capsys.readouterr().err
    assert_identical(all_arrays(resumed), all_arrays(train(config, tmp_path / "unbroken")))
    assert not (tmp_path / "broken" / "checkpoints").exists()


@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, capsys, damage):
    config = tiny(EVERY_EPOCH)
    stop_at(config, tmp_path / "broken", 4, checkpoint_seconds=0)
    newest = max((tmp_path / "broken" / "checkpoints").iterdir())
    file = max((p for p in newest.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data[:100] if damage == "truncate" else data)
    resumed = train(config, tmp_path / "broken", quiet=False)
    log = capsys.readouterr().err
    assert f"{newest} is damaged" in log and "resuming 1 run(s)" in log
    assert_identical(all_arrays(resumed), all_arrays(train(config, tmp_path / "unbroken")))


def test_a_full_disk_during_a_save_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(run, task, step, scalars):
        if step == 3:
            monkeypatch.setattr(os, "fsync", fail)

    with pytest.raises(adn.RunError, match="No space left"):
        train(tiny(EVERY_EPOCH), tmp_path, checkpoint_seconds=0, on_scalars=fill_disk)
    assert sorted(p.name for p in (tmp_path / "checkpoints").iterdir()) == ["000001", "000002"]


def test_a_sweep_resumes_on_another_number_of_devices(tmp_path):
    config = tiny(EVERY_EPOCH | {"seeds": 3})
    stop_at(config, tmp_path / "broken", 4, devices=3)
    resumed = train(config, tmp_path / "broken")
    assert_close(all_arrays(resumed), all_arrays(train(config, tmp_path / "unbroken")), 1e-5)


@pytest.mark.parametrize("engine", ["dense", "sparse"])
def test_sigkill_at_random_moments_and_during_a_save(tmp_path, engine):
    changes = EVERY_EPOCH | {"train.engine": engine, "train.max_epochs": 15}
    unbroken, rng = train(tiny(changes), tmp_path / "unbroken"), random.Random(engine)
    out, options = tmp_path / "broken", ["--devices=1", "--checkpoint-seconds=0"]
    for during_a_save in (False, True):
        saved = set(out.glob("checkpoints/*[0-9]"))
        process = start_command("run", *tiny_flags(changes), *options, "--out", out)
        while process.poll() is None and not (
            set(out.glob("checkpoints/*[0-9]")) - saved
            and (not during_a_save or any(out.glob("checkpoints/*[0-9].partial")))
        ):
            time.sleep(0.002)
        time.sleep(0 if during_a_save else rng.uniform(0, 0.1))
        process.kill()
        assert process.wait() == -signal.SIGKILL, process.communicate()
    resumed = train(tiny(changes), out)
    assert resumed.runs == unbroken.runs
    assert_identical(all_arrays(resumed), all_arrays(unbroken))
