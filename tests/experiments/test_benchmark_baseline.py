"""The PyTorch baseline must compute what we compute, or its times would mean nothing."""

import jax
import numpy as np
import pytest

import adn_jax as adn
from tests.helpers import assert_close, parts, tiny

torch = pytest.importorskip("torch")
from experiments.benchmarks import pytorch  # noqa: E402


@pytest.mark.slow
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
