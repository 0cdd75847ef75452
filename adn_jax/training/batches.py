"""Draws the batches of one epoch."""

import functools

import chex
import jax
import jax.numpy as jnp

from adn_jax.arithmetic import divide_up
from adn_jax.randomness import Purpose
from adn_jax.tasks import Batch
from adn_jax.training.lessons import trainable_params
from adn_jax.training.setup import Draws, Setup, Steps
from adn_jax.training.state import State, model_state

# Keys are folded with this index, so changing it would change what a seed draws.
_STEPS_STREAM = 1


def step_key(state: State, index: jax.Array) -> chex.PRNGKey:
    """Returns the key of a step of this epoch."""
    steps_key = jax.random.fold_in(state.epoch_key(Purpose.NOISE), _STEPS_STREAM)
    return jax.random.fold_in(steps_key, index)


def shuffled(key: chex.PRNGKey, valid: jax.Array, batch_size: int, draws: Draws) -> jax.Array:
    """Shuffles the valid positions into `[step, batch]`, and pads the end with `len(valid)`."""
    size = len(valid)
    positions = jnp.where(valid, jnp.arange(size), size)
    if batch_size < size:
        # The top bit is kept for the padding, which sorts last.
        rank = jnp.where(valid, jax.random.bits(key, (size,), jnp.uint32) >> 1, jnp.uint32(2**31))
        positions = positions[draws.argsort(rank)]
    padded = jnp.pad(positions, (0, -size % batch_size), constant_values=size)
    return padded.reshape(-1, batch_size)


def with_noise(setup: Setup, batch: Batch, key: chex.PRNGKey) -> Batch:
    """Adds the input noise to the batch of a single step."""
    if setup.input_noise is None:
        return batch
    noise = jax.random.normal(jax.random.fold_in(key, Purpose.NOISE), batch.x.shape)
    return batch._replace(x=batch.x + setup.input_noise * noise)


def shuffled_steps(setup: Setup, state: State, differentiable: bool) -> Steps:
    """Prepares an epoch's batches, with their input noise and the mask of trainable params."""
    tasks, protocol = setup.tasks, setup.protocol
    rows, draws = protocol.rows(tasks, state.task), setup.engine.draws()

    def own_key(purpose: Purpose) -> chex.PRNGKey:
        return draws.key_for(state.key, purpose, state.task, state.epoch)

    order = shuffled(own_key(Purpose.BATCHES), rows, setup.batch_size, draws)
    is_row = order < len(rows)
    fills_padding = bool(model_state(state.variables))
    if fills_padding:  # Batch statistics see the padding too, so it repeats the epoch's rows.
        real = jnp.sort(order.ravel()) if len(order) == 1 else order.ravel()
        repeated = real[jnp.arange(order.size) % rows.sum()].reshape(order.shape)
        order = jnp.where(is_row, order, repeated)
    noise = None
    if setup.input_noise is not None:
        # The noise is drawn ahead and flat, or XLA would redraw it at each use, without SIMD.
        shape = (len(order), setup.batch_size * tasks.x.shape[1])
        noise = jax.random.normal(own_key(Purpose.NOISE), shape)
        noise = setup.input_noise * draws.written_out(noise)

    def batch(step: jax.Array) -> Batch:
        drawn = protocol.batch(tasks, state.task, order[step])
        if fills_padding:
            drawn = drawn._replace(valid=is_row[step])
        if noise is not None:
            drawn = drawn._replace(x=drawn.x + noise[step].reshape(drawn.x.shape))
        return drawn

    # A count that differs by run makes vmap select over the whole state at every step.
    varies = tasks.train.padded and len(order) > 1
    count = divide_up(rows.sum(), setup.batch_size) if varies else len(order)
    most = len(order) if differentiable else None
    key = functools.partial(step_key, state)
    return Steps(count, batch, key, trainable_params(setup, state), most)
