"""The public core: a model, an optimiser and a strategy, as pure functions that train."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Collection, Hashable
from typing import Any, Concatenate, Literal, NamedTuple, ParamSpec, TypeVar

import chex
import jax
import jax.numpy as jnp
import optax

from adn_jax.array_types import Array
from adn_jax.engines import ENGINES, Trial, choose_engine
from adn_jax.engines.derivatives import is_traced, with_stand_in
from adn_jax.errors import InputError, explained
from adn_jax.losses import HIDDEN_LOGIT, LossLike, complete_loss
from adn_jax.models import Variables
from adn_jax.models.calling import as_model, is_stock
from adn_jax.models.convolutions import with_bfloat16_convolutions
from adn_jax.models.tracing import remembered
from adn_jax.strategies import Strategy
from adn_jax.tasks import Batch, Discriminant, Inference, Split, Tasks, nearest_mean
from adn_jax.tasks.assembly import shapes_of
from adn_jax.training import checks, evaluation, loop
from adn_jax.training.anatomy import anatomy
from adn_jax.training.best_epochs import EPOCH_RULES
from adn_jax.training.dense import DENSE
from adn_jax.training.finding import outline
from adn_jax.training.inferring import INFERENCE_SOURCES
from adn_jax.training.input_shapes import with_input_form
from adn_jax.training.optimizers import (
    SCHEDULES,
    AnyOptimizer,
    Schedule,
    adam_rates,
    as_transformation,
)
from adn_jax.training.protocols import PROTOCOLS
from adn_jax.training.recording import PROBES, Probe, Snapshot
from adn_jax.training.setup import SAMPLE_ROWS, Engine, Setup
from adn_jax.training.state import EpochInfo, History, State, StepInfo

PRECISIONS = {"float32": "highest", "bfloat16": "BF16_BF16_F32"}
SplitName = Literal["train", "validation", "test"]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class EngineChoice(NamedTuple):
    """An engine's name, and what a faster one would need if `auto` could not take it."""

    name: str
    note: str | None


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """Pure functions that train one model, and work under `jit`, `vmap` and `grad`.

    Make one with `learner`. Each function takes the `Tasks` of the run, and most take its `State`.
    """

    precision: str
    setup: Callable[[Tasks], Setup]
    # On a stream, or where `auto` takes a fast engine, this learner stands in under `grad`.
    differentiable: "Learner | None" = None

    def engine_for(self, tasks: Tasks) -> EngineChoice:
        """Says which engine computes the epochs on these tasks."""
        checks.check_tasks(tasks)
        engine = self.call(lambda setup: setup.engine, tasks)
        return EngineChoice(engine.name, engine.note)

    def call(
        self,
        function: Callable[Concatenate[Setup, Arguments], Result],
        tasks: Tasks,
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Result:
        """Calls `function(setup, ...)` with 32-bit types and this learner's matrix precision."""
        with jax.default_matmul_precision(PRECISIONS[self.precision]), jax.enable_x64(False):
            return function(self.setup(tasks), *arguments, **named)

    @functools.cached_property
    def _jitted(self) -> Callable[..., Any]:
        # Each learner has its own jit, so that its programs and traced rates are freed with it.
        def call(
            function: Callable[..., Result],
            fixed: tuple[Hashable, ...],
            tasks: Tasks,
            *traced: object,
        ) -> Result:
            return self.call(function, tasks, *traced, *fixed)

        return jax.jit(call, static_argnums=(0, 1))

    def _run(
        self,
        function: Callable[..., Result],
        tasks: Tasks,
        *traced: object,
        fixed: tuple[Hashable, ...] = (),
    ) -> Result:
        checks.check_tasks(tasks)
        arguments, dense = (function, fixed, tasks, *traced), self.differentiable
        with jax.enable_x64(False):
            if dense is None or not is_traced() or self.call(_has_gradient, tasks):
                return self._jitted(*arguments)
            return with_stand_in(
                lambda: self._jitted(*arguments), lambda: dense._jitted(*arguments)
            )

    def _begin(
        self, function: Callable[..., Result], key: Array, tasks: Tasks, variables: Variables | None
    ) -> Result:
        checks.check_tasks(tasks)
        # A setup checks the values of tokens, which it no longer sees once they are traced.
        self.setup(tasks)
        return self._run(function, tasks, key, variables)

    def init(self, key: Array, tasks: Tasks, variables: Variables | None = None) -> State:
        """Returns the state before the first task.

        Args:
            key: the run's key, `jax.random.key(seed)`.
            tasks: the run's tasks.
            variables: the model's variables to start from, in place of fresh ones.
        """
        return self._begin(loop.init, key, tasks, variables)

    def step(self, state: State, tasks: Tasks, batch: Batch) -> tuple[State, StepInfo]:
        """Takes one optimiser step, with input noise, always on the dense engine.

        It does not validate or call a strategy's `end_epoch`. Where all tasks train at once,
        `next_task` keeps the weights of steps after the last epoch, in place of the best epoch's.

        Args:
            state: the state before the step.
            tasks: the run's tasks.
            batch: the rows, as from `tasks.batch(tasks.train, state.task, positions)`.
        """
        return self._run(loop.step, tasks, state, batch)

    def epoch(self, state: State, tasks: Tasks) -> tuple[State, EpochInfo]:
        """Trains once on each row of the current task, validates, and sets `state.task_done`.

        On a stream, it takes the batches up to the next test.
        """
        return self._run(loop.epoch, tasks, state)

    def next_task(self, state: State, tasks: Tasks) -> State:
        """Ends the task and starts the next. After the last one, `state.finished` is true."""
        return self._run(loop.next_task, tasks, state)

    def train(
        self, key: Array, tasks: Tasks, variables: Variables | None = None
    ) -> tuple[State, History]:
        """Trains every task until it is done. It takes the arguments of `init`."""
        return self._begin(loop.train, key, tasks, variables)

    def evaluate(self, state: State, tasks: Tasks, split: SplitName = "test") -> jax.Array:
        """Returns each task's score on a `split`: `"train"`, `"validation"` or `"test"`."""
        return self._run(_scores, tasks, state, fixed=(split,))

    def loss(self, state: State, tasks: Tasks, split: SplitName = "test") -> jax.Array:
        """Returns each task's mean loss on a `split`. Unlike an accuracy, it has a gradient.

        The model is told the task, also where `evaluate` infers it.
        """
        return self._run(_losses, tasks, state, fixed=(split,))

    def predict(
        self, state: State, tasks: Tasks, x: chex.Array, task: chex.Numeric | None = None
    ) -> jax.Array:
        """Returns the model's outputs for rows `x` like those of `tasks.x`.

        `task` is one task for all rows, or one for each. Without it, each row's task is inferred
        as it is in testing.
        """
        checks.check_task_numbers(tasks, task)
        return self._run(_predict, tasks, state, x, task)

    def probe(
        self, state: State, tasks: Tasks, probe: Probe | str, untrained: Variables | None = None
    ) -> dict[str, Any]:
        """Reads a probe once, and returns its named arrays.

        Args:
            state: the state to measure.
            tasks: the run's tasks.
            probe: a `Probe`, or the name of one of ours, such as `"anatomy"` or `"activations"`.
            untrained: the variables that `init` was given, if any. Movement is measured from them.
        """
        known = PROBES | {"anatomy": anatomy()}
        if not isinstance(probe, Probe) and probe not in list(known):
            raise InputError(f"unknown probe {probe!r:.40}; use {', '.join(known)}, or a Probe")
        chosen = probe if isinstance(probe, Probe) else known[probe]
        return self._run(_probe, tasks, state, untrained, fixed=(chosen,))


def _has_gradient(setup: Setup) -> bool:
    return setup.engine.name == "dense" and setup.protocol.tells_boundaries


def _split(tasks: Tasks, name: str) -> Split:
    if name not in ("train", "validation", "test"):
        raise InputError(f"unknown split '{name}'; use train, validation or test")
    return getattr(tasks, name)


def _scores(setup: Setup, state: State, split: str) -> jax.Array:
    rows = _split(setup.tasks, split)
    if setup.loss.score_name != "accuracy" and setup.infers_task:
        return evaluation.differentiable_scores(setup, state, rows)
    return evaluation.scores(setup, state, rows).accuracy


def _losses(setup: Setup, state: State, split: str) -> jax.Array:
    if not is_stock(setup.model.source):  # A user's model has a gradient here on any engine.
        setup = dataclasses.replace(setup, engine=DENSE)
    return evaluation.losses(setup, state, _split(setup.tasks, split))


def _predict(setup: Setup, state: State, x: jax.Array, task: jax.Array | None) -> jax.Array:
    logits = evaluation.predict(setup, state, x, task)
    if setup.seen_classes is None or setup.strategy.isolates_tasks:
        return logits
    # From the last task on nothing is hidden, so a trained net needs no training rows.
    is_last = state.task + 1 == setup.protocol.turns(setup.tasks)
    is_last &= setup.protocol.tells_boundaries
    return jnp.where(setup.protocol.classes_seen(setup, state) | is_last, logits, HIDDEN_LOGIT)


def _probe(setup: Setup, state: State, untrained: Variables | None, probe: Probe) -> dict[str, Any]:
    with explained("the probe", "it is called as read(snapshot) and returns named arrays"):
        reference = probe.reference(untrained or loop.variables_at_start(setup, state))
        readings = probe.read(Snapshot(setup, state, reference))
    if not readings:
        raise InputError("the probe found nothing to read: it needs dendrites or exposed layers")
    return readings


def _variable_shapes(setup: Setup) -> Variables:
    cues = setup.tasks.contexts, setup.tasks.task_vectors
    sizes = tuple(None if cue is None else cue.shape[1] for cue in cues)
    draw = functools.partial(loop.initial_variables, setup)
    key = jax.ShapeDtypeStruct((2,), jnp.uint32)
    return remembered(setup.model, (setup.input_shape, sizes), lambda: jax.eval_shape(draw, key))


def _blank_state(setup: Setup) -> State:
    """Returns a state of the right shapes, which is quick to trace."""
    variables = optax.tree.zeros_like(_variable_shapes(setup))
    bare = setup.strategy._replace(start_task=None)
    setup = dataclasses.replace(setup, strategy=bare, inference=None, first_task=0)
    return loop.init(setup, jax.random.key(0), variables, is_checked=True)


def _count(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(
            f"`{name}` sets the shapes of arrays, so it must be a plain whole number of "
            f"at least 1, not {value!r:.40}"
        )
    return int(value)


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}` must be {' or '.join(choices)}, not '{value!s:.40}'")


def _with_inference(setup: Setup, inference: Inference | Discriminant | None, source: str) -> Setup:
    """Gives the setup its rule, unless the net needs none or the tasks' means will do."""
    if not setup.knows_task or (inference is None and source == "inputs"):
        return setup
    return dataclasses.replace(setup, inference=inference or nearest_mean(), inference_on=source)


def learner(
    model: object,
    optimizer: AnyOptimizer,
    strategy: Strategy | None = None,
    *,
    batch_size: int | None = 32,
    max_epochs: int = 100,
    target_accuracy: chex.Numeric | None = None,
    loss: LossLike = None,
    protocol: str = "continual",
    engine: str = "auto",
    reset_optimizer: bool = True,
    input_noise: chex.Numeric = 0.0,
    precision: str = "float32",
    schedule: str | Schedule = "constant",
    hide_unseen_classes: bool = False,
    first_task: int = 0,
    restarts: int = 1,
    stop_at_zero_loss: bool = False,
    inference: Inference | Discriminant | None = None,
    inference_on: str = "inputs",
    evaluate: str = "all",
    test_every: int | None = None,
    keep_epoch: str | None = None,
    sample_rows: int = SAMPLE_ROWS,
) -> Learner:
    """Makes the pure functions that train `model`. Rates, strengths and the target may be traced.

    Args:
        model: a Linen module, an NNX module or a function from `rngs` to one, or `(init, apply)`.
        optimizer: any Optax optimiser but `lookahead`.
        strategy: against forgetting, such as `strategies.si(1.0)`.
        batch_size: rows per step; None for all of them.
        max_epochs: the cap per task.
        target_accuracy: the validation score that ends a task, if a constant answer scores less.
            Without one, every task gets `max_epochs`, and `train` can be differentiated.
        loss: a name, a `Loss`, or a function from outputs and labels to a number per row.
            By default, the one that the tasks came with.
        protocol: `"continual"`, `"multi_task"` for all tasks at once, or `"stream"` for one pass
            over all training rows in order, in which the learner finds the tasks itself. A stream
            reads no `max_epochs`, `target_accuracy` or `stop_at_zero_loss`.
        engine: `"dense"`, `"sparse"`, `"fused"`, or `"auto"` for the fastest that applies.
        reset_optimizer: whether each task starts with a fresh optimiser state.
        input_noise: the deviation of fresh noise on the training inputs.
        precision: of matrix products and convolutions, `"float32"` or `"bfloat16"`.
        schedule: a factor on the updates over each task's `max_epochs`: `"constant"`, `"linear"`,
            `"cosine"`, `"warmup_cosine"`, or a function of the share of steps taken.
        hide_unseen_classes: leaves classes that no task so far had out of the loss, the score and
            `predict`.
        first_task: the tasks before it count as learned, as by weights given to `init`.
        restarts: under `"multi_task"`, so many starts train side by side, and the best epoch of
            any of them is kept.
        stop_at_zero_loss: an epoch whose training loss is exactly zero ends a task too. Under hinge
            loss such an epoch has no gradient, so only weight decay could still change the net.
        inference: the rule that infers a test row's task, such as `tasks.subspaces()`. Without
            one, it is the nearest mean where the tasks' scenario is domain or class.
        inference_on: what the rule sees: the `"inputs"`, or the features that a `"trunk"` gives
            to the first dendrite layer.
        evaluate: which tasks `train` tests after each task: `"all"`; `"seen"` for none before its
            turn; or `"ends"` for the task itself, and all after the last.
        test_every: the steps between two tests of a stream. By default it is tested before each
            change of task, and at least about 20 times.
        keep_epoch: under `"multi_task"`, the epoch that a run ends with. `"fit"` takes the best
            score on the training and validation rows together, and among equals the lowest loss.
            `"validation"` takes the first best validation score, as early stopping does. The
            default is `"fit"` for Boolean tasks, whose labels have no noise to fit.
        sample_rows: on a stream, how many of a task's latest rows its summary and the hooks at its
            end get.

    >>> import adn_jax as adn
    >>> tasks = adn.tasks.parity(0, num_tasks=2, num_bits=8, num_samples=200)
    >>> mlp = adn.learner(adn.models.MLP(1, (32,)), optax.adam(0.01), max_epochs=5)
    >>> state, history = mlp.train(jax.random.key(0), tasks)
    >>> history.accuracy.shape
    (2, 2)
    """
    strategy = Strategy() if strategy is None else strategy
    checks.check_strategy(strategy)
    if not isinstance(optimizer, AnyOptimizer):
        raise InputError(f"an optimiser is Optax's, as optax.adam(1e-3), not {optimizer!r:.40}")
    optimizer = as_transformation(optimizer)
    _check_choice("protocol", protocol, PROTOCOLS)
    _check_choice("engine", engine, ENGINES)
    _check_choice("precision", precision, PRECISIONS)
    _check_choice("inference_on", inference_on, INFERENCE_SOURCES)
    _check_choice("keep_epoch", keep_epoch or "fit", EPOCH_RULES)
    _check_choice("evaluate", evaluate, evaluation.EVALUATIONS)
    if not isinstance(inference, Inference | Discriminant | None):
        raise InputError(f"a rule is an Inference, as adn.tasks.subspaces(), not {inference!r:.40}")
    if not callable(schedule) and schedule not in SCHEDULES:
        raise InputError(
            f"`schedule` must be {', '.join(SCHEDULES)} or a function, not '{schedule}'"
        )
    presentation = PROTOCOLS[protocol]
    test_every = None if test_every is None else _count("test_every", test_every)
    restarts = _count("restarts", restarts)
    presentation.check_options(strategy, restarts)
    sample_rows = _count("sample_rows", sample_rows)
    max_epochs = _count("max_epochs", max_epochs)
    batch_size = None if batch_size is None else _count("batch_size", batch_size)
    adapted = as_model(model)
    if precision == "bfloat16":
        adapted = with_bfloat16_convolutions(adapted)
    is_noisy = not (isinstance(input_noise, numbers.Real) and input_noise == 0)

    def dense_setup(tasks: Tasks) -> Setup:
        if first_task not in range(turns := presentation.turns(tasks)):
            raise InputError(f"`first_task` must be from 0 to {turns - 1} here, not {first_task}")
        if hide_unseen_classes and tasks.train.labels.ndim > 2:
            raise InputError("only tasks with class labels have unseen classes to hide")
        rows = presentation.capacity(tasks)
        flat = Setup(
            tasks=tasks.replace(active_features=None) if is_noisy else tasks,
            model=adapted,
            optimizer=optax.with_extra_args_support(optimizer),
            strategy=strategy,
            loss=complete_loss(loss, tasks.loss),
            protocol=presentation,
            engine=DENSE,
            batch_size=min(batch_size or rows, rows),
            max_epochs=max_epochs,
            target_accuracy=target_accuracy,
            reset_optimizer=reset_optimizer,
            input_noise=input_noise if is_noisy else None,
            input_shape=tasks.x.shape[1:],
            schedule=schedule if callable(schedule) else SCHEDULES[schedule],
            first_task=first_task,
            seen_classes=evaluation.classes_seen(tasks) if hide_unseen_classes else None,
            restarts=restarts,
            keep_epoch=keep_epoch
            or ("fit" if tasks.is_boolean or tasks.is_whole else "validation"),
            stop_at_zero_loss=stop_at_zero_loss,
            evaluate=evaluate,
            test_every=test_every or 0,
            sample_rows=sample_rows,
        )
        return with_input_form(
            presentation.prepared(_with_inference(flat, inference, inference_on))
        )

    engines: dict[Hashable, Engine] = {}  # The choice depends on the tasks' shapes alone.

    def setup(tasks: Tasks) -> Setup:
        dense = dense_setup(tasks)
        if (shapes := shapes_of(tasks)) not in engines:
            seen = outline(dense)
            variables = functools.partial(_variable_shapes, seen)
            start = functools.partial(_blank_state, seen)
            trial = Trial(seen, adam_rates(optimizer), precision, variables, start)
            engines[shapes] = choose_engine(engine, trial)
        return dataclasses.replace(dense, engine=engines[shapes])

    def stand_in(tasks: Tasks) -> Setup:
        return dataclasses.replace(dense_setup(tasks), is_differentiated=True)

    has_stand_in = engine == "auto" or not presentation.tells_boundaries
    return Learner(precision, setup, Learner(precision, stand_in) if has_stand_in else None)
