"""The docs' code runs, and their names and links exist."""

import doctest
import importlib.util
import re
import shlex

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from PIL import Image

import adn_jax as adn
from adn_jax import cli
from adn_jax.config.presets import PRESETS
from adn_jax.config.schema import SETTINGS
from adn_jax.readers.boolean_files import read_function
from experiments import manual
from tests.helpers import ROOT, lesson
from tests.models.own_nets import FLAT, KEY

PAGES = list(manual.read_pages())


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def script(*texts):
    """Runs blocks as one script, and returns its names."""
    names = {"__name__": __name__}
    exec("\n".join(texts), names)
    return names


def followed(page):
    """Runs a tutorial's Python blocks and commands in their order, and returns its names."""
    names = {"__name__": __name__}
    text = (ROOT / "docs" / page).read_text()
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line)
            assert program == "adn" and cli.main(arguments) == 0
    return names


@pytest.fixture(autouse=True)
def in_tmp_path(in_an_empty_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_readme_s_example_trains_seeds_and_rates():
    accuracy = script(blocks("../README.md", "python")[0])["accuracy"]
    assert accuracy.shape == (4, 2, 4, 4)
    assert np.diagonal(accuracy[:, 1], axis1=1, axis2=2).mean() > 0.9


def core_example(*numbers):
    setup, *examples = blocks("core.md", "python")
    return script(setup, *(examples[number] for number in numbers))


@pytest.mark.slow
def test_the_loop_by_hand_learns_each_task():
    names = core_example(0)
    assert names["state"].finished and names["info"].validation_accuracy >= 0.95


@pytest.mark.slow
def test_one_vmap_gives_overlap_and_movement():
    names = core_example(1)
    overlap, dwm, dam = (names[name] for name in ("overlap", "dwm", "dam"))
    assert overlap.shape == (8, 3, 2, 2) and (overlap[..., 0, 0] == 1).all()
    for movement in (dwm, dam):
        assert (np.diff(movement.mean(axis=(0, 2, 3))) > 0).all()


@pytest.mark.slow
def test_contexts_are_meta_learned():
    first, *_, last = core_example(2)["meta_losses"]
    assert last < 0.9 * first


@pytest.mark.slow
@pytest.mark.accelerator
def test_replay_keeps_a_convolutional_net_s_first_task():
    names = core_example(3)
    assert names["history"].accuracy[-1].min() > 0.9
    assert names["state"].variables["batch_stats"]["BatchNorm_0"]["mean"].any()


@pytest.mark.slow
def test_a_regression_sequence_is_fitted_and_exported():
    names = core_example(4, 5)
    assert np.diagonal(names["history"].accuracy).min() > 0.9
    x = np.float32([[-1], [0], [1]])
    np.testing.assert_allclose(names["exported"].call(x), np.sin(x + 2), atol=0.2)


@pytest.mark.slow
def test_the_extension_examples_run_as_one_script():
    names = script(*blocks("extending.md", "python"))
    final = [run["average_accuracy"][-1] for run in names["results"].runs]
    plain, replayed, own = np.reshape(final, (3, 2)).mean(axis=1)
    assert replayed > plain != own
    assert names["silent"].shape == (4, 3)
    plain, declared = (names[name](0.5) for name in ("stay_close", "stay_close_quickly"))
    old, new = {"w": np.float32([1, 2])}, {"w": np.float32([2, 4])}
    for task, wanted in enumerate([0, 2.5]):
        for own in (plain, declared):
            state = own.init(old, None)
            state = own.end_task(state, old, None)[0] if task else state
            assert own.penalty(state, new, lesson(task=task)) == wanted
    for history in (names["image_history"], names["token_history"]):
        assert history.accuracy[1, 0] == history.accuracy[0, 0] and history.accuracy[1].min() > 0.8
    assert names["found"]["overlap"][0][0, 1] == 0 and names["found"]["dwm"][0].shape == (2, 6)
    assert [sorted(picks) for (picks,) in names["wiring"].inputs[0]] == [[0, 1], [1, 3]]


@pytest.mark.slow
def test_continual_backprop_redraws_the_least_useful_unit_and_forgets_its_moments():
    imports, *others = blocks("extending.md", "python")
    names = script(imports, *(block for block in others if "def continual_backprop" in block))
    strategy = names["continual_backprop"](rate=0.25, maturity=0)
    learner = adn.learner(adn.models.MLP(2, (4,)), optax.adam(0.01), strategy)
    first = {"kernel": np.zeros((9, 4), "f4"), "bias": np.float32([1, 2, 0.5, 1])}
    head = {"kernel": np.float32([[1, 0], [0.1, 0], [1, 0], [0, 1]]), "bias": np.zeros(2, "f4")}

    @jax.jit
    def step():
        state = learner.init(KEY, FLAT, {"params": {"linear_0": first, "head": head}})
        return learner.step(state, FLAT, FLAT.batch(FLAT.train, 0))[0]

    state = jax.device_get(step())
    redrawn, moments = [False, True, False, False], optax.tree.get(state.opt_state, "nu")
    assert (np.abs(state.params["linear_0"]["kernel"]).max(axis=0) > 0.1).tolist() == redrawn
    for rows in (state.params["head"]["kernel"], moments["head"]["kernel"]):
        assert (~rows.any(axis=1)).tolist() == redrawn
    assert (~moments["linear_0"]["kernel"].any(axis=0)).tolist() == redrawn


@pytest.mark.slow
def test_the_rule_of_one_s_own_tells_tasks_of_two_spreads_apart():
    assert script(*blocks("sequences.md", "python"))["run"]["task_inference"][-1] == [1, 1]


@pytest.mark.slow
def test_the_tutorial_on_comparing_ends_with_a_table_and_a_figure(tmp_path):
    names = followed("tutorial-compare.md")
    tuned, confirmed = ({run["seed"] for run in names[n].runs} for n in ("tuning", "results"))
    assert not tuned & confirmed and names["lead"].pairs == len(confirmed)
    rows = (tmp_path / "table.tex").read_text().splitlines()[4:-2]
    assert [row.split(" & ")[0] for row in rows] == ["ADN", "SI", "replay"]
    assert (tmp_path / "figure.pdf").exists()


@pytest.mark.slow
def test_the_tutorial_s_net_forgets_until_it_is_protected():
    names = followed("tutorial-dendrites.md")
    plain, protected = names["accuracy"], names["protected"]
    assert plain[1, 0] < plain[0, 0] - 0.05 and names["found"]["overlap"][0][0, 1] > 0
    assert protected[1, 0] == protected[0, 0] and protected[1].min() > 0.9
    assert names["apart"]["overlap"][0][0, 1] == 0


@pytest.mark.slow
def test_the_tutorial_s_circuit_adds(tmp_path):
    names = followed("tutorial-circuit.md")
    bits = names["table"][["a", "b", "c"]].to_numpy()
    assert (np.asarray(names["circuit"](bits)) @ [2, 1] == bits.sum(axis=1)).all()
    assert {".v", ".blif", ".png"} <= {path.suffix for path in tmp_path.glob("runs/*/probes/*")}


@pytest.mark.slow
@pytest.mark.slow
def test_the_recipe_for_an_encoder_trains_and_predicts(tmp_path):
    transformers = pytest.importorskip("transformers")
    # A folder of the model's name stands in for the hub, with a small net that is not trained.
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 56}
    small = transformers.Dinov2Model(transformers.Dinov2Config(**sizes))
    small.save_pretrained("facebook/dinov2-small")
    (tmp_path / "encoder.py").write_text(blocks("images.md", "python")[0])
    rng = np.random.default_rng(0)
    for label, colour in enumerate(rng.integers(0, 250, (10, 3))):
        for split, count in (("train", 5), ("test", 2)):
            (folder := tmp_path / "FOLDER" / split / str(label)).mkdir(parents=True)
            for number, noise in enumerate(rng.integers(0, 5, (count, 8, 8, 3))):
                Image.fromarray(np.uint8(colour + noise)).save(folder / f"{number}.png")
    for line in blocks("images.md", "sh")[-1].replace("NEW_IMAGES", "FOLDER").splitlines():
        assert cli.main(shlex.split(line)[1:]) == 0
    predicted = pd.read_csv("labels.csv")
    assert len(predicted) == 20 and predicted.prediction.is_monotonic_increasing
    assert predicted.prediction.nunique() == 10


def test_the_docstrings_examples_hold():
    sources = [path for path in (ROOT / "adn_jax").rglob("*.py") if ">>>" in path.read_text()]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert len(outcomes) > 5 and not any(outcome.failed for outcome in outcomes)


def test_the_graph_example_is_a_parity(tmp_path):
    (tmp_path / "adder.toml").write_text(blocks("data.md", "toml")[0])
    function = read_function(tmp_path / "adder.toml")
    assert (function.y[:, 0] == function.x.sum(axis=1) % 2).all()


def test_the_reference_names_the_whole_public_surface():
    page = (ROOT / "docs" / "api.md").read_text()
    for module in (adn, adn.layers, adn.models, adn.tasks, adn.probes, adn.strategies, adn.report):
        assert [name for name in module.__all__ if not re.search(rf"`{name}\b", page)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_keys_presets_and_experiments_that_a_page_names_exist(page):
    text = page.read_text()
    keys = re.findall(
        r"(?:`|--config\.|--sweep '?)((?:task|model|train|record)\.\w+)(?![\w(])", text
    )
    assert set(keys) <= SETTINGS.keys()
    assert set(re.findall(r"adn run ([a-z]\w+)(?![\w/]|\.py)", text)) <= PRESETS.keys()
    for module in re.findall(r"python -m (experiments[a-z_.]*[a-z])\b(?!\.NAME)", text):
        assert importlib.util.find_spec(module), module
