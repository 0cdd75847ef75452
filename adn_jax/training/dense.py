"""The dense engine, which is the definition of training: plain Flax and Optax."""

from typing import TypeVar, cast

import chex
import jax
import jax.numpy as jnp
import optax

from adn_jax.models.interface import Output, Params
from adn_jax.tasks import Batch
from adn_jax.training import schedule_free
from adn_jax.training.lessons import apply_hook, step_lesson
from adn_jax.training.optimizers import extra_arguments, reset_where
from adn_jax.training.setup import Engine, Predictor, Setup, Steps, Totals, counted_loop
from adn_jax.training.state import State

Tree = TypeVar("Tree")


def _only(trainable: Params | None, tree: Tree) -> Tree:
    if trainable is None:
        return tree
    return jax.tree.map(lambda free, leaf: jnp.where(free, leaf, 0), trainable, tree)


def train_step(
    setup: Setup,
    state: State,
    drawn: Batch,
    trainable: Params | None,
    key: chex.PRNGKey,
    epoch_share: jax.Array,
) -> tuple[State, Totals]:
    """Takes one optimiser step. `epoch_share` is the share of the epoch's steps that are done."""
    strategy, memory = setup.strategy, state.strategy_state
    params = schedule_free.training_params(state.opt_state, state.params, trainable)
    lesson = step_lesson(setup, state, drawn, key)
    batch = cast(Batch, lesson.batch)

    def data_loss(params: Params) -> tuple[jax.Array, tuple[Totals, Output]]:
        output = setup.forward(state.with_params(params), batch.x, batch.task, key)
        loss, totals = setup.batch_loss(output.logits, batch)
        return loss, (totals, output)

    (loss, (totals, output)), data_grads = jax.value_and_grad(data_loss, has_aux=True)(params)
    lesson = lesson._replace(batch_logits=output.logits, batch_activations=output.hidden)
    if strategy.replace_batch:
        totals = totals.of_rows(drawn, batch)

    def penalty(params: Params) -> jax.Array:
        return jnp.asarray(strategy.penalty(memory, params, lesson) if strategy.penalty else 0.0)

    grads = data_grads
    if strategy.penalty:
        added, penalty_grads = jax.value_and_grad(penalty)(params)
        loss += added
        grads = optax.tree.add(grads, penalty_grads)
    if strategy.gradient:
        grads = strategy.gradient(memory, params, lesson, grads)
    grads = _only(trainable, grads)
    extra = extra_arguments(
        state.opt_state, loss, grads, lambda params: data_loss(params)[0] + penalty(params)
    )
    updates, opt_state = setup.optimizer.update(grads, state.opt_state, params, **extra)
    updates = schedule_free.averaged_updates(state.opt_state, opt_state, updates)
    if (factor := setup.rate_factor(state, epoch_share)) is not None:
        updates = optax.tree.scale(factor, updates)
    updates = _only(trainable, updates)  # Decay and leftover momentum would move frozen weights.
    if strategy.after_step:
        memory = strategy.after_step(memory, data_grads, cast(Params, updates))
    variables = {**state.variables, **output.changed}
    variables["params"] = optax.apply_updates(state.params, updates)
    state = state.replace(variables=variables, opt_state=opt_state, strategy_state=memory)
    state = apply_hook(strategy.end_step, state, lesson)
    if strategy.reset_optimizer:
        chosen = strategy.reset_optimizer(state.strategy_state, state.params, lesson)
        opt_state = reset_where(setup.optimizer, opt_state, state.params, chosen)
        state = state.replace(opt_state=opt_state)
    return state, totals


def _train_steps(setup: Setup, state: State, steps: Steps) -> tuple[State, Totals]:
    def step(index: jax.Array, carry: tuple[State, Totals]) -> tuple[State, Totals]:
        before, so_far = carry
        batch, key = steps.batch(index), steps.key(index)
        share = index / steps.count
        after, totals = train_step(setup, before, batch, steps.trainable, key, share)
        return after, steps.tally(so_far, index, totals)

    return counted_loop(steps.count, steps.most, step, (state, steps.no_totals))


def _predictor(setup: Setup, state: State, task: jax.Array) -> Predictor:
    def predict(x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        output = setup.forward(state, x, task)
        return output.logits, output.hidden

    return predict


DENSE = Engine("dense", _train_steps, _predictor)
