"""The fused engine: a modular net's whole epoch as one call of fused.cc."""

import functools
from collections.abc import Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from adn_jax.arithmetic import divide_up
from adn_jax.engines import kernels
from adn_jax.engines.derivatives import without_derivative
from adn_jax.engines.fast import FastEngine, Needs, Trial
from adn_jax.engines.kernels.draws import native_draws
from adn_jax.losses import LOSSES
from adn_jax.models import Modular
from adn_jax.models.interface import Params
from adn_jax.training.optimizers import EPSILON, Rates, adam_state, with_adam_state
from adn_jax.training.setup import Engine, Predictor, Setup, Steps, Totals
from adn_jax.training.state import State

Path = tuple[str, str]
_MODULE_ARRAYS = ("kernel", "bias", "readout", "readout_bias")


def _needs(trial: Trial) -> Iterator[Needs]:
    setup, rates = trial.setup, trial.rates
    tasks, model = setup.tasks, cast(Modular, setup.model.source)
    yield {"a modular net": type(model) is Modular}
    has_contexts = tasks.contexts is not None and tasks.contexts.shape[1] == model.num_tasks
    has_loss = setup.loss.value is LOSSES["binary_cross_entropy"].value
    yield {
        "our own modules": model.module is None,
        "the multi-task protocol": setup.protocol.name == "multi_task",
        "modules that have two inputs, and train": model.module_inputs == 2
        and not model.frozen_modules,
        "learned routing, without Gumbel noise": not (model.routing or model.gumbel_noise),
        "hard picks, without annealing": not model.annealing_steps,
        "outputs from the last layer": not model.outputs_from_all_layers,
        "Adam or AdamW, without clipping or an Optax schedule (ours work)": rates is not None
        and rates.clip_norm is None,
        "float32 precision": trial.precision == "float32",
        "one head for all tasks": not tasks.head_per_task,
        "one-hot contexts, and no task vector": has_contexts and tasks.task_vectors is None,
        "binary cross-entropy, on bits without don't-cares": has_loss,
    }
    yield {"a CPU, and C++ kernels that build and are not turned off": kernels.has_kernels("fused")}


def _pays(trial: Trial, platform: str) -> bool:
    return isinstance(trial.setup.model.source, Modular) and platform == "cpu"


def _inputs(setup: Setup, x: jax.Array, task: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the rows as float32, with a context for each."""
    contexts = jnp.asarray(setup.tasks.contexts, jnp.float32)
    return x.astype(jnp.float32), contexts[jnp.broadcast_to(task, x.shape[:-1])]


def _paths(model: Modular) -> list[Path]:
    """Lists the params in the kernel's order, which is every selection and then the modules."""
    layers = range(len(model.layers))
    kinds = ("inputs", "modules") if model.pool else ("inputs",)
    selections = [f"{kind}_{layer}" for layer in layers for kind in kinds] + ["outputs"]
    banks = ["pool"] if model.pool else [f"layer_{layer}" for layer in layers]
    modules = [(bank, name) for bank in banks for name in _MODULE_ARRAYS]
    return [("selection", name) for name in selections] + modules


def _flat(model: Modular, tree: Params) -> jax.Array:
    return jnp.concatenate([tree[module][name].ravel() for module, name in _paths(model)])


def _nested(model: Modular, flat: jax.Array, like: Params) -> Params:
    tree: Params = {module: {} for module in like}
    start = 0
    for module, name in _paths(model):
        leaf = like[module][name]
        tree[module][name] = flat[start : start + leaf.size].reshape(leaf.shape)
        start += leaf.size
    return tree


def _sizes(setup: Setup, model: Modular) -> np.ndarray:
    inputs = setup.tasks.x.shape[1]
    sizes = [model.num_tasks, inputs, model.outputs, model.module_hidden, model.pool or 0]
    return np.array([*sizes, *model.layers], np.int32)


def _step_factors(rates: Rates, setup: Setup, state: State, steps: Steps, most: int) -> jax.Array:
    """Returns `[step, 3]`: the schedule's factor on the rate, and Adam's two corrections."""

    def of_step(index: jax.Array) -> jax.Array:
        factor = setup.rate_factor(state, index / steps.count)
        count = adam_state(state.opt_state).count + index + 1
        return jnp.array([1.0 if factor is None else factor, *rates.corrections(count)])

    return jax.vmap(of_step)(jnp.arange(most))


def _train_steps(rates: Rates, setup: Setup, state: State, steps: Steps) -> tuple[State, Totals]:
    model, params = cast(Modular, setup.model.source), state.params
    adam = adam_state(state.opt_state)
    most = divide_up(setup.protocol.capacity(setup.tasks), setup.batch_size)
    batches = jax.vmap(steps.batch)(jnp.arange(most))
    own_rates = jax.tree.map_with_path(
        lambda path, leaf: jnp.full_like(leaf, rates.of_param(path)), params
    )
    decays = (rates.weight_decay, 0.0) if rates.is_coupled else (0.0, rates.weight_decay)
    trained = [_flat(model, cast(Params, tree)) for tree in (params, adam.mu, adam.nu)]
    arguments = (
        *trained,
        _flat(model, own_rates),
        jnp.array([model.temperature, rates.b1, rates.b2, EPSILON, *decays], jnp.float32),
        _step_factors(rates, setup, state, steps, most),
        *_inputs(setup, batches.x, batches.task),
        batches.labels.astype(jnp.float32),
        batches.valid.astype(jnp.float32),
        _sizes(setup, model),
    )
    *trained, logits = kernels.call(
        "modular_epoch",
        [*kernels.like(*trained), (batches.labels.shape, jnp.float32)],
        *without_derivative("fused", arguments),
        in_place={0: 0, 1: 1, 2: 2},
        takes_many=True,
    )
    rows = jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), (logits, batches))
    _, totals = setup.batch_loss(*rows)
    params, mu, nu = (_nested(model, flat, params) for flat in trained)
    adam = optax.ScaleByAdamState(adam.count + steps.count, mu, nu)
    state = state.with_params(params).replace(opt_state=with_adam_state(state.opt_state, adam))
    return state, totals.summed()


def _predictor(setup: Setup, state: State, task: jax.Array) -> Predictor:
    model = cast(Modular, setup.model.source)
    params = without_derivative("fused", _flat(model, state.params))

    def predict(x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        results = [((len(x), width), jnp.float32) for width in (model.outputs, sum(model.layers))]
        arguments = params, *_inputs(setup, x, task), _sizes(setup, model)
        logits, units = kernels.call("modular_outputs", results, *arguments, takes_many=True)
        return logits, jnp.split(units, np.cumsum(model.layers[:-1]), axis=1)

    return predict


def fused_engine(rates: Rates) -> Engine:
    """Makes the engine for a `Modular` net that Adam with `rates` trains on all tasks at once."""
    return Engine("fused", functools.partial(_train_steps, rates), _predictor, native_draws)


FUSED = FastEngine(fused_engine, _pays, _needs)
