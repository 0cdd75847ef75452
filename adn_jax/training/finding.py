"""Shows the model, the engines and the hooks the tasks that were found, in place of the true ones.

They then see ordinary tasks in turn. Where tasks are told, every function here changes nothing.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from adn_jax.tasks import Split, Tasks
from adn_jax.tasks.finder import Found
from adn_jax.tasks.sequence import SPLITS
from adn_jax.training.setup import Setup
from adn_jax.training.state import State


def nothing_found(tasks: Tasks) -> Found:
    return Found.empty(tasks.num_cues, tasks.x.shape[1], tasks.outputs)


def _cue(tasks: Tasks, name: str, means: Any) -> Any:
    """Gives each place a row of cues. One that the tasks have no row for gets zeros."""
    if (own := getattr(tasks, name)) is None:
        return None
    if name in (scales := dict(tasks.mean_cues)):
        return scales[name] * means
    return jnp.pad(own[: len(means)], ((0, max(len(means) - len(own), 0)), (0, 0)))


def _of_found(setup: Setup, rows: Split, cues: Any, **changes: Any) -> Setup:
    tasks = setup.tasks
    found = dataclasses.replace(
        tasks,
        **dict.fromkeys(SPLITS, rows),
        **{name: _cue(tasks, name, cues) for name in ("contexts", "task_vectors")},
        **changes,
        head_classes=None,
        clusters=None,
        arrivals=None,
        is_whole=False,
        places=tuple(sorted({*range(len(cues))} - {*tasks.absent})) if tasks.absent else (),
    )
    return dataclasses.replace(setup, tasks=found, protocol=setup.protocol.over_found_tasks)


def outline(setup: Setup) -> Setup:
    """Returns the setup that the learner will see, with zeros for all that is yet to be found."""
    if not setup.finds_tasks:
        return setup
    tasks, places = setup.tasks, setup.tasks.num_cues

    def zeros(like: Any) -> np.ndarray:
        return np.broadcast_to(np.zeros((), like.dtype), (places, *like.shape[1:]))

    rows, means = jax.tree.map(zeros, tasks.train), zeros(tasks.x)
    return _of_found(
        dataclasses.replace(setup, seen_classes=None), rows, means, means=means, columns=None
    )


def as_found(setup: Setup, state: State, at_end: bool = False) -> tuple[Setup, State]:
    """Returns the setup and the state that the learner sees. `put_back` undoes it.

    `at_end` asks for the rows that the hooks at a task's end may see.
    """
    if not setup.finds_tasks:
        return setup, state
    found: Found = state.inference
    rows, columns = setup.protocol.found_rows(setup, state, at_end)
    own = _of_found(setup.during(state), rows, found.cues, means=found.means, columns=columns)
    own = dataclasses.replace(own, found=found, seen_classes=None)
    return own, state.replace(task=found.task, inference=found.summaries, place=None)


def put_back(setup: Setup, state: State, changed: State) -> State:
    """Returns `state` with what has changed in the one that `as_found` made of it."""
    if not setup.finds_tasks:
        return changed
    found = state.inference._replace(summaries=changed.inference)
    return changed.replace(task=state.task, epoch=state.epoch, inference=found, place=state.place)
