"""No setting is ignored without a word, and a condition is one condition however it is given."""

import csv
import os

import numpy as np
import optax
import pytest

import adn_jax as adn
from tests.helpers import SMOOTH, start_command, tiny, tiny_flags, train

SMALL = {"task.num_samples": 100, "model.hidden": 64}
OWN = {"models": {"own": adn.models.MLP(1, (8,))}, "variants": "own", "task.num_samples": 100}


def warnings(capsys, preset, changes):
    adn.dry_run(adn.preset(preset, changes))
    return capsys.readouterr().err.splitlines()


@pytest.mark.parametrize(
    ("changes", "key", "values"),
    [
        (OWN, "model.kappa", (0.1, 0.2)),
        (SMALL, "train.si_strength", (1, 2)),
        (SMALL | {"train.optimizer": optax.sgd(0.1)}, "train.learning_rate", (0.1, 0.2)),
        (SMALL | {"train.optimizer": "sgd"}, "train.betas", ((0, 0.5), (0.1, 0.5))),
        (SMALL, "train.selection_rate", (0.1, 0.2)),
        (SMALL, "task.correlation", (0.1, 0.2)),
        (SMALL, "task.primes", (5, 7)),
        (SMALL | {"variants": "u_u", "model.segments": 0}, "task.context_size", (80, 90)),
    ],
)
def test_a_key_that_no_run_reads_is_named(capsys, changes, key, values):
    (when_swept,) = warnings(capsys, "demo", changes | {"sweep": {key: values}})
    (when_set,) = warnings(capsys, "demo", changes | {key: values[0]})
    assert f"{key} is swept" in when_swept and f"{key} is set, but no run reads it" in when_set


def test_a_value_that_a_sweep_overrides_is_named(adn_command):
    flags = ["--sweep=model.kappa=0.25,0.5", "--dry-run"]
    code, plan, error = adn_command("run", *tiny_flags(), *flags)
    assert (
        code == 0 and plan.startswith("2 run(s)") and "model.kappa is both set and swept" in error
    )


def test_a_key_assigned_in_python_counts_as_set(capsys):
    config = adn.preset("demo", SMALL)
    config.record.every = 5
    adn.dry_run(config)
    assert "record.every is set, but no run reads it" in capsys.readouterr().err


@pytest.mark.slow
def test_keys_that_some_run_reads_and_a_preset_s_own_bring_no_warning(capsys):
    assert warnings(capsys, "demo", SMALL | {"model.kappa": 0.1, "model.pruning": 0.5}) == []
    assert warnings(capsys, "demo", SMALL | {"variants": "mlp"}) == []
    rates = {"train.selection_rate": 0.2, "model.temperature": 1, "train.learned_accuracy": 0.9}
    assert warnings(capsys, "boolean_12", rates) == []


@pytest.mark.slow
def test_the_table_notes_a_swept_key_that_a_row_ignores():
    results = train(tiny({"variants": "mlp,u_u", "sweep": {"model.kappa": (0.125,)}}))
    header, mlp, adn_row = adn.report.summary_table(results.runs)
    assert (header[-1], mlp[-1], adn_row[-1]) == ("notes", "ignores model.kappa", "")


def test_a_probe_that_the_model_cannot_serve_is_named(capsys):
    (warning,) = warnings(capsys, "demo", SMALL | {"variants": "mlp", "record.probes": "gates"})
    assert "the probe gates records nothing" in warning


def test_a_guessed_task_vector_is_warned_of(capsys):
    changes = SMOOTH | {"variants": "mlp", "task.scenario": "class"}
    (warning,) = warnings(capsys, "own_data", changes)
    assert "task.task_vector=none" in warning
    assert warnings(capsys, "own_data", changes | {"task.task_vector": "none"}) == []


@pytest.mark.slow
def test_a_flag_wins_over_the_config_s_sweep(adn_command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from tests.helpers import tiny\n"
        "def get_config():\n"
        "    return tiny({'sweep': {'train.learning_rate': (0.1, 0.2)}})\n"
    )
    flag = "--config.train.learning_rate=0.02"
    assert adn_command("run", tmp_path / "mine.py", flag, "--out", tmp_path / "run")[0] == 0
    results = adn.load_run(tmp_path / "run")
    assert [results.setting(run, "train.learning_rate") for run in results.runs] == [0.02]


@pytest.mark.slow
def test_the_order_of_sweeps_and_a_value_that_ran_unswept_make_no_new_condition(tmp_path):
    rates, decays = {"train.learning_rate": (0.01, 0.02)}, {"train.weight_decay": (1e-6,)}
    unswept = train(tiny(), tmp_path)
    weights = unswept.variables(unswept.runs[0])["params"]["head"]["bias"]
    assert "2 run(s), 1 already done" in adn.dry_run(tiny({"sweep": rates | decays}), tmp_path)[0]
    train(tiny({"sweep": rates | decays}), tmp_path)
    train(tiny({"sweep": decays | rates, "seeds": 2}), tmp_path)
    results = train(tiny({"seeds": 3}), tmp_path)
    rows = sorted(row[:2] for row in adn.report.summary_table(results.runs)[1:])
    assert rows == [
        ["u_u learning_rate=0.01 weight_decay=1e-06", "3"],
        ["u_u learning_rate=0.02 weight_decay=1e-06", "2"],
    ]
    (first,) = results.select(seed=0, overrides={"train.learning_rate": 0.01})
    assert results.variables(first)["params"]["head"]["bias"] == weights


@pytest.mark.slow
def test_a_dict_by_variant_falls_back_to_the_value_that_trained():
    results = train(tiny({"train.learning_rate": {"mlp": 3e-6}}))
    assert results.setting(results.runs[0], "train.learning_rate") == 5e-4


@pytest.mark.slow
def test_the_csv_s_values_are_numbers(tmp_path):
    train(tiny({"train.target_accuracy": 1}), tmp_path / "run")
    adn.report.write_report([tmp_path / "run"], tmp_path / "report")
    with (tmp_path / "report" / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {"generalised", "identity_given"} <= {row["metric"] for row in rows}
    assert np.isfinite([float(row["value"]) for row in rows]).all()


@pytest.mark.slow
def test_data_that_has_moved_is_probed_at_its_new_place(tmp_path, adn_command, refused):
    x, y = SMOOTH["task.source"][0]
    np.savez(tmp_path / "old.npz", x=x, y=y)
    changes = {"task.source": "files", "task.files": tmp_path / "old.npz", "task.num_tasks": 1}
    train(tiny(changes), tmp_path / "run")
    moved = (tmp_path / "old.npz").rename(tmp_path / "new.npz")
    assert "--config.task.files=PATH" in refused("probe", tmp_path / "run")
    assert adn_command("probe", tmp_path / "run", f"--config.task.files={moved}")[0] == 0
    np.savez(moved, x=x, y=~y)
    assert "other contents" in refused("probe", tmp_path / "run", f"--config.task.files={moved}")


@pytest.mark.slow
def test_a_console_without_greek_letters_still_shows_a_config():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = start_command("show", *tiny_flags(), env=environment, encoding="cp1252")
    shown, error = process.communicate()
    assert process.returncode == 0 and "train.ewc_strength = 1000" in shown, error
