import jax
import jax.numpy as jnp
import numpy as np
import pytest

from adn_jax import InputError, layers
from adn_jax.layers.masks import random_mask
from adn_jax.models import ADN, MLP, forward

KEY = jax.random.key(0)


@pytest.mark.accelerator
def test_exactly_k_win_and_ties_go_to_the_lowest_index():
    y = jnp.array([3.0, 1, 1, 1])
    assert layers.k_winners(y, 2).tolist() == [3, 1, 0, 0]
    assert jax.grad(lambda y: layers.k_winners(y, 2).sum())(y).tolist() == [1, 1, 0, 0]


def test_negative_values_can_win():
    assert layers.KWinners(0.5).apply({}, jnp.array([[-4.0, -1, -3, -2]])).tolist() == [
        [0, -1, 0, -2]
    ]


def test_the_number_of_winners_rounds_halves_to_even():
    assert [layers.num_winners(*case) for case in [(0.01, 2048), (0.25, 10), (0.25, 14)]] == [
        20,
        2,
        4,
    ]
    with pytest.raises(InputError, match="no winner"):
        layers.num_winners(0.01, 40)


@pytest.mark.accelerator
def test_the_strongest_segment_keeps_its_sign_and_alone_gets_a_gradient():
    responses = jnp.array([[1.0, -2], [-3, 2], [2, 1]])
    assert layers.strongest_response(responses).tolist() == [-3, -2]
    gradient = jax.grad(lambda r: layers.strongest_response(r).sum())(responses)
    assert gradient.tolist() == [[0, 1], [1, 0], [0, 0]]


def test_one_context_per_batch_equals_that_context_per_example():
    gate, y, context = layers.DendriticGate(3, 0.5), jnp.ones((4, 6)), jnp.arange(8.0)
    variables = gate.init(KEY, y, context)
    each = gate.apply(variables, y, jnp.tile(context, (4, 1)))
    np.testing.assert_allclose(gate.apply(variables, y, context), each, rtol=1e-5)


@pytest.mark.accelerator
def test_masks_have_equal_counts_and_favour_no_place():
    mask = np.asarray(random_mask(KEY, (10, 4000), 3))
    assert (mask.sum(axis=0) == 3).all()
    np.testing.assert_allclose(mask.mean(axis=1), 0.3, atol=0.03)


def test_a_segment_without_a_live_weight_is_refused():
    with pytest.raises(InputError, match="0 live weights"):
        layers.DendriticGate(2, 0.9).init(KEY, jnp.ones((1, 4)), jnp.ones(4))


@pytest.mark.slow
def test_initial_weights_fill_the_published_bounds():
    model = ADN(50, (200, 200), kappa=0.05)
    params = jax.jit(model.init)(KEY, jnp.ones((1, 40)), jnp.ones(400))["params"]
    bounds = {
        ("linear_0", "kernel"): (0.5 * 40) ** -0.5,
        ("linear_1", "kernel"): (0.05 * 0.5 * 200) ** -0.5,
        ("head", "kernel"): (0.05 * 0.5 * 200) ** -0.5,
        ("linear_0", "bias"): 40**-0.5,
        ("dendrites_1", "segments"): (0.05 * 0.1 * 400) ** -0.5,
    }
    for (module, name), bound in bounds.items():
        assert 0.95 * bound < abs(params[module][name]).max() <= bound


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "collections", "firing"),
    [
        (ADN(2, (20,), 0.1, segments=0), {"params", "masks"}, range(2, 3)),
        (ADN(2, (20,), 0.1, frozen_dendrites=True), {"params", "masks", "frozen"}, range(2, 3)),
        (ADN(2, (20,), 0.1, activation="relu"), {"params", "masks"}, range(4, 17)),
        (MLP(2, (20,)), {"params"}, range(4, 17)),
    ],
)
def test_ablations(model, collections, firing):
    x, context = jax.random.normal(KEY, (1, 6)), jnp.ones(20)
    variables = jax.jit(model.init)(KEY, x, context)
    assert set(variables) == collections
    assert np.count_nonzero(forward(model, variables, x, context)[1][0]) in firing


def test_selection_ranks_by_logit_where_the_sigmoid_saturates():
    weights = layers.select_top(jnp.array([50.0, 70, 60]), 2, 1.0)
    assert weights.tolist() == [[0, 1, 0], [0, 0, 1]]
