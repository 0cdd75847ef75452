"""The dense engine, which is the definition of training: plain Flax and Optax."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from adn_jax.tasks import Batch
from adn_jax.training.learner import Engine, Epoch, Learner, Predictor, Trainee
from adn_jax.training.strategies.base import Lesson


def train_step(
    learner: Learner, trainee: Trainee, batch: Batch, lesson: Lesson, free: Any, key: jax.Array
) -> tuple[Trainee, jax.Array]:
    """One optimiser step of the `free` params. Also returns the totals of `Learner.score`."""
    strategy, state, params = learner.strategy, trainee.strategy_state, trainee.params

    def data_loss(params: Any) -> tuple[jax.Array, jax.Array]:
        logits, _ = learner.forward(trainee.with_params(params), batch.x, batch.task, key)
        return learner.score(logits, batch)

    data_grads, totals = jax.grad(data_loss, has_aux=True)(params)
    grads = data_grads
    if strategy.penalty:
        grads = optax.tree.add(grads, jax.grad(strategy.penalty, 1)(state, params, lesson))

    def only_free(tree: Any) -> Any:
        return tree if free is None else jax.tree.map(lambda f, t: jnp.where(f, t, 0), free, tree)

    updates, opt_state = learner.optimizer.update(only_free(grads), trainee.opt_state, params)
    updates = only_free(updates)  # Decay and leftover momentum would move frozen weights.
    if strategy.after_step:
        state = strategy.after_step(state, data_grads, updates)
    trainee = Trainee(trainee.variables, opt_state, state)
    return trainee.with_params(optax.apply_updates(params, updates)), totals


def train_epoch(learner: Learner, trainee: Trainee, epoch: Epoch) -> tuple[Trainee, jax.Array]:
    def step(index: jax.Array, carry: tuple[Trainee, jax.Array]) -> tuple[Trainee, jax.Array]:
        key = jax.random.fold_in(epoch.key, index)
        lesson = epoch.lesson._replace(key=jax.random.fold_in(key, 3))
        batch = epoch.batch(index)
        trainee, totals = train_step(learner, carry[0], batch, lesson, epoch.trainable, key)
        return trainee, carry[1] + totals

    return jax.lax.fori_loop(0, epoch.steps, step, (trainee, jnp.zeros(2)))


def predictor(learner: Learner, trainee: Trainee, task: jax.Array) -> Predictor:
    return lambda x: learner.forward(trainee, x, task)


DENSE = Engine(train_epoch, predictor)
