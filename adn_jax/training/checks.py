"""Tries a user's model, loss, optimiser and hooks on shapes alone, to fail early and clearly.

Each `use_` function returns all that its part computes, so its program also identifies that part.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from adn_jax.errors import InputError, explained
from adn_jax.models.interface import Params, Variables
from adn_jax.strategies import Lesson, Strategy
from adn_jax.strategies.combination import members_of
from adn_jax.strategies.declared import usage_of
from adn_jax.strategies.hooks import HOOKS
from adn_jax.tasks import Batch, Tasks
from adn_jax.training import inferring, schedule_free
from adn_jax.training.finding import as_found
from adn_jax.training.lessons import lesson_of
from adn_jax.training.optimizers import extra_arguments, has_part, reset_where
from adn_jax.training.setup import Setup
from adn_jax.training.state import State

Use = Callable[[Setup, State], object]


def used(use: Use, setup: Setup, state: State) -> object:
    """Uses a part on the tasks that the learner sees."""
    return use(*as_found(setup, state))


def trace(use: Use, setup: Setup, state: State) -> None:
    jax.eval_shape(functools.partial(used, use, setup), state)


def _shapes(tree: object) -> str:
    return f"{jax.tree.map(lambda leaf: getattr(leaf, 'shape', leaf), tree)!s:.120}"


def _require_shape(value: object, shape: tuple[int, ...], what: str) -> None:
    try:
        chex.assert_shape(value, shape)
    except (AssertionError, AttributeError, TypeError):
        raise InputError(f"{what} of shape {shape}, not {_shapes(value)}") from None


def _require_like(value: object, template: object, what: str) -> None:
    if jax.tree.structure(value) != jax.tree.structure(template):
        raise InputError(f"{what} like {_shapes(template)}, not {_shapes(value)}")
    pairs = zip(jax.tree.leaves_with_path(template), jax.tree.leaves(value), strict=True)
    for (path, old), new in pairs:
        old, new = jnp.asarray(old), jnp.asarray(new)
        if old.shape != new.shape or (old.dtype != new.dtype and not old.weak_type):
            raise InputError(
                f"{what} of unchanged shapes and types, but {jax.tree_util.keystr(path) or 'it'} "
                f"went from {old.dtype}{list(old.shape)} to {new.dtype}{list(new.shape)}"
            )


def check_tasks(tasks: object) -> None:
    if not isinstance(tasks, Tasks):
        raise InputError(f"tasks must be a Tasks, as from adn.tasks.parity(0), not {tasks!r:.40}")
    if tasks.x.ndim != 2:
        raise InputError(f"tasks.x has shape {tasks.x.shape}; pass stacked tasks through jax.vmap")
    for name in ("contexts", "task_vectors", "means"):
        cue = getattr(tasks, name)
        if cue is not None and (
            cue.ndim != 2 or (len(cue) != tasks.num_tasks and not tasks.clusters)
        ):
            wanted = f"({tasks.num_tasks}, size)"
            raise InputError(f"tasks.{name} must have shape {wanted}, not {cue.shape}")


def check_task_numbers(tasks: Tasks, task: Any) -> None:
    check_tasks(tasks)
    if task is None or isinstance(task, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        return
    given = np.asarray(task)
    unknown = given if given.dtype.kind not in "iu" else np.setdiff1d(given, range(tasks.num_tasks))
    if unknown.size:
        raise InputError(
            f"there is no task {unknown.flat[0]!s:.40}; "
            f"give a whole number from 0 to {tasks.num_tasks - 1}"
        )


def check_batch(tasks: Tasks, batch: Batch) -> None:
    if not isinstance(batch, Batch):
        raise InputError("a batch is a Batch, as from tasks.batch(tasks.train, task, positions)")
    rows = len(batch.x)
    _require_shape(batch.x, (rows, tasks.x.shape[1]), "a batch must have x")
    _require_shape(batch.labels, (rows, *tasks.train.labels.shape[2:]), "a batch must have labels")
    _require_shape(batch.valid, (rows,), "a batch must have valid")


def how_models_are_called(x: jax.Array, context: jax.Array | None) -> str:
    given = "no context" if context is None else f"a context of shape {context.shape}"
    return f"it gets x of shape {('rows', *x.shape[1:])} and, if it asks, {given}".replace("'", "")


def with_params(variables: Variables) -> Variables:
    if not jax.tree.leaves(variables.get("params")):
        raise InputError(
            "the model has no params to train; give it at least one layer with weights"
        )
    return variables


def _example_batch(setup: Setup, state: State) -> Batch:
    return setup.protocol.batch(setup.tasks, state.task, jnp.arange(setup.batch_size))


def use_model(setup: Setup, state: State) -> chex.ArrayTree:
    batch = _example_batch(setup, state)
    inputs = setup.model_inputs(batch.x, batch.task)
    shape = (setup.batch_size, setup.tasks.model_outputs)
    outputs = []
    for key in (None, jax.random.wrap_key_data(state.key, impl="threefry2x32")):
        mode = "testing" if key is None else "training"
        with explained(f"the model, in {mode},", how_models_are_called(*inputs)):
            output = setup.model.apply(state.variables, *inputs, key)
        _require_shape(output.logits, shape, "for these tasks the model must return logits")
        before = {name: state.variables.get(name) for name in output.changed}
        _require_like(output.changed, before, "the model must return state")
        outputs.append(output)
    return outputs


def use_loss(setup: Setup, state: State) -> chex.ArrayTree:
    batch = _example_batch(setup, state)
    logits = jnp.zeros((setup.batch_size, setup.tasks.outputs)) + state.step
    fix = f"it gets outputs of shape {logits.shape} and labels of shape {batch.labels.shape}"
    results = []
    for name in ("value", "score", "negative_log_likelihood"):
        with explained(f"the loss's {name}", fix):
            result = getattr(setup.loss, name)(logits, batch.labels)
        what = f"the loss's {name} must return one number per row,"
        _require_shape(result, (setup.batch_size,), what)
        results.append(result)
    return results


def check_optimizer_state(opt_state: optax.OptState) -> None:
    if has_part(opt_state, optax.LookaheadState):
        raise InputError(
            "optax.lookahead needs a fast and a slow copy of the params, but a learner has one; "
            "use the optimiser inside it alone"
        )


def use_optimizer(
    setup: Setup, state: State
) -> tuple[optax.Updates, optax.OptState, optax.OptState]:
    def size(params: Params) -> jax.Array:
        return jnp.asarray(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params)))

    params = state.params
    # Under restarts only the starts have an optimiser state.
    before = state.opt_state if setup.restarts == 1 else setup.optimizer.init(params)
    extra = extra_arguments(before, size(params), params, size)
    with explained("the optimiser's update", "it may ask for value, grad and value_fn"):
        updates, opt_state = setup.optimizer.update(params, before, params, **extra)
        schedule_free.training_params(opt_state, params, None)  # Its z must be like the params.
    return updates, opt_state, setup.optimizer.init(params)


def use_schedule(setup: Setup, state: State) -> chex.ArrayTree:
    with explained("the schedule", "it maps the share of a task's steps, traced, to a factor"):
        factor = setup.rate_factor(state, jnp.zeros(()))
        factor = jnp.asarray(1.0 if factor is None else factor)
    _require_shape(factor, (), "the schedule must return a factor")
    return factor


def use_strategy(setup: Setup, state: State) -> chex.ArrayTree:
    lesson = lesson_of(setup, state)
    batch = _example_batch(setup, state)
    arguments = dict.fromkeys(("params", "grads", "data_grads", "updates"), state.params) | {
        "state": state.strategy_state,
        "task": state.task,
        "generalised": state.task_done,
        "share_spent": state.epoch / setup.max_epochs,
    }
    results = [setup.strategy.init(state.params, lesson)]
    for name, (parameters, returns, _, each_step, _) in HOOKS.items():
        if (hook := getattr(setup.strategy, name)) is None:
            continue
        arguments["lesson"] = lesson._replace(batch=batch) if each_step else lesson
        if each_step and "lesson" in parameters and name != "replace_batch":
            arguments["lesson"] = _step_lesson(setup, state, lesson, batch)
        plain = f"it is called as {name}({', '.join(parameters)}) and returns {', '.join(returns)}"
        fix = "; ".join(dict.fromkeys(usage_of(own.hook) or plain for own in members_of(hook)))
        with explained(f"the strategy's {name}", fix):
            result = hook(*(arguments[key] for key in parameters))
            parts = result if len(returns) > 1 else (result,)
            if not isinstance(parts, tuple | list) or len(parts) != len(returns):
                raise InputError(f"the strategy's {name} must return {', '.join(returns)}")
            for kind, part in zip(returns, parts, strict=True):
                _check_answer(kind, part, setup, state, f"the strategy's {name} must return {kind}")
            if name == "replace_batch":
                batch = result
            if name == "reset_optimizer":
                reset_where(setup.optimizer, state.opt_state, state.params, result)
        results.append(result)
    return results


def _step_lesson(setup: Setup, state: State, lesson: Lesson, batch: Batch) -> Lesson:
    logits = jnp.zeros((len(batch.x), setup.tasks.outputs))
    activations = setup.forward(state, batch.x, batch.task).hidden
    return lesson._replace(batch=batch, batch_logits=logits, batch_activations=activations)


def use_inference(setup: Setup, state: State) -> chex.ArrayTree:
    if setup.inference is None:
        return ()
    x = _example_batch(setup, state).x
    return inferring.summary_of(setup, state, state.task), inferring.task_scores(setup, state, x)


USES_BESIDE_THE_MODEL = (use_loss, use_optimizer, use_schedule, use_strategy, use_inference)


def _check_answer(kind: str, answer: Any, setup: Setup, state: State, what: str) -> None:
    match kind:
        case "state":
            _require_like(answer, state.strategy_state, what)
        case "params" | "grads":
            _require_like(answer, state.params, what)
        case "Booleans":
            masked = jax.tree.map(lambda free, leaf: jnp.where(free, leaf, 0), answer, state.params)
            _require_like(masked, state.params, what)
        case "a Batch":
            if not isinstance(answer, Batch):
                raise InputError(f"{what}, as lesson.batch._replace(x=...) does")
            check_batch(setup.tasks, answer)
            if jnp.shape(answer.task) not in ((), (len(answer.x),)):
                raise InputError(f"{what} with one task, or one for each row")
            if jnp.ndim(answer.task) and setup.strategy.gates_by_task:
                raise InputError(f"{what} of one task, since the strategy also gates by task")
            setup.forward(state, answer.x, answer.task)
        case "masks by layer":
            if not isinstance(answer, Mapping):
                raise InputError(f"{what}, as a dict, not {_shapes(answer)}")
            if answer:
                x = _example_batch(setup, state).x
                layers = range(len(setup.forward(state, x, state.task).hidden))
                if any(layer not in layers for layer in answer):
                    raise InputError(f"{what}, but only {len(layers)} layer(s) are exposed")
        case "a dict":
            if not isinstance(answer, Mapping):
                raise InputError(f"{what} of named numbers, not {_shapes(answer)}")
        case _:
            _require_shape(jnp.asarray(answer), (), what)


def check_strategy(strategy: object) -> None:
    if not isinstance(strategy, Strategy):
        raise InputError(f"a strategy is a Strategy, as adn.strategies.si(1), not {strategy!r:.40}")
