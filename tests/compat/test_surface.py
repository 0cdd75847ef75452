"""Today's code offers all that the manuals of the releases did."""

import json
import shutil

import pytest

import adn_jax as adn
from tests.compat import surface
from tests.compat.releases import RELEASES

RELEASED = {
    name: json.loads((release.data / "surface.json").read_text())
    for name, release in RELEASES.items()
}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")
# CHANGELOG.md has the upgrade step for each of these parameters, fields and presets.
GONE = {
    "learner": ["flat_units"],
    "strategies.xdg": ["silences"],
    "strategies.protect": ["freeze_statistics"],
    "Results": ["file_digests"],
    "Learner": ["engine", "engine_note"],
    "presets": ["modular_addition", "grokking_modular_addition"],
}
# These came after a parameter that has gone, and are now given by name.
BY_NAME = {"strategies.protect": ["candidates"]}
NEW_DEFAULTS = {
    "models.Modular": {"is_boolean": False},
    "learner": {"target_accuracy": None, "keep_epoch": None},
    "own_data": {"task.standardise": True, "train.target_accuracy": None},
}


def each(part):
    """Each release with each of the names in one part of its surface."""
    pairs = [(release, name) for release in RELEASED for name in RELEASED[release].get(part, ())]
    return [(release, name) for release, name in pairs if name not in GONE.get(part, ())]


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


@pytest.mark.parametrize(("release", "name"), each("names"))
def test_a_public_name_takes_the_same_calls(release, name):
    target = surface.resolve(name)
    if (parameters := RELEASED[release]["names"][name]) is not None:
        kept = [
            own | {"kind": "KEYWORD_ONLY"} if own["name"] in BY_NAME.get(name, ()) else own
            for own in parameters
            if own["name"] not in GONE.get(name, ())
        ]
        new = NEW_DEFAULTS.get(name, {})
        kept = [own | {"default": new[own["name"]]} if own["name"] in new else own for own in kept]
        assert_accepts_old_calls(surface.parameters(target), kept)


@pytest.mark.parametrize(("release", "name"), each("fields"))
def test_a_class_that_users_read_keeps_its_fields(release, name):
    for field in set(RELEASED[release]["fields"][name]) - set(GONE.get(name, ())):
        assert surface.has_attribute(surface.resolve(name), field), field


@pytest.mark.parametrize(("release", "name"), each("presets"))
def test_a_preset_keeps_every_value(release, name):
    wanted = RELEASED[release]["defaults"] | RELEASED[release]["presets"][name]
    wanted |= NEW_DEFAULTS.get(name, {})
    values = surface.config_values(adn.preset(name))
    assert {key: surface.as_json(values[key]) for key in wanted} == wanted


@pytest.mark.parametrize("release", RELEASED)
def test_the_command_lists_every_preset_and_key(release, adn_command):
    def first_words(*arguments):
        code, out, _ = adn_command(*arguments)
        assert code == 0
        return {line.partition(" ")[0] for line in out.splitlines()}

    keys = set(RELEASED[release]["defaults"]) - {"sweep", "models"}
    assert first_words("list") >= set(RELEASED[release]["presets"]) - set(GONE["presets"])
    assert first_words("show", "parity1") >= keys


@pytest.mark.parametrize(("release", "command"), each("commands"))
def test_a_command_keeps_its_flags(release, command, adn_command, capsys):
    with pytest.raises(SystemExit, match="0"):
        adn_command(command, "--help")
    flags = surface.flags(capsys.readouterr().out)
    assert flags.items() >= RELEASED[release]["commands"][command].items()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"), [("release_1", "shared"), ("release_2", "sparse"), ("release_3", "sparse")]
)
def test_run_and_dry_run_take_every_option(release, name, tmp_path, monkeypatch):
    data = RELEASES[release].data
    monkeypatch.chdir(data / "inputs")
    folder = shutil.copytree(data / name / "folder", tmp_path / "folder")
    config = RELEASES[release].cases[name].config(seeds=1)  # It has finished: nothing compiles.
    options = RELEASED[release]["run_options"] | {"devices": 1, "runs_per_device": 1, "quiet": True}
    assert "1 already done" in adn.dry_run(config, folder, **options)[0]
    assert [run["seed"] for run in adn.run(config, folder, **options).runs] == [0]
