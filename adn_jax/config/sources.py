"""The task sources that a config can name. Each gets its keys, and a `Reading`."""

from collections.abc import Callable

from adn_jax.config import file_tasks
from adn_jax.config.file_tasks import Reading, first_tasks, split_of
from adn_jax.config.settings import Settings, as_arguments
from adn_jax.tasks import Tasks, modular_addition, parity
from adn_jax.tasks.boolean import boolean_tasks
from adn_jax.tasks.going_on import encoded_like

Source = Callable[[Settings, Reading], Tasks]


def _like_earlier(reading: Reading, tasks: Tasks) -> Tasks:
    return encoded_like(reading.earlier, tasks, is_encoded=True) if reading.earlier else tasks


def _parity(settings: Settings, reading: Reading) -> Tasks:
    arguments = as_arguments(settings)
    arguments["num_tasks"] = arguments["num_tasks"] or 4
    return _like_earlier(reading, parity(reading.seed, **arguments))


def _modular_addition(settings: Settings, reading: Reading) -> Tasks:
    train_fraction, split_seed = split_of(settings, reading.seed)
    primes = first_tasks(settings["task.primes"], settings, "task.primes")
    return _like_earlier(reading, modular_addition(split_seed, primes, train_fraction))


def _boolean(settings: Settings, reading: Reading) -> Tasks:
    functions = file_tasks.boolean_functions(settings, reading.cache)
    return _like_earlier(reading, boolean_tasks(functions, *split_of(settings, reading.seed)))


def _own_tasks(settings: Settings, reading: Reading) -> Tasks:
    return _like_earlier(reading, reading.cache.own_data(settings["task.source"], reading.seed))


SOURCES: dict[str, Source] = {
    "parity": _parity,
    "modular_addition": _modular_addition,
    "boolean": _boolean,
    "files": file_tasks.files_in_turn,
    "permuted_images": file_tasks.permuted,
    "split_images": file_tasks.split_by_class,
}
OWN_SOURCES: dict[str, Source] = {"own_arrays": file_tasks.own_arrays, "own_tasks": _own_tasks}
