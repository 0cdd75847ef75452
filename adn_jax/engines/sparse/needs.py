"""Where the sparse engine applies, and where it is faster than the dense one."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.engines.fast import Needs, Training, Trial
from adn_jax.engines.sparse import hooks
from adn_jax.engines.sparse.network import plain_tail
from adn_jax.engines.sparse.passes import SMALL_BATCH
from adn_jax.models import ADN, MLP, Modular
from adn_jax.models.calling import as_model, is_stock
from adn_jax.models.tracing import PlainLayer, remembered, trace_network
from adn_jax.strategies import Projection, Silencing, Strategy
from adn_jax.strategies.hooks import has_step_hooks

# A ReLU net gains only from about this width, at a small batch or from this large one.
RELU_BATCH = 1024
RELU_WIDTH = 1024
# A GPU gains where one step's winners cannot fill more than this share of a layer.
GPU_SHARE_IN_USE = 0.5
# A user's model is tried on rows and contexts of this size, before its tasks are known.
_TRIAL_SIZE = 512
PLAIN_LAYERS = (
    "a net that ends in DendriteLayers, or their parts, and a linear head, with nothing between"
)


def _traced_tail(model: nn.Module) -> tuple[PlainLayer, ...]:
    adapted = as_model(model)

    def trace() -> tuple[PlainLayer, ...]:
        x = jax.ShapeDtypeStruct((2, _TRIAL_SIZE), jnp.float32)
        context = jax.ShapeDtypeStruct((_TRIAL_SIZE,), jnp.float32)
        try:
            variables = jax.eval_shape(
                lambda *own: adapted.init(jax.random.key(0), *own), x, context
            )
            return trace_network(adapted, variables, x, context, training=True).tail
        except Exception:  # The model needs rows of its own shape or type.
            return ()

    return remembered(adapted, "tail", trace)


def traced_kappas(model: object) -> tuple[float, ...]:
    """Returns the share of winners in each κWTA layer that the sparse engine would compute."""
    if not isinstance(model, nn.Module):
        return ()
    layers = [plain.layer for plain in _traced_tail(model)]
    return tuple(layer.winners / layer.units for layer in layers if layer.winners)


def needs_of_learner(training: Training) -> Needs:
    rates, strategy = training.rates, training.strategy
    sees_gradients = strategy.gradient or strategy.after_step
    is_adamw = rates is not None and not (rates.is_coupled and rates.has_decay)
    return {
        "an ADN, an MLP or a net of our layers": not isinstance(training.model, Modular),
        "the continual protocol": training.protocol == "continual",
        "AdamW, or Adam without decay, and no Optax schedule (ours work)": is_adamw,
        # Otherwise an idle row's skipped updates would grow without bound.
        "betas with β1² < β2": rates is None or rates.b1**2 < rates.b2,
        "an optimiser that is reset for each task": training.reset_optimizer,
        "float32 precision": training.precision == "float32",
        "a strategy without reset_optimizer": not strategy.reset_optimizer,
        "a strategy whose gate is one Silencing": isinstance(strategy.gate, Silencing | None),
        "a strategy whose gradient hook is one Projection": isinstance(
            strategy.gradient, Projection | None
        ),
        "a strategy that does not both freeze weights and see their gradients": not (
            strategy.trainable and sees_gradients
        ),
    }


def acts_in_steps(strategy: Strategy) -> bool:
    return has_step_hooks(strategy) or strategy.gates_by_task


def pays(training: Training, platform: str) -> bool:
    model, batch_size = training.model, training.batch_size
    if isinstance(model, Modular):
        return False
    if type(model) is MLP or (type(model) is ADN and model.activation == "relu"):
        is_wide = any(width >= RELU_WIDTH for width in model.hidden)
        is_large = batch_size is None or batch_size >= RELU_BATCH
        is_clipped = training.rates is not None and training.rates.clip_norm is not None
        is_plain = not (is_clipped or has_step_hooks(training.strategy))
        is_small = is_plain and not is_large and (batch_size or 0) <= SMALL_BATCH
        return platform == "cpu" and is_wide and (is_large or is_small)
    kappas = model.kappas() if type(model) is ADN else traced_kappas(model)
    if platform == "gpu" and acts_in_steps(training.strategy):
        return False  # That has been timed on CPUs only.
    if platform == "gpu":
        return batch_size is not None and batch_size * max(kappas, default=1) <= GPU_SHARE_IN_USE
    return platform == "cpu" and (type(model) is ADN or bool(kappas))


def _needs_of_hooks(trial: Trial) -> Needs:
    """Traces the strategy, to see whether the sparse engine can run it on this net."""
    setup, needs = trial.setup, {}

    def trace() -> None:
        state = trial.blank_state()
        tail = plain_tail(setup, state.variables)
        needs["a strategy that silences whole units, with nothing to revive them"] = (
            hooks.silences_whole_units(setup, state, tail)
        )
        if has_step_hooks(setup.strategy):
            is_plain = tail[0].inputs is None and not any(plain.boost for plain in tail)
            needs["a net without a trunk or boosting, under hooks at each step"] = is_plain
            needs.update(hooks.reads(setup, state).needs if is_plain else {})

    try:
        jax.eval_shape(trace)
    except Exception:  # The checks at the start of training say what is wrong.
        return {"a strategy that can be traced on this net": False}
    return needs


def needs_of_tasks(trial: Trial) -> Needs:
    """Returns the first group of needs that is not met, since each relies on those before it."""
    setup = trial.setup
    if setup.tasks.clusters:
        return {"one context for a whole task, which clustered ones are not": False}
    if not (is_stock(setup.model.source) or plain_tail(setup, trial.variable_shapes())[:-1]):
        return {PLAIN_LAYERS: False}
    return _needs_of_hooks(trial) if acts_in_steps(setup.strategy) else {}
