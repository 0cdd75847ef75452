"""What runs computed in format 1, where that has since been corrected."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from adn_jax.compat import readers_1
from adn_jax.config import file_tasks
from adn_jax.config.builder import Builder, Settings
from adn_jax.config.file_tasks import SPLIT_KEYS, DataCache, first_tasks, paths_of, split_of
from adn_jax.config.models import Variant
from adn_jax.config.strategies import STRATEGIES
from adn_jax.config.tasks import CUES, SOURCES
from adn_jax.engines.sparse.needs import acts_in_steps
from adn_jax.models import ADN, MLP, Modular, Variables
from adn_jax.models.from_linen import from_linen
from adn_jax.models.interface import Output
from adn_jax.strategies import Strategy
from adn_jax.strategies.rehearsal import rehearse
from adn_jax.tasks import Tasks
from adn_jax.tasks.labelled import as_datasets, tasks_in_turn


def _files(settings: Settings, seed: int, cache: DataCache) -> Tasks:
    paths = first_tasks(paths_of(settings), settings, "task.files")
    return tasks_in_turn(cache.once(readers_1.file_data, paths), *split_of(settings, seed))


def _images(divide: Callable[..., Tasks], settings: Settings, seed: int, cache: DataCache) -> Tasks:
    images = cache.once(readers_1.image_data, paths_of(settings))
    return divide({**settings, "task.class_groups": None}, seed, cache, images)


def _own_tasks(settings: Settings, seed: int, cache: DataCache) -> Tasks:
    data = cache.own_data(settings["task.source"], seed)
    if isinstance(data, Tasks):
        return data
    datasets = as_datasets(first_tasks(tuple(data), settings, "task.source"))
    return tasks_in_turn(readers_1.combine_numbered(datasets), *split_of(settings, seed))


def _cues(settings: Settings, tasks: Tasks, variant: Variant, seed: int) -> Tasks:
    """Replaces any cues that the tasks brought, and flattens their rows."""
    bare = tasks.replace(contexts=None, task_vectors=None, means=None, head_per_task=False)
    cued = CUES(settings, bare, variant, seed)
    # Of the strategies with a gate, only the name `xdg` had the task inferred.
    is_inferred = cued.has_cues or "xdg" in settings["train.strategy"]
    return cued.replace(means=cued.means if is_inferred else None, input_shape=None)


def _replay(settings: Settings) -> Strategy:
    """Gives each task but the last a fixed part of the buffer, whether it fills that or not."""
    capacity = settings["train.replay_capacity"]

    def kept_rows(counts: jax.Array) -> jax.Array:
        each, spare = divmod(capacity, len(counts))
        return jnp.minimum(counts, each + (jnp.arange(len(counts)) < spare))

    return rehearse(kept_rows)


def _own_model(model: object) -> object:
    """Passes the context as any second parameter, and lets only `params` change."""
    if not isinstance(model, nn.Module) or type(model) in (ADN, MLP, Modular):
        return model

    def call(bound: Any, x: jax.Array, context: jax.Array | None, training: bool) -> jax.Array:
        takes_context = len(inspect.signature(bound.__call__).parameters) > 1
        return bound(x, context) if takes_context else bound(x)

    current = from_linen(model, call)

    def apply(
        variables: Variables, x: jax.Array, context: jax.Array | None, key: chex.PRNGKey | None
    ) -> Output:
        return current.apply(variables, x, context, key)._replace(changed={})

    return current._replace(apply=apply)


def _engine(settings: Settings, model: object, strategy: Strategy) -> str:
    """Makes `auto` the dense engine for all but a κWTA ADN on a CPU, with no hook in its steps."""
    wanted = settings["train.engine"]
    had_choice = (
        isinstance(model, ADN) and model.activation == "kwta" and not acts_in_steps(strategy)
    )
    is_kept = wanted != "auto" or (had_choice and jax.default_backend() == "cpu")
    return wanted if is_kept else "dense"


_OF_ALL = ("task.num_tasks", *SPLIT_KEYS)
_OF_IMAGES = (*_OF_ALL, "task.files", "task.scenario", "rules.splits_by_class")
_SOURCES = {
    "files": Builder(_files, (*_OF_ALL, "task.files")),
    "permuted_images": Builder(functools.partial(_images, file_tasks.permute_features), _OF_IMAGES),
    "split_images": Builder(functools.partial(_images, file_tasks.split_classes), _OF_IMAGES),
}
_REPLAY = dataclasses.replace(STRATEGIES["replay"], build=_replay)
RULES = {
    "rules.sources": SOURCES | _SOURCES,
    "rules.own_source": Builder(
        _own_tasks, (*_OF_ALL, "task.source"), ignores=file_tasks.unused_by_own_tasks
    ),
    "rules.cues": Builder(
        _cues,
        (*CUES.static, "train.strategy"),
        ignores=lambda settings, variant, own: CUES.ignores(settings, variant, ()),
    ),
    "rules.strategies": STRATEGIES | {"replay": _REPLAY},
    "rules.own_model": _own_model,
    "rules.keeps_own_temperature": False,
    "rules.room_for_tables": False,
    "rules.engine": _engine,
}
