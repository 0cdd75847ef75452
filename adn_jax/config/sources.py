"""The task sources that a config can name.

Each gets its keys, the seed and the data cache, and whether to scale its rows as the keys say.
"""

import functools
from collections.abc import Callable

from adn_jax.config import file_tasks
from adn_jax.config.file_tasks import DataCache, first_tasks, split_of
from adn_jax.config.settings import Settings, as_arguments
from adn_jax.tasks import Tasks, modular_addition, parity
from adn_jax.tasks.boolean import boolean_tasks

Source = Callable[[Settings, int, DataCache, bool], Tasks]


def _parity(settings: Settings, seed: int, cache: DataCache, scales: bool) -> Tasks:
    arguments = as_arguments(settings)
    arguments["num_tasks"] = arguments["num_tasks"] or 4
    return parity(seed, **arguments)


def _modular_addition(settings: Settings, seed: int, cache: DataCache, scales: bool) -> Tasks:
    train_fraction, split_seed = split_of(settings, seed)
    primes = first_tasks(settings["task.primes"], settings, "task.primes")
    return modular_addition(split_seed, primes, train_fraction)


def _boolean(settings: Settings, seed: int, cache: DataCache, scales: bool) -> Tasks:
    return boolean_tasks(file_tasks.boolean_functions(settings, cache), *split_of(settings, seed))


SOURCES: dict[str, Source] = {
    "parity": _parity,
    "modular_addition": _modular_addition,
    "boolean": _boolean,
    "files": file_tasks.labelled_files,
    "permuted_images": functools.partial(file_tasks.from_one_set, file_tasks.permute_features),
    "split_images": functools.partial(file_tasks.from_one_set, file_tasks.split_classes),
}
OWN_SOURCES: dict[str, Source] = {
    "own_arrays": file_tasks.own_arrays,
    "own_tasks": lambda settings, seed, cache, _: cache.own_data(settings["task.source"], seed),
}
