"""The command line: what it prints, and what it refuses."""

import json

import pytest

from adn_jax.config.presets import PRESETS
from adn_jax.sweep import workers
from tests.helpers import cpu_only, start_command, tiny_flags


@pytest.fixture
def no_compilation(monkeypatch):
    monkeypatch.setattr(workers, "Program", None)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("parity3", "did you mean 'parity"),
        ("missing.py", "get_config"),
        ("demo --config.model.kapa=1", "model.kappa"),
        ("demo --config.train.learning_rate=fast", "'fast'"),
        ("demo --config.train.learning_rate=nan", "'nan'"),
        ("demo --config.train.learning_rate", "no value"),
        ("demo --config.model.hidden=4,x", "model.hidden"),
        ("demo --config.model.kappa=1.5", "(0, 1]"),
        ("demo --config.model.kappa=0.0001", "no winner"),
        ("demo --config.model.dendrite_sparsity=0.999", "0 live weights"),
        ("demo --config.task.num_tasks=6", "room for 5 tasks"),
        ("demo --config.train.engine=fused", "needs a modular net"),
        ("demo --variant u_x", "unknown variant"),
        ("demo --seeds 0", "seeds"),
        ("demo --sweep model.kappa", "no values"),
        ("demo --sweep model.kappa=0.1,0", "model.kappa"),
        ("demo --devices 0", "above 0"),
        ("demo --shard 2/2", "I/N"),
        ("demo --config.train.loss=cross_entropy", "needs classes"),
        ("demo --sweep models.mine.width=1,2", "no own model"),
        ("demo --memory-gb 0.001", "needs about"),
        ("demo --coordinator nowhere", "HOST:PORT"),
        ("demo --unknown", "--unknown"),
        ("boolean_12 --config.task.train_fraction=0.01", "no training rows"),
        ("boolean_12 --config.task.train_fraction=0.99", "no validation rows"),
        ("own_data", "task.files"),
        ("permuted_mnist", "task.files"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(
    refused, no_compilation, tmp_path, arguments, named
):
    assert named in refused("run", *arguments.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_is_left_alone(refused, no_compilation, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    assert "thesis.tex" in refused("run", *tiny_flags(), "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_list_and_show(adn_command):
    assert [line.split()[0] for line in adn_command("list")[1].splitlines()] == list(PRESETS)
    for preset in PRESETS:
        assert "model.kappa = 0.2 " in adn_command("show", preset, "--config.model.kappa=.2")[1]


@cpu_only
def test_a_dry_run_groups_a_sweep_by_shape(adn_command, no_compilation, tmp_path):
    sweeps = ["task.correlation=0.5,0.9", "train.weight_decay=0,1", "model.hidden=(32,32),(64,)"]
    flags = [*tiny_flags({"variants": "c_c"}), *(f"--sweep={sweep}" for sweep in sweeps)]
    code, plan, _ = adn_command("run", *flags, "--dry-run", "--out", tmp_path / "run")
    assert code == 0 and "8 run(s), 0 already done, in 2 compilation(s)" in plan
    assert "sparse engine" in plan and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_config_file_runs_from_any_folder_and_flags_a_capped_task(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import adn_jax as adn\ndef get_config():\n    return adn.preset('demo')\n"
    )
    flags = tiny_flags({"train.target_accuracy": 1, "train.learning_rate": 1e-6})[1:]
    process = start_command("run", "mine.py", *flags, "--tensorboard", cwd=tmp_path)
    table, progress = process.communicate()
    assert process.returncode == 0, progress
    assert table.startswith("model") and "2 task(s) missed the target" in table
    assert "validation accuracy" in progress and "\r" not in progress
    content = json.loads((tmp_path / "runs" / "mine" / "results.json").read_text())
    assert content["format"] == 4 and content["runs"][0]["generalised"] == [False, False]
    (events,) = (tmp_path / "runs" / "mine" / "tensorboard").iterdir()
    assert events.read_bytes().count(b"validation_accuracy/u_u-seed0") == 6


@pytest.mark.slow
def test_a_sweep_that_only_diverges_fails(adn_command, tmp_path):
    flags = tiny_flags({"train.learning_rate": 1e30})
    code, table, error = adn_command("run", *flags, "--devices=1", "--out", tmp_path)
    assert code == 1 and "1 diverged" in table and "every run diverged" in error
