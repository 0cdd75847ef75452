"""Reads some of a finished run's arrays. `fix` is what to tell the user if the file is damaged."""

from pathlib import Path

from adn_jax.errors import InputError
from adn_jax.store.arrays import DAMAGE, Arrays, read_arrays
from adn_jax.store.content import Entry, arrays_path, name_of


def read_run(folder: Path, entry: Entry, prefixes: tuple[str, ...], fix: str) -> Arrays:
    path = arrays_path(folder, name_of(entry))
    try:
        return read_arrays(path, lambda name: name.startswith(prefixes))
    except DAMAGE:
        raise InputError(f"{path} is missing or damaged; {fix}") from None


def read_weights(folder: Path, entry: Entry, prefix: str, fix: str) -> Arrays:
    if not (arrays := read_run(folder, entry, (prefix,), fix)):
        raise InputError(f"{folder} holds no weights; run it with record.weights=true")
    return arrays
