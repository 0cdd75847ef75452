"""Against the outputs and gradients of the methods' original PyTorch code."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from adn_jax import InputError
from adn_jax.interop import load_dendritic_mlp
from adn_jax.models import Modular
from tests.helpers import golden


def agree(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), ours, theirs)


def under(prefix, arrays):
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def test_adn_outputs_and_gradients():
    file = golden("adn-a")
    state, kappa = under("state/", file), float(file["kappa"])
    model, variables = load_dendritic_mlp(state, kappa)

    def loss(params, x, context):
        return jnp.sum(model.apply(variables | {"params": params}, x, context) ** 2)

    agree(model.apply(variables, file["x"], file["context"]), file["logits"])
    grads = jax.grad(loss, (0, 1, 2))(variables["params"], file["x"], file["context"])
    expected = load_dendritic_mlp(state | under("grad/", file), kappa)[1]["params"]
    for module, masks in variables["masks"].items():  # Numenta's masked weights get a gradient too.
        expected[module] |= {name: expected[module][name] * live for name, live in masks.items()}
    agree(grads, (expected, file["grad_x"], file["grad_context"]))


@pytest.mark.slow
@pytest.mark.parametrize(("masks", "activation"), [("fixed", "kwta"), ("initial", "relu")])
def test_a_state_dict_with_one_segment_and_two_heads_matches_numpy(masks, activation):
    rng = np.random.default_rng(0)
    w, b, u, x, c = (rng.normal(size=s) for s in [(6, 4), 6, (6, 3), (5, 4), (5, 3)])
    dead, heads = rng.random((6, 4)) < 0.5, rng.normal(size=(2, 2, 6))
    if masks == "fixed":  # Otherwise the masked weights have moved from zero.
        w *= ~dead
    state = {
        "_layers.0.module.weight": w,
        "_layers.0.module.bias": b,
        "_layers.0.zero_mask": dead.astype(np.float16),
        "_layers.0.segments.module.weight": u,
    }
    for i, head in enumerate(heads):
        state[f"_output_layers.{i}.output_linear.module.weight"] = head
        state[f"_output_layers.{i}.output_linear.module.bias"] = np.zeros(2)
    y = (x @ w.T + b) / (1 + np.exp(-c @ u.T))
    y *= y >= (np.sort(y)[:, [-2]] if activation == "kwta" else 0)
    model, variables = load_dendritic_mlp(state, 1 / 3, activation)
    assert model.masks == masks
    agree(model.apply(variables, x, c), y @ heads.reshape(4, 6).T)
    for biases in ("_layers.0.segments.biases", "_layers.0.segments.module.bias"):
        with pytest.raises(InputError, match="gives the segments biases"):
            load_dendritic_mlp(state | {biases: np.ones(6)}, 1 / 3)
    del state["_layers.0.module.bias"]
    with pytest.raises(InputError, match=r"_layers\.0\.module\.bias"):
        load_dendritic_mlp(state, 1 / 3)


def modular_params(arrays):
    names = {"w1": "kernel", "b1": "bias", "w2": "readout", "b2": "readout_bias"}
    params = {}
    for key, value in arrays.items():
        module, _, name = key.rpartition("/")
        params.setdefault(module or "selection", {})[names.get(name, name)] = value
    return params


@pytest.mark.parametrize(
    ("name", "layers", "pool"), [("modular", (5, 4), None), ("shared", (4, 2), 3)]
)
def test_modular_outputs_and_straight_through_gradients(name, layers, pool):
    file = golden(name)
    model = Modular(2, 2, layers, pool, temperature=float(file["temperature"]))

    def loss(params):
        logits = model.apply({"params": params}, file["x"], file["task"])
        return optax.sigmoid_binary_cross_entropy(logits, file["y"]).mean(), jax.nn.sigmoid(logits)

    ours = jax.jit(jax.value_and_grad(loss, has_aux=True))(modular_params(under("param/", file)))
    agree(ours, ((file["loss"], file["probabilities"]), modular_params(under("grad/", file))))
