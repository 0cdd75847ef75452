"""The saved results belong to the configs in the repository, and the manual shows them."""

import ast
import functools
import itertools
import json
import re
import sys
from pathlib import Path

import pytest

import adn_jax as adn
from adn_jax import cli
from experiments import manual
from experiments.common.arms import SELECTORS, settings_of
from experiments.dendrites import choose_reading, claims
from experiments.images import cold_start
from experiments.modular import search, truth_tables
from experiments.strategies import published_baselines
from experiments.streams import classes_in_turn, found_classes, found_permutations, hundred_tasks
from tests.helpers import ROOT

MODULES = [module for study in manual.STUDIES for module in manual.modules_of(study)]
WITH_ARMS = [module for module in MODULES if hasattr(module, "ARMS")]
SOURCES = sorted((ROOT / "experiments").rglob("*.py"))
USE_PRIVATE_NAMES = {"internals.py"}


@pytest.fixture(autouse=True)
def no_training(monkeypatch):
    monkeypatch.setattr(adn, "run", None)


@pytest.mark.slow
def test_every_arm_has_its_results_saved_and_every_file_has_its_arm():
    arms = [arm for module in WITH_ARMS for arm in module.ARMS]
    assert [arm.name for arm in arms if arm.saved is None] == []
    files = {
        path for path in ROOT.glob("experiments/*/results/*") if "benchmarks" not in path.parts[-3:]
    }
    assert files == {arm.path for arm in arms} | {published_baselines.RESULTS}


@pytest.mark.slow
def test_the_manual_has_the_tables_of_the_saved_results():
    pages = manual.read_pages()
    rewritten = manual.with_tables(pages, manual.all_tables())
    outdated = [path.name for path in pages if rewritten[path] != pages[path]]
    assert outdated == [], "run python -m experiments.manual"


def test_all_thirteen_claims_are_counted():
    assert [claim.number for claim in claims.all_checks()] == [f"A{n}" for n in range(1, 14)]


def test_the_rules_that_count_as_independent_did_not_choose_the_reading():
    fitted = [
        check.rule
        for claim, checks in claims.all_checks().items()
        for check in checks
        if not claims.is_independent(claim, check)
    ]
    assert sorted(fitted) == sorted(check.rule for check in choose_reading.all_checks("start"))


@pytest.mark.parametrize(("preset", "model"), search.SEARCHES)
def test_no_grid_ends_at_the_value_that_it_chose(preset, model):
    chosen = search.chosen(preset, model)
    grid = search.GRIDS[model] | (search.MODULE_RATES if model == "shared" else {})
    for key, values in grid.items():
        assert min(values) < chosen[key] < max(values), key


def test_the_preset_for_tables_carries_what_its_search_chose():
    values = settings_of(adn.preset("truth_table"))
    assert {key: values[key] for key in truth_tables.GRID} == truth_tables.chosen()


@pytest.mark.parametrize(
    "module", [hundred_tasks, classes_in_turn, found_permutations, found_classes, cold_start]
)
def test_the_presets_of_images_carry_what_their_searches_chose(module):
    assert settings_of(adn.preset(module.PRESET)).items() >= module.chosen().items()


def test_the_paper_s_presets_carry_the_chosen_reading():
    reading = choose_reading.chosen()
    for sequence in ("parity1", "parity2"):
        expected = settings_of(adn.preset(sequence, reading))
        assert settings_of(adn.preset(f"paper_{sequence}")) == expected
    assert settings_of(adn.preset("paper_addition")).items() >= reading.items()
    (run,) = choose_reading.ADDITION.runs()
    assert all(run["generalised"])


@functools.cache
def parsed(key, value):
    return settings_of(adn.preset("parity1", {key: value}))[key]


def conditions(config):
    """Each run's variant, settings and seed, apart from what it records."""
    settings = settings_of(config)
    sweep = settings.pop("sweep")
    for listed in sweep if isinstance(sweep, list) else [{"sweep": sweep}]:
        grid = {key: [value] for key, value in listed.items() if key not in ("name", *SELECTORS)}
        grid |= listed.get("sweep", {})
        variants = listed.get("variants", settings["variants"])
        for variant in [variants] if isinstance(variants, str) else variants:
            for point in itertools.product(*grid.values()):
                swept = {
                    key: parsed(key, tuple(value) if isinstance(value, list) else value)
                    for key, value in zip(grid, point, strict=True)
                }
                own = settings | swept | {"variants": variant}
                first, count = own.pop("first_seed"), own.pop("seeds")
                text = json.dumps({k: v for k, v in own.items() if not k.startswith("record.")})
                yield from ((text, seed) for seed in range(first, first + count))


@pytest.mark.slow
def test_an_experiment_s_config_trains_runs_that_it_has_saved():
    for module in WITH_ARMS:
        saved = {condition for arm in module.ARMS for condition in conditions(arm.config())}
        offered = set(conditions(module.get_config()))
        assert offered and offered <= saved, module.__name__


@pytest.mark.slow
def test_the_command_accepts_every_experiment_s_file(monkeypatch, capsys):
    monkeypatch.setattr("sys.path", list(sys.path))  # The command adds each file's folder.
    for module in MODULES:
        if module.__name__.rpartition(".")[2] not in ("claims", "tables"):
            status = cli.main(["show", module.__file__])
            assert status == 0, capsys.readouterr().err
            capsys.readouterr()


def test_an_experiment_opens_with_its_commands_and_its_saved_cost():
    for module in WITH_ARMS:
        assert f"python -m {module.__name__}\n" in module.__doc__
        assert f"adn run {module.__name__.replace('.', '/')}.py\n" in module.__doc__
        number, unit = re.search(r"(\d+)\s+core-(second|minute)", module.__doc__).groups()
        stated = int(number) * (60 if unit == "minute" else 1)
        saved = sum(
            arm.saved["core_seconds"] for arm in {arm.name: arm for arm in module.ARMS}.values()
        )
        assert stated == pytest.approx(saved, rel=0.1, abs=1), module.__name__


def test_every_experiment_is_listed_in_its_study():
    listed = {Path(module.__file__) for module in MODULES}
    found = {
        path for path in SOURCES if re.search(r"^(def tables\(|ARMS =)", path.read_text(), re.M)
    }
    assert found == listed


def test_experiments_use_public_names():
    for path in SOURCES:
        source = path.read_text()
        imports_private = bool(re.search(r"from adn_jax|import adn_jax\.", source))
        assert not imports_private or path.name in USE_PRIVATE_NAMES, path
        for name, member in re.findall(r"\badn\.(\w+)(?:\.(\w+))?", source):
            assert name in (*adn.__all__, "report"), (path, name)
            if member and hasattr(getattr(adn, name), "__all__"):
                assert member in getattr(adn, name).__all__, (path, member)


def test_experiments_do_nothing_on_import():
    for path in SOURCES:
        _, *statements = ast.parse(path.read_text()).body
        assert not any(isinstance(node, ast.Expr | ast.For | ast.With) for node in statements), path
