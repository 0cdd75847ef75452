"""What a continual-learning strategy is, and how several combine."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.tasks import Batch, Tasks
from adn_jax.training.losses import Loss

Params = Any


class Lesson(NamedTuple):
    """What a strategy's hooks see of the task being trained."""

    tasks: Tasks
    task: jax.Array
    key: jax.Array  # Differs by seed and task, and in `penalty` by step.
    batch_size: int
    loss: Loss
    logits: Callable[[Params, Batch], jax.Array]
    win_rates: Callable[[Params], list[jax.Array]]  # Per layer, on the task's training rows.
    masks: Any  # The model's `masks` collection.


class Strategy(NamedTuple):
    """Pure hooks into training, all optional. The state keeps its shape from task to task."""

    # params, lesson -> state
    init: Callable[[Params, Lesson], Any] = lambda params, lesson: ()
    # state, params, lesson -> state, params
    start_task: Callable[[Any, Params, Lesson], tuple[Any, Params]] | None = None
    # state, params, task -> the params that the model runs with, in training and testing
    gate: Callable[[Any, Params, jax.Array], Params] | None = None
    # state, params, lesson -> a scalar added to the loss
    penalty: Callable[[Any, Params, Lesson], jax.Array] | None = None
    # state, params, lesson -> Booleans like params, for one epoch; the rest keep their values
    trainable: Callable[[Any, Params, Lesson], Params] | None = None
    # state, gradient of the data loss alone, change of the params -> state
    after_step: Callable[[Any, Params, Params], Any] | None = None
    # state, params, lesson, whether the task has generalised, share of its epochs spent
    # -> state, params, whether the task must go on
    end_epoch: Callable[..., tuple[Any, Params, jax.Array]] | None = None
    # state, params, lesson -> state, params
    end_task: Callable[[Any, Params, Lesson], tuple[Any, Params]] | None = None
    # state -> named numbers, which the results list per task
    report: Callable[[Any], dict[str, jax.Array]] | None = None


def combine(*strategies: Strategy) -> Strategy:
    """One strategy that applies all of `strategies` in order. Its state is a tuple of theirs."""

    def hooks(name: str, states: Sequence[Any]) -> list[tuple[Any, Any]]:
        return [(getattr(s, name), state) for s, state in zip(strategies, states, strict=True)]

    def results(name: str, states: Sequence[Any], *args: Any) -> list[Any]:
        return [hook(state, *args) for hook, state in hooks(name, states) if hook]

    def in_turn(name: str, states: Sequence[Any], params: Params, *args: Any) -> tuple[Any, ...]:
        new_states, flags = [], []
        for hook, state in hooks(name, states):
            if hook:
                state, params, *flag = hook(state, params, *args)
                flags += flag
            new_states.append(state)
        return tuple(new_states), params, *([jnp.array(flags).any()] if flags else [])

    def gate(states: Sequence[Any], params: Params, task: jax.Array) -> Params:
        for hook, state in hooks("gate", states):
            params = hook(state, params, task) if hook else params
        return params

    def trainable(*args: Any) -> Params:
        masks = results("trainable", *args)
        return jax.tree.map(lambda *free: functools.reduce(jnp.logical_and, free), *masks)

    def after_step(states: Sequence[Any], *args: Any) -> tuple[Any, ...]:
        return tuple(hook(s, *args) if hook else s for hook, s in hooks("after_step", states))

    combined: dict[str, Any] = {
        "start_task": lambda *args: in_turn("start_task", *args),
        "gate": gate,
        "penalty": lambda *args: sum(results("penalty", *args)),
        "trainable": trainable,
        "after_step": after_step,
        "end_epoch": lambda *args: in_turn("end_epoch", *args),
        "end_task": lambda *args: in_turn("end_task", *args),
        "report": lambda states: {k: v for r in results("report", states) for k, v in r.items()},
    }
    # A hook that no member has stays None, which is how engines know what they can skip.
    used = {name: f for name, f in combined.items() if any(getattr(s, name) for s in strategies)}
    return Strategy(init=lambda *args: tuple(s.init(*args) for s in strategies), **used)
