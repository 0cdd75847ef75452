"""A learner's parts together with the tasks: the first argument of every function of training."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from adn_jax.layers.watching import Call, Request
from adn_jax.losses import Loss, among_classes, valid_mean
from adn_jax.models.calling import is_stock
from adn_jax.models.interface import Model, Output, Params, Variables, requesting
from adn_jax.models.tracing import Network, dendrite_paths, trace_network
from adn_jax.randomness import key_for
from adn_jax.strategies import Strategy
from adn_jax.tasks import Batch, Discriminant, Inference, Tasks
from adn_jax.tasks.finder import Found
from adn_jax.training.optimizers import Schedule
from adn_jax.training.state import State, model_state

if TYPE_CHECKING:  # A protocol's methods take the setup that holds it.
    from adn_jax.training.protocols import Protocol

SAMPLE_ROWS = 4096  # By default, a hook at the end of a stretch of a stream sees so many rows.
Carry = TypeVar("Carry")
# A predictor maps rows to one task's logits and each exposed layer's activations.
Predictor = Callable[[jax.Array], tuple[jax.Array, list[jax.Array]]]


class Totals(NamedTuple):
    """The loss and the score, of each row of a batch or summed over rows."""

    loss: jax.Array
    score: jax.Array

    def summed(self) -> "Totals":
        return Totals(self.loss.sum(), self.score.sum())

    def of_rows(self, drawn: Batch, trained: Batch) -> "Totals":
        """Scales the totals of a batch to the rows that it replaced, by which the curves divide."""
        scale = drawn.valid.sum() / jnp.maximum(trained.valid.sum(), 1)
        return Totals(scale * self.loss, scale * self.score)


Train = Callable[[State], tuple[State, Totals]]  # It takes the steps of one epoch.


def _plus_rows(so_far: Totals, index: jax.Array, rows: Totals) -> Totals:
    return jax.tree.map(jnp.add, so_far, rows.summed())


def counted_loop(
    count: int | jax.Array,
    most: int | None,
    step: Callable[[jax.Array, Carry], Carry],
    carry: Carry,
) -> Carry:
    """Takes `count` steps. With a fixed bound `most` on it, the loop can be differentiated."""
    if most is None or isinstance(count, int):
        return jax.lax.fori_loop(0, count, step, carry)

    def step_if_due(index: jax.Array, carry: Carry) -> Carry:
        return jax.lax.cond(index < count, step, lambda _, same: same, index, carry)

    return jax.lax.fori_loop(0, most, step_if_due, carry)


class Steps(NamedTuple):
    """The steps of one epoch.

    Attributes:
        count: the number of steps.
        batch: returns the batch of a step.
        key: returns the random key of a step.
        trainable: Booleans like the params, or None if all of them train.
        most: a fixed bound on `count`, which lets the loop be differentiated.
        tally: adds the rows of a step to the totals, which begin as `no_totals`.
    """

    count: int | jax.Array  # pyright: ignore[reportIncompatibleMethodOverride]
    batch: Callable[[jax.Array], Batch]
    key: Callable[[jax.Array], chex.PRNGKey]
    trainable: Params | None
    most: int | None
    tally: Callable[[Totals, jax.Array, Totals], Totals] = _plus_rows
    no_totals: Totals = Totals(np.float32(0), np.float32(0))  # pyright: ignore[reportArgumentType]


def _argsort(ranks: jax.Array) -> jax.Array:
    return jnp.argsort(ranks, stable=True)


class Draws(NamedTuple):
    """The operations that draw weights, batches and noise. Every engine's give the same numbers.

    Attributes:
        key_for: as `randomness.key_for`. Its keys may be of a type that users' code must not get.
        argsort: sorts unsigned 32-bit numbers stably, and returns their places.
        written_out: keeps XLA from fusing an array's computation into its uses.
    """

    key_for: Callable[..., chex.PRNGKey] = key_for
    argsort: Callable[[jax.Array], jax.Array] = _argsort
    written_out: Callable[[jax.Array], jax.Array] = jax.lax.optimization_barrier


class Engine(NamedTuple):
    """A way to compute an epoch's steps, and a task's logits."""

    name: str
    train_steps: Callable[["Setup", State, Steps], tuple[State, Totals]]
    # The last argument is the task whose cues the model gets.
    predictor: Callable[["Setup", State, jax.Array], Predictor]
    draws: Callable[[], Draws] = Draws  # It is called on demand, since it may build kernels.
    note: str | None = None  # It says what a faster engine would need.


@dataclasses.dataclass(frozen=True)
class Setup:
    """A learner's parts and a run's tasks. It is built inside a trace, so numbers may be traced."""

    tasks: Tasks
    model: Model
    optimizer: optax.GradientTransformationExtraArgs
    strategy: Strategy
    loss: Loss
    protocol: "Protocol"
    engine: Engine
    batch_size: int
    max_epochs: int
    target_accuracy: chex.Numeric | None
    reset_optimizer: bool
    input_noise: chex.Numeric | None
    input_shape: tuple[int, ...]  # The model takes each row in this shape.
    schedule: Schedule | None
    first_task: int
    # If unseen classes are hidden, this marks `[turn, class]` where a class has been seen.
    seen_classes: jax.Array | None
    restarts: int = 1
    keep_epoch: str = "fit"
    stop_at_zero_loss: bool = False
    takes_integers: bool = False
    # Without a rule, a task that is inferred is that of the nearest of `tasks.means`.
    inference: Inference | Discriminant | None = None
    inference_on: str = "inputs"
    evaluate: str = "all"
    test_every: int = 0  # On a stream, an epoch has so many steps. With 0, it has the default's.
    sample_rows: int = SAMPLE_ROWS
    is_differentiated: bool = False  # A stream then takes loops of fixed length, which are slow.
    found: Found | None = None  # If `tasks` are the found ones, this says what is known of them.

    def during(self, state: State) -> "Setup":
        """Returns the setup with the loss and score that hold at this point of training."""
        # A task's frozen neurons could never learn to turn down a class that was hidden from them.
        if self.seen_classes is None or self.strategy.isolates_tasks:
            return self
        seen = self.protocol.classes_seen(self, state)
        return dataclasses.replace(self, loss=among_classes(self.loss, seen), seen_classes=None)

    def rate_factor(self, state: State, epoch_share: jax.Array) -> chex.Numeric | None:
        if self.schedule is None:
            return None
        return self.schedule(jnp.minimum(self.protocol.progress(self, state, epoch_share), 1))

    @property
    def finds_tasks(self) -> bool:
        return self.tasks.clusters is not None

    @property
    def knows_task(self) -> bool:
        """Whether the outputs depend on which task a row is taken for."""
        return self.tasks.has_cues or self.strategy.gates_by_task

    @property
    def infers_task(self) -> bool:
        has_rule = self.finds_tasks or self.tasks.means is not None or self.inference is not None
        return self.knows_task and has_rule

    def model_inputs(self, x: jax.Array, task: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        x, context = self.tasks.model_inputs(x.reshape(x.shape[0], *self.input_shape), task)
        return x.astype(jnp.int32) if self.takes_integers else x, context

    def network(self, variables: Variables, training: bool = False) -> Network:
        """Describes the model's layers. It is traced once, and then remembered."""
        tasks = self.tasks
        *shape, width = self.input_shape
        width += 0 if tasks.task_vectors is None else tasks.task_vectors.shape[1]
        dtype = jnp.int32 if self.takes_integers else tasks.x.dtype
        x, context = jax.ShapeDtypeStruct((2, *shape, width), dtype), None
        if tasks.contexts is not None:
            context = jax.ShapeDtypeStruct(tasks.contexts.shape[1:], tasks.contexts.dtype)
        return trace_network(self.model, variables, x, context, training)

    def freezes_statistics(self, state: State) -> jax.Array | None:
        """Tells whether the model's own state is frozen now, or returns None if it never is."""
        hook = self.strategy.freeze_statistics
        if hook is None or not model_state(state.variables):
            return None
        return jnp.asarray(hook(state.strategy_state, state.task))

    def _request(self, state: State, task: jax.Array) -> Request:
        """Asks for the strategy's masks, and for the dendrite layers that are not yet exposed."""
        hook, variables = self.strategy.active_units, state.variables
        keep = hook(state.strategy_state, task) if hook else {}
        if is_stock(self.model.source) or not dendrite_paths(variables):
            return Request(keep)
        return Request(keep, frozenset(self.network(variables).unexposed))

    def forward(
        self, state: State, x: jax.Array, task: jax.Array, key: chex.PRNGKey | None = None
    ) -> Output:
        """Applies the model under the cues of `task`. With a `key`, it runs as in training."""
        if gate := self.strategy.gate:
            state = state.with_params(gate(state.strategy_state, state.params, task))
        variables = requesting(state.variables, self._request(state, task))
        inputs = self.model_inputs(x, task)
        is_frozen = None if key is None else self.freezes_statistics(state)
        if is_frozen is None:
            output = self.model.apply(variables, *inputs, key)
        else:
            before = model_state(variables)

            def as_in_testing() -> Output:
                return self.model.apply(variables, *inputs, None)._replace(changed=before)

            def as_in_training() -> Output:
                output = self.model.apply(variables, *inputs, key)
                return output._replace(changed=before | output.changed)

            output = jax.lax.cond(is_frozen, as_in_testing, as_in_training)
        return output._replace(logits=self.tasks.own_head(output.logits, task))

    def layer_inputs(
        self, state: State, x: jax.Array, task: jax.Array, call: Call | None, place: int
    ) -> jax.Array:
        """Returns the exposed layer at `place`, once the layer of `call` shows its inputs too."""
        variables = requesting(state.variables, Request(expose=frozenset([call] if call else [])))
        return self.forward(state.replace(variables=variables), x, task).hidden[place]

    def row_scores(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        assert self.loss.score is not None
        return jnp.asarray(self.loss.score(logits, labels), jnp.float32)

    def batch_loss(self, logits: jax.Array, batch: Batch) -> tuple[jax.Array, Totals]:
        """Returns the mean loss of the rows that are not padding, and each row's totals."""
        losses = self.loss.value(logits, batch.labels)
        scores = self.row_scores(logits, batch.labels)
        totals = Totals(jnp.where(batch.valid, losses, 0), jnp.where(batch.valid, scores, 0))
        return valid_mean(losses, batch.valid), totals
