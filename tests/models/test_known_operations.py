"""The sparse engine, `protect` and `xdg` accept only operations that are known to be safe."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adn_jax as adn
from adn_jax.layers import KWinners, SparseLinear
from adn_jax.models import expose
from tests.helpers import assert_close, assert_trained_alike, cpu_only
from tests.models.own_nets import FLAT, KEY, Net, gate, layer

ADAM = optax.adam(0.01)


@jax.custom_vjp
def reversal(h):
    return h


reversal.defvjp(lambda h: (h, None), lambda _, back: (-back,))
surrogate_relu = jax.custom_jvp(jax.nn.relu)
surrogate_relu.defjvps(lambda tangent, _, h: tangent * jax.nn.sigmoid(h))

ACTIVATIONS = {
    name: getattr(nn, name)
    for name in (
        *("relu", "relu6", "gelu", "silu", "elu", "celu", "selu", "leaky_relu", "softplus"),
        *("soft_sign", "hard_tanh", "hard_sigmoid", "hard_silu", "log_sigmoid", "glu", "tanh"),
        *("sigmoid", "softmax", "log_softmax", "standardize"),
    )
} | {name: getattr(jax.nn, name) for name in ("mish", "squareplus", "sparse_plus")}
SAFE = ACTIVATIONS | {
    "PReLU": lambda h: nn.PReLU()(h),
    "LayerNorm": lambda h: nn.LayerNorm()(h),
    "RMSNorm": lambda h: nn.RMSNorm()(h),
    "GroupNorm": lambda h: nn.GroupNorm(2)(h),
    "logsumexp": lambda h: h - nn.logsumexp(h, axis=-1, keepdims=True),
    "residual": lambda h: h + nn.Dense(h.shape[-1])(h),
    "remat": lambda h: nn.remat(nn.Dense)(8)(h),
    "convolution": lambda h: nn.max_pool(nn.Conv(2, (2,))(h[..., None]), (2,)).reshape(len(h), -1),
    "concatenation": lambda h: jnp.concatenate([h, -h], axis=-1),
    "own relu": lambda h: h * (h > 0),
}
# Each is listed under what a refusal calls it.
JUMPS = {
    "heaviside": lambda h: jnp.heaviside(h, 0.0),
    "comparison (gt)": lambda h: (jnp.concatenate([h, h], axis=-1) > 0).astype(h.dtype),
    "top_k": lambda h: jax.lax.top_k(h, 6)[1] / 6.0,
    "comparison (ne)": lambda h: jnp.where(h != 0, h + 1, 0),
    "argmax": lambda h: jax.nn.one_hot(h.argmax(axis=-1), 6),
    "div": lambda h: h / jnp.linalg.norm(h, axis=-1, keepdims=True),
    "comparison (lt)": lambda h: jnp.where(h < 1e-20, 0.0, 1.0),
}
UNKNOWN = {
    "custom_vjp": reversal,
    "custom_jvp": surrogate_relu,
    "cbrt": jnp.cbrt,
    "scan": lambda h: jax.lax.map(jnp.sign, h),
}
POOL = SAFE | JUMPS | UNKNOWN


def followed_by(operation):
    return Net(lambda self, x, context, train: nn.Dense(2)(operation(layer()(x, context))))


def refusal_of(model, strategy):
    """Returns why a strategy refuses a net, or None. It compiles nothing."""
    try:
        jax.eval_shape(adn.learner(model, ADAM, strategy, engine="dense").init, KEY, FLAT)
    except adn.InputError as error:
        return str(error)
    return None


@pytest.mark.slow
def test_activations_norms_and_residuals_are_accepted():
    def body(self, x, context, train):
        h = layer()(x, context)
        return sum(nn.Dense(2)(operation(h)) for operation in SAFE.values())

    assert refusal_of(Net(body), adn.strategies.protect()) is None
    assert refusal_of(Net(body), adn.strategies.xdg()) is None


@pytest.mark.parametrize("name", JUMPS | UNKNOWN)
def test_protect_refuses_and_names_what_may_magnify_a_silent_unit(name):
    assert f"{name} in Net" in refusal_of(followed_by(POOL[name]), adn.strategies.protect())


@pytest.mark.parametrize("name", UNKNOWN)
def test_xdg_refuses_and_names_an_unknown_operation(name):
    assert f"{name} in Net" in refusal_of(followed_by(POOL[name]), adn.strategies.xdg())


def test_any_operation_may_prepare_the_rows():
    model = Net(lambda self, x, c, train: nn.Dense(2)(layer()(reversal(jnp.cbrt(x)), c)))
    assert refusal_of(model, adn.strategies.protect()) is None
    assert refusal_of(model, adn.strategies.xdg()) is None


def test_protect_refuses_a_context_that_is_rounded():
    model = Net(lambda self, x, c, train: nn.Dense(2)(layer()(x, c.astype(jnp.bfloat16))))
    assert "not the task's own" in refusal_of(model, adn.strategies.protect())


def with_heads(join):
    def body(self, x, context, train):
        h = nn.relu(nn.Dense(16, name="hidden")(x))
        return join([nn.Dense(2)(h) for _ in range(2)], h)

    return Net(body)


@pytest.mark.parametrize(
    "join",
    [
        lambda heads, h: jnp.concatenate(heads, axis=-1),
        lambda heads, h: nn.log_softmax(jnp.stack(heads, axis=1)).reshape(len(h), -1),
    ],
)
def test_xdg_masks_no_head_of_several(join):
    learner = adn.learner(with_heads(join), ADAM, adn.strategies.xdg())
    state = jax.eval_shape(learner.init, KEY, FLAT.replace(head_per_task=True))
    assert set(state.strategy_state) == {"hidden/kernel"}


def test_xdg_refuses_a_layer_that_may_be_a_head():
    mixture = with_heads(lambda heads, h: jnp.einsum("tro,rt->ro", jnp.stack(heads), h[:, :2]))
    assert "may be a head" in refusal_of(mixture, adn.strategies.xdg())


def keeping_a_mean(self, x, context, train):
    h, mean = layer()(x, context), self.variable("statistics", "mean", jnp.zeros, ())
    if train:
        mean.value = 0.9 * mean.value + 0.1 * h.mean()
    return nn.Dense(2)(h)


def with_activation(activation):
    return Net(lambda self, x, c, train: nn.Dense(2)(activation(nn.Dense(8)(layer()(x, c)))))


@cpu_only
@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (with_activation(nn.relu), "sparse"),
        (with_activation(surrogate_relu), "dense"),
        (with_activation(lambda y: jnp.maximum(y, 0)), "dense"),  # Its slope at zero is a half.
        (followed_by(reversal), "dense"),
        (Net(keeping_a_mean), "dense"),
        (Net(lambda s, x, c, t: nn.Dense(2, param_dtype=jnp.bfloat16)(layer()(x, c))), "dense"),
    ],
)
def test_auto_is_sparse_only_where_it_knows_every_step(model, engine):
    assert adn.learner(model, ADAM).engine_for(FLAT).name == engine


def random_net(seed):
    """Draws two dendrite layers, with an operation or none at each place around their parts."""
    rng, kinds = np.random.default_rng(seed), [SAFE, JUMPS, UNKNOWN]

    def drawn(chance):
        kind = kinds[rng.choice(3, p=[0.5, 0.25, 0.25])]
        return kind[rng.choice(list(kind))] if rng.random() < chance else lambda h: h

    first, before_gate, between, before_winners, last = map(drawn, (0.7, 0.1, 0.5, 0.1, 0.4))

    def body(self, x, context, train):
        y = before_gate(SparseLinear(24)(first(nn.Dense(8)(x))))
        h = between(KWinners(0.25)(gate()(y, context)))
        y = before_winners(gate()(SparseLinear(24, name="second")(h), context))
        return nn.Dense(2)(last(expose(self, KWinners(0.25)(y))))

    return Net(body)


@pytest.mark.slow
@cpu_only
def test_auto_takes_the_dense_engine_s_steps_on_random_nets():
    engines = []
    for seed in range(8):
        auto, dense = (adn.learner(random_net(seed), ADAM, engine=own) for own in ("auto", "dense"))
        engines.append(auto.engine_for(FLAT).name)
        if engines[-1] == "sparse":
            start = dense.init(KEY, FLAT)
            trained = [learner.epoch(start, FLAT)[0].params for learner in (auto, dense)]
            assert_trained_alike(*trained, start.params)
    assert set(engines) == {"sparse", "dense"}


@pytest.mark.slow
def test_protect_keeps_the_old_outputs_of_random_nets_or_refuses():
    is_refused = []
    for seed in range(8):
        model, strategy = random_net(seed), adn.strategies.protect()
        refusal = refusal_of(model, strategy)
        is_refused.append(refusal is not None)
        if refusal:
            assert refusal.startswith("protect cannot keep tasks apart")
            continue
        learner = adn.learner(model, ADAM, strategy, max_epochs=2, engine="dense")
        first = learner.epoch(learner.init(KEY, FLAT), FLAT)[0]
        second = learner.epoch(learner.next_task(first, FLAT), FLAT)[0]
        assert_close(*(learner.predict(own, FLAT, FLAT.x, 0) for own in (first, second)), 1e-5)
        assert np.any(first.params["second"]["kernel"] != second.params["second"]["kernel"])
    assert set(is_refused) == {True, False}
