"""The PyTorch baseline must compute what we compute, or its times would mean nothing."""

import jax
import numpy as np
import pytest

import adn_jax as adn
from experiments.benchmarks.workloads import first_run
from tests.helpers import SMOOTH, TINY, assert_close, parts, tiny

torch = pytest.importorskip("torch")
from experiments.benchmarks import pytorch  # noqa: E402


@pytest.mark.parametrize("variant", ["mlp", "u_u", "modular"])
def test_the_baseline_has_our_logits(variant):
    modular, changes = variant == "modular", {"variants": variant}
    learner, model, tasks = parts(adn.preset("boolean_12", changes) if modular else tiny(changes))
    variables = learner.init(jax.random.key(0), tasks).variables
    x, context = tasks.model_inputs(tasks.x[:20], 1)
    cue = (
        torch.ones(20, dtype=int)
        if modular
        else torch.tensor(np.array(context if variant != "mlp" else 0))
    )
    network = pytorch.modular if modular else pytorch.layered
    logits = network(model, pytorch.tensors(variables["params"]), torch.tensor(np.array(x)), cue)
    assert_close(logits.numpy(), model.apply(variables, x, context), 1e-5)


@pytest.mark.parametrize("variant", ["mlp", "u_u", "modular"])
def test_stacked_runs_of_the_baseline_each_have_the_gradient_of_a_run_alone(variant):
    modular = variant == "modular"
    changes = {"task.input_noise": 0} if modular else TINY | SMOOTH
    run = first_run("boolean_12" if modular else "demo", changes | {"variants": variant})
    stacked = pytorch.Baseline(run, stacked=2)
    rows = stacked.draw_rows()
    stacked.step(rows)
    stacked.validate()
    alone = pytorch.Baseline(run)
    alone.step(rows[1])
    for name, weights in alone.params.items():
        assert_close(stacked.params[name].grad[1].numpy(), weights.grad.numpy(), 1e-5)
