"""Where the sparse engine applies, and where it is faster than the dense one."""

import contextlib
from collections.abc import Iterator

import flax.linen as nn
import jax

from adn_jax.engines.fast import Needs, Trial
from adn_jax.engines.sparse import hooks
from adn_jax.engines.sparse.network import plain_tail
from adn_jax.engines.sparse.passes import SMALL_BATCH
from adn_jax.models import ADN, MLP, Modular
from adn_jax.models.calling import is_stock
from adn_jax.models.tracing import PlainLayer
from adn_jax.strategies import Strategy
from adn_jax.strategies.hooks import has_step_hooks

# A ReLU net gains only from about this width, at a small batch or from this large one.
RELU_BATCH = 1024
RELU_WIDTH = 1024
# A GPU gains where one step's winners cannot fill more than this share of a layer.
GPU_SHARE_IN_USE = 0.5
_SILENCING = (
    "a strategy that silences whole units, whatever the params, with nothing to revive them"
)


def _acts_in_steps(strategy: Strategy) -> bool:
    return has_step_hooks(strategy) or strategy.gates_by_task


def _own_tail(trial: Trial) -> tuple[PlainLayer, ...]:
    """Returns the plain hidden layers at the end of a user's net."""
    try:
        return plain_tail(trial.setup, trial.variable_shapes())[:-1]
    except Exception:  # The checks at the start of training say what is wrong.
        return ()


def pays(trial: Trial, platform: str) -> bool:
    setup, model = trial.setup, trial.setup.model.source
    if isinstance(model, Modular) or not isinstance(model, nn.Module):
        return False
    if type(model) is MLP or (type(model) is ADN and model.activation == "relu"):
        is_wide = any(width >= RELU_WIDTH for width in model.hidden)
        is_clipped = trial.rates is not None and trial.rates.clip_norm is not None
        is_plain = not (is_clipped or has_step_hooks(setup.strategy))
        is_small = is_plain and setup.batch_size <= SMALL_BATCH
        return platform == "cpu" and is_wide and (setup.batch_size >= RELU_BATCH or is_small)
    if type(model) is ADN:
        kappas = model.kappas()
    else:
        layers = [plain.layer for plain in _own_tail(trial)]
        kappas = [layer.winners / layer.units for layer in layers if layer.winners]
        if layers and not kappas:
            return False  # A user's ReLU net has not been timed.
    if platform == "gpu":  # Hooks in a step have been timed on CPUs only.
        has_few_winners = setup.batch_size * max(kappas, default=1) <= GPU_SHARE_IN_USE
        return has_few_winners and not _acts_in_steps(setup.strategy)
    return platform == "cpu"


def needs(trial: Trial) -> Iterator[Needs]:
    setup, rates, strategy = trial.setup, trial.rates, trial.setup.strategy
    is_adamw = rates is not None and not (rates.is_coupled and rates.has_decay)
    yield {"an ADN, an MLP or a net of our layers": not isinstance(setup.model.source, Modular)}
    yield {
        "a net that ends in DendriteLayers, or their parts, and a linear head, with nothing "
        "between": is_stock(setup.model.source) or bool(_own_tail(trial))
    }
    yield {
        "the continual protocol, or a stream": setup.protocol.name == "continual",
        "AdamW, or Adam without decay, and no Optax schedule (ours work)": is_adamw,
        # Otherwise an idle row's skipped updates would grow without bound.
        "betas with β1² < β2": rates is None or rates.b1**2 < rates.b2,
        "an optimiser that is reset for each task": setup.reset_optimizer,
        "float32 precision": trial.precision == "float32",
        **hooks.needs(strategy),
    }
    if _acts_in_steps(strategy):
        yield _needs_on_this_net(trial)


def _needs_on_this_net(trial: Trial) -> Needs:
    setup, needs = trial.setup, {}

    def trace() -> None:
        state = trial.blank_state()
        tail = plain_tail(setup, state.variables)
        if has_step_hooks(setup.strategy):
            is_plain = tail[0].inputs is None and not any(plain.boost for plain in tail)
            needs["a net without a trunk or boosting, under hooks at each step"] = is_plain
        needs[_SILENCING] = False  # This stands if the hook asks for the values of the params.
        needs[_SILENCING] = hooks.silences_whole_units(setup, state, tail)

    with contextlib.suppress(Exception):  # The checks at the start of training say what is wrong.
        jax.eval_shape(trace)
    return needs or {"a strategy that can be traced on this net": False}
