"""The programs in the manual of commit c7900f0 still run."""

import pytest

import adn_jax as adn
from tests.compat.programs import run_program
from tests.compat.release_1.cases import DATA

pytestmark = pytest.mark.slow


def test_the_script_of_the_extending_page_runs(capsys):
    names, _ = run_program(DATA / "extending.txt", {"seeds": 1, "train.max_epochs": 1})
    assert names["silent"].shape == (4, 3)  # Readings, tasks.
    assert "modulated" in capsys.readouterr().out
    own_strategy = names["config"].sweep["train.strategy"][2]
    for results in (names["results"], adn.load_run("runs/half_planes")):
        (none,) = results.select(overrides={"train.strategy": "none"})
        (replay,) = results.select(overrides={"train.strategy": "replay"})
        (own,) = results.select(overrides={"train.strategy": own_strategy})
        assert own not in (none, replay)


def test_the_python_of_the_usage_page_runs():
    smaller = {
        "seeds": 1,
        "task.num_tasks": 2,
        "task.num_bits": 8,
        "task.num_samples": 100,
        "model.hidden": (100,),
        "train.engine": "dense",  # It compiles faster.
        "train.max_epochs": 1,
    }
    names, calls = run_program(DATA / "usage.txt", smaller)
    assert isinstance(names["model"], adn.models.ADN)
    assert names["model"].kappa == 0.01
    assert {"params", "masks"} <= set(names["variables"])

    heard = [
        (run.variant, run.seed, run.overrides["model.kappa"], task, step)
        for run, task, step, _ in calls
    ]
    assert sorted(heard) == [
        (variant, 0, kappa, task, task + 1)
        for variant in ("c_c", "u_u")
        for kappa in (0.01, 0.05)
        for task in (0, 1)
    ]
    assert len({run.name for run, *_ in calls}) == 4
    for run, _, _, scalars in calls:
        assert run.name.startswith(f"{run.variant}-seed0")
        assert {"loss", "train_accuracy", "validation_accuracy"} <= set(scalars)
