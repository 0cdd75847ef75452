"""The pieces of one run, put together for the engines and loops."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from adn_jax.models import Variables, forward, initialise
from adn_jax.randomness import Purpose, key_for
from adn_jax.tasks import Batch, Tasks
from adn_jax.tasks.sequence import Index
from adn_jax.training.losses import LOSSES, Loss, valid_mean, valid_sum
from adn_jax.training.strategies.base import Lesson, Strategy

Hyper = dict[str, Any]
# x -> the logits of one task, and each hidden layer's activations
Predictor = Callable[[jax.Array], tuple[jax.Array, list[jax.Array]]]


class Run(NamedTuple):
    """All that differs between the runs of one compiled program."""

    seed: Any
    hyper: Hyper  # Scalars, under their config keys.
    tasks: Tasks


class Trainee(NamedTuple):
    """All that training changes."""

    variables: Variables
    opt_state: Any
    strategy_state: Any

    @property
    def params(self) -> Any:
        return self.variables["params"]

    def with_params(self, params: Any) -> "Trainee":
        return self._replace(variables={**self.variables, "params": params})


class Epoch(NamedTuple):
    """The steps of one epoch."""

    steps: Index
    batch: Callable[[jax.Array], Batch]
    key: jax.Array
    lesson: Lesson
    trainable: Any  # Booleans like the params, or None if all train.


class Engine(NamedTuple):
    """A way to train and run a model."""

    # learner, trainee, epoch -> trainee, the sums of the rows' loss and correctness
    train_epoch: Callable[["Learner", Trainee, Epoch], tuple[Trainee, jax.Array]]
    # learner, trainee, task whose cues the model gets -> predictor
    predictor: Callable[["Learner", Trainee, jax.Array], Predictor]


@dataclasses.dataclass(frozen=True)
class Learner:
    """A run with its model, optimiser and strategy. It is built inside a trace."""

    run: Run
    model: nn.Module
    optimizer: optax.GradientTransformation
    strategy: Strategy
    engine: Engine
    batch_size: int
    input_noise: float = 0.0

    @property
    def tasks(self) -> Tasks:
        return self.run.tasks

    @property
    def loss(self) -> Loss:
        return LOSSES[self.tasks.loss]

    def on(self, engine: Engine) -> "Learner":
        return dataclasses.replace(self, engine=engine)

    def key(self, purpose: Purpose, *indices: Index) -> jax.Array:
        return key_for(self.run.seed, purpose, *indices)

    def initial_variables(self) -> Variables:
        inputs = self.tasks.model_inputs(self.tasks.x[:1], 0)
        return initialise(self.model, self.key(Purpose.WEIGHTS), *inputs)

    def forward(
        self, trainee: Trainee, x: jax.Array, task: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, list[jax.Array]]:
        """The model's logits and activations, given the cues of `task`."""
        if gate := self.strategy.gate:
            trainee = trainee.with_params(gate(trainee.strategy_state, trainee.params, task))
        inputs = self.tasks.model_inputs(x, task)
        logits, activations = forward(self.model, trainee.variables, *inputs, key)
        return self.tasks.own_head(logits, task), activations

    def score(self, logits: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """The mean loss, and the sums of the rows' loss and correctness."""
        losses = self.loss.value(logits, batch.labels)
        correct = self.loss.correct(logits, batch.labels)
        totals = jnp.stack([valid_sum(losses, batch.valid), valid_sum(correct, batch.valid)])
        return valid_mean(losses, batch.valid), totals


def shuffled(key: jax.Array, valid: jax.Array, batch_size: int) -> jax.Array:
    """Positions `[step, batch]`: each valid one once, in random order, then `len(valid)`s."""
    size = len(valid)
    positions = jnp.where(valid, jnp.arange(size), size)
    if batch_size < size:
        # The top bit is kept for the padding, which sorts last.
        rank = jnp.where(valid, jax.random.bits(key, (size,), jnp.uint32) >> 1, jnp.uint32(2**31))
        positions = jax.lax.sort((rank, positions), num_keys=1)[1]
    return jnp.pad(positions, (0, -size % batch_size), constant_values=size).reshape(-1, batch_size)
