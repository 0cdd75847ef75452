"""Users' objects in a config: which are the same, and when a folder notices a change."""

import json
import runpy

import flax.linen as nn
import numpy as np
import optax
import pytest

import adn_jax as adn
from tests.helpers import SMOOTH, assert_identical, tiny, train

MLP = SMOOTH | {"variants": "mlp"}


class Net(nn.Module):
    activation: object

    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(self.activation(10 * nn.Dense(8)(x)))


def losses(results):
    return [results.arrays(run)["curves/loss"][-1, -1] for run in results.runs]


def compilations(config):
    return int(adn.dry_run(config)[0].split()[-2])


@pytest.mark.slow
def test_models_that_differ_in_a_function_each_train_as_they_do_alone():
    models = {"a": Net(nn.relu), "b": Net(nn.relu6)}
    both = train(tiny(SMOOTH | {"models": models, "variants": "a,b"}))
    alone = train(tiny(SMOOTH | {"models": models, "variants": "b"}))
    assert losses(both)[0] != losses(both)[1] == losses(alone)[0]


@pytest.mark.slow
def test_only_equal_models_share_a_compilation():
    lambdas = {"a": Net(lambda x: x), "b": Net(lambda x: -x)}
    equal = {"a": Net(nn.relu), "b": Net(nn.relu)}
    counts = [
        compilations(tiny(SMOOTH | {"models": m, "variants": "a,b"})) for m in (lambdas, equal)
    ]
    assert counts == [2, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda rate: optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate)),
        lambda rate: optax.adam(optax.cosine_decay_schedule(rate, 100)),
        lambda rate: optax.sgd(0.1),  # Equal in what they compute, but three objects.
    ],
)
def test_three_optimisers_are_three_runs(make):
    sweep = {"train.optimizer": [make(rate) for rate in (1e-3, 1e-2, 1e-1)]}
    assert adn.dry_run(tiny(MLP | {"sweep": sweep}))[0].startswith("3 run(s)")


@pytest.mark.slow
def test_named_objects_show_their_names_and_a_swept_object_is_found_again(tmp_path):
    def config(*rates):
        return tiny(MLP | {"sweep": {"train.optimizer": {f"sgd {r}": optax.sgd(r) for r in rates}}})

    train(config(0.1), tmp_path)
    assert adn.dry_run(config(0.2, 0.1), tmp_path)[0].startswith("2 run(s), 1 already done")
    results = adn.load_run(tmp_path)
    assert adn.report.summary_table(results.runs)[1][0] == "mlp optimizer=sgd 0.1"
    assert results.select(overrides={"train.optimizer": "sgd 0.1"}) == results.runs
    renamed = tiny(MLP | {"sweep": {"train.optimizer": {"sgd 0.1": optax.sgd(0.3)}}})
    with pytest.raises(adn.InputError, match=r"train\.optimizer computes something else"):
        adn.dry_run(renamed, tmp_path)


@pytest.mark.slow
def test_an_optimiser_may_take_the_loss_or_branch_on_the_rate():
    def on_plateau(rate):
        return optax.chain(optax.sgd(rate), optax.contrib.reduce_on_plateau(0.5, patience=1))

    def warm_up(rate):
        return optax.sgd(optax.warmup_cosine_decay_schedule(0, rate, 3, 30))

    sweep = {"train.optimizer": [on_plateau, warm_up], "train.learning_rate": (0.01, 0.1)}
    config = tiny(MLP | {"sweep": sweep})
    assert compilations(config) == 3 and len(set(losses(train(config)))) == 4


@pytest.mark.slow
def test_a_gate_as_an_object_is_not_told_the_task():
    changes = MLP | {"task.scenario": "domain", "task.task_vector": "none"}
    named, own = (
        train(tiny(changes | {"train.strategy": s})) for s in ("xdg", adn.strategies.xdg())
    )
    assert named.runs == own.runs and "task_inference" in own.runs[0]
    assert not own.runs[0]["identity_given"]


SCRIPT = """
import flax.linen as nn, jax, numpy as np, optax
import adn_jax as adn
from tests.helpers import tiny

WIDTH = 8

def helper(x):
    return nn.relu(x)

class Inner(nn.Module):
    scale: float = 1.0

    @nn.compact
    def __call__(self, x):
        return self.scale * helper(nn.Dense(WIDTH)(x))

class Net(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        hidden = adn.models.expose(self, Inner()(x))  # A comment.
        return nn.Dense(self.outputs)(hidden)

def data(seed):
    x = np.random.default_rng(seed).normal(size=(100, 3))
    return [(x, x[:, task] > THRESHOLD[0]) for task in range(2)]

THRESHOLD = [0.0]
PULL = np.array([0.1])

def get_config():
    return tiny({
        "models": {"net": Net},
        "variants": "net",
        "task.source": data,
        "train.loss": lambda y, labels: optax.softmax_cross_entropy_with_integer_labels(y, labels),
        "train.optimizer": lambda rate: optax.sgd(rate, momentum=0.9),
        "train.strategy": adn.Strategy(penalty=lambda s, p, lesson: PULL[0] * optax.tree.sum(p)),
    })
"""


def config_of(path, text, run_name="__main__"):
    path.write_text(text)
    return runpy.run_path(str(path), run_name=run_name)["get_config"]()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    train(config_of(folder / "script.py", SCRIPT), folder / "run")
    return folder / "run"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("WIDTH = 8", "WIDTH = 9", "models['net']"),
        ("nn.relu(x)", "nn.tanh(x)", "models['net']"),
        ("scale: float = 1.0", "scale: float = 2.0", "models['net']"),
        ("nn.Dense(WIDTH)", "nn.Dense(WIDTH, bias_init=nn.initializers.ones)", "models['net']"),
        ("(hidden)", "(jax.lax.stop_gradient(hidden))", "models['net']"),
        ("THRESHOLD = [0.0]", "THRESHOLD = [0.5]", "task.source"),
        ("(y, labels),", "(2 * y, labels),", "train.loss"),
        ("momentum=0.9", "momentum=0.8", "train.optimizer"),
        ("np.array([0.1])", "np.array([0.2])", "train.strategy"),
    ],
)
def test_an_edit_that_changes_the_computation_is_refused(trained, tmp_path, old, new, named):
    edited = config_of(tmp_path / "script.py", SCRIPT.replace(old, new))
    with pytest.raises(adn.InputError) as refusal:
        adn.dry_run(edited, trained)
    assert f"{named} computes something else" in str(refusal.value)


@pytest.mark.slow
def test_an_edit_that_changes_no_computation_is_not(trained, tmp_path):
    text = SCRIPT.replace("# A comment.", "").replace("helper(", "rectified(")
    edited = config_of(tmp_path / "script.py", text.replace("data", "half_spaces"))
    assert "1 already done" in adn.dry_run(edited, trained)[0]


@pytest.mark.slow
def test_the_script_that_ran_is_the_config_to_probe_with(trained, adn_command):
    code, table, error = adn_command("probe", trained, "--config", trained.parent / "script.py")
    assert (code, table.splitlines()[1].split()[0]) == (0, "net"), error


@pytest.mark.slow
def test_a_loaded_folder_needs_the_config_for_own_tasks(trained, tmp_path):
    results = adn.load_run(trained)
    with pytest.raises(adn.InputError, match="is your own code"):
        results.tasks(results.runs[0])
    tasks = results.tasks(results.runs[0], config_of(tmp_path / "script.py", SCRIPT))
    assert_identical(tasks.x[:100], np.random.default_rng(0).normal(size=(100, 3)).astype("f4"))


@pytest.mark.slow
def test_under_another_jax_the_objects_go_unchecked_with_a_warning(trained, tmp_path, capsys):
    content = json.loads((trained / "results.json").read_text())
    content["objects"]["versions"]["jax"] = "0.0.1"
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "results.json").write_text(json.dumps(content))
    adn.dry_run(config_of(tmp_path / "script.py", SCRIPT.replace("0.9", "0.8")), tmp_path / "run")
    assert "a change of models['net']" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("new_runs", ['"variants": "mlp",', '"sweep": {"train.batch_size": [7]},'])
def test_an_edit_is_noticed_where_a_command_has_only_new_conditions(trained, tmp_path, new_runs):
    text = SCRIPT.replace('"variants": "net",', f'"variants": "net", {new_runs}')
    assert "0 already done" in adn.dry_run(config_of(tmp_path / "script.py", text), trained)[0]
    edited = config_of(tmp_path / "script.py", text.replace("momentum=0.9", "momentum=0.8"))
    with pytest.raises(adn.InputError, match=r"train\.optimizer computes something else"):
        adn.dry_run(edited, trained)


@pytest.mark.slow
def test_unnamed_objects_are_numbered_and_a_new_one_is_never_taken_for_an_old_one(tmp_path):
    def config(*rates):
        return tiny(MLP | {"sweep": {"train.optimizer": [optax.sgd(rate) for rate in rates]}})

    labels = [row[0] for row in adn.report.summary_table(train(config(0.1, 0.2), tmp_path))[1:]]
    assert labels[1] == f"{labels[0]}#2"
    assert adn.dry_run(config(0.1, 0.2, 0.3), tmp_path)[0].startswith("3 run(s), 2 already done")
    with pytest.raises(adn.InputError, match=r"computes something else now.*a dict gives"):
        adn.dry_run(config(0.3), tmp_path)


@pytest.mark.slow
def test_a_stored_net_refuses_other_gates(tmp_path):
    def config(factor):
        gate = adn.Strategy(
            gate=lambda state, params, task: optax.tree.scale(factor + task, params)
        )
        return tiny(MLP | {"train.strategy": gate})

    train(config(1.0), tmp_path)
    results = adn.load_run(tmp_path)
    assert results.predictor(config=config(1.0)).needs_task
    with pytest.raises(adn.InputError, match=r"train\.strategy computes something else"):
        results.predictor(config=config(2.0))
