"""Today's code offers all that the manual of commit c7900f0 did, and runs its programs."""

import json
import runpy
import shutil

import pytest

import adn_jax as adn
from tests.compat.release_1 import surface
from tests.compat.release_1.cases import CASES, DATA

RELEASED = json.loads((DATA / "surface.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")


def positional_names(parameters):
    return [parameter["name"] for parameter in parameters if parameter["kind"] in POSITIONAL]


def assert_accepts_old_calls(today, released):
    old_order = positional_names(released)
    assert positional_names(today)[: len(old_order)] == old_order
    unmatched = {parameter["name"]: parameter for parameter in today}
    for old in released:
        if old["kind"] == "VAR_KEYWORD":  # The options may be spelt out; they have their own test.
            continue
        assert old["name"] in unmatched
        new = unmatched.pop(old["name"])
        assert new["kind"] in (old["kind"], "POSITIONAL_OR_KEYWORD"), new
        if old["optional"]:
            assert new["optional"], new
        if "default" in old:
            assert new.get("default", "no plain default") == old["default"], new
    for new in unmatched.values():
        assert new["optional"] or new["kind"].startswith("VAR_"), new


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_public_name_takes_the_same_calls(name):
    target = surface.resolve(name)
    if RELEASED["names"][name] is not None:
        assert_accepts_old_calls(surface.parameters(target), RELEASED["names"][name])


@pytest.mark.parametrize("name", RELEASED["presets"])
def test_a_preset_keeps_every_value(name):
    wanted = RELEASED["defaults"] | RELEASED["presets"][name]
    values = surface.config_values(adn.preset(name))
    assert {key: surface.as_json(values[key]) for key in wanted} == wanted


def test_the_command_lists_every_preset_and_key(adn_command):
    def first_words(*arguments):
        code, out, _ = adn_command(*arguments)
        assert code == 0
        return {line.partition(" ")[0] for line in out.splitlines()}

    assert first_words("list") >= set(RELEASED["presets"])
    assert first_words("show", "parity1") >= set(RELEASED["defaults"]) - {"sweep", "models"}


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command, adn_command, capsys):
    with pytest.raises(SystemExit, match="0"):
        adn_command(command, "--help")
    assert surface.flags(capsys.readouterr().out).items() >= RELEASED["commands"][command].items()


def test_run_and_dry_run_take_every_option(tmp_path):
    folder = shutil.copytree(DATA / "shared" / "folder", tmp_path / "folder")
    config = CASES["shared"].config(seeds=1)  # It has finished, so nothing is compiled.
    options = RELEASED["run_options"] | {"devices": 1, "runs_per_device": 1, "quiet": True}
    assert "1 already done" in adn.dry_run(config, folder, **options)[0]
    assert [run["seed"] for run in adn.run(config, folder, **options).runs] == [0]


@pytest.fixture
def run_program(tmp_path, monkeypatch):
    """Runs a page's Python word for word, but shrinks the config on its way into `adn.run`.

    Returns the program's globals, and the calls of `on_scalars`.
    """
    real_run = adn.run
    monkeypatch.chdir(tmp_path)

    def run_page(page, smaller):
        calls = []

        def small_run(config, out):
            for key, value in smaller.items():
                group, _, name = key.rpartition(".")
                section = config[group] if group else config
                section[name] = value
            options = {"devices": 1, "runs_per_device": 1, "quiet": True}
            return real_run(config, out, on_scalars=lambda *call: calls.append(call), **options)

        monkeypatch.setattr(adn, "run", small_run)
        script = shutil.copyfile(DATA / f"{page}.txt", tmp_path / f"{page}.py")
        return runpy.run_path(str(script)), calls

    return run_page


def test_the_script_of_the_extending_page_runs(run_program, capsys):
    names, _ = run_program("extending", {"seeds": 1, "train.max_epochs": 1})
    assert names["silent"].shape == (4, 3)  # Readings, tasks.
    assert "modulated" in capsys.readouterr().out
    own_strategy = names["config"].sweep["train.strategy"][2]
    for results in (names["results"], adn.load_run("runs/half_planes")):
        (none,) = results.select(overrides={"train.strategy": "none"})
        (replay,) = results.select(overrides={"train.strategy": "replay"})
        (own,) = results.select(overrides={"train.strategy": own_strategy})
        assert own not in (none, replay)


def test_the_python_of_the_usage_page_runs(run_program):
    smaller = {
        "seeds": 1,
        "task.num_tasks": 2,
        "task.num_bits": 8,
        "task.num_samples": 100,
        "model.hidden": (100,),
        "train.engine": "dense",  # It compiles faster.
        "train.max_epochs": 1,
    }
    names, calls = run_program("usage", smaller)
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
