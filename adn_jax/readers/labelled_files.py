"""Reads labelled rows from a file of any kind."""

from collections.abc import Sequence
from pathlib import Path

from adn_jax.errors import InputError, listed
from adn_jax.readers.idx import files_in, read_images
from adn_jax.readers.labelled_tables import MAX_BYTES, Columns, table_dataset
from adn_jax.readers.npz import array_names, read_npz
from adn_jax.readers.tables import read_table
from adn_jax.tasks.datasets import Dataset


def read_labelled(path: Path, columns: Columns) -> Dataset:
    """Reads a table, an `.npz` file or a folder of IDX files."""
    if path.is_dir():
        return read_images(files_in(path))
    if path.suffix.lower() == ".npz":
        return read_npz(path, array_names(columns))
    return table_dataset(read_table(path, MAX_BYTES, columns.names), columns)


def lined_up(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Puts the features of all tables in the order of the first table that has a header."""
    first = next((dataset for dataset in datasets if dataset.features), datasets[0])
    return [in_order_of(first, dataset) for dataset in datasets]


def in_order_of(first: Dataset, dataset: Dataset) -> Dataset:
    """Puts the features of `dataset` in the order that `first` has them in."""
    if dataset.features in ((), first.features):
        return dataset
    found, wanted = set(dataset.features), set(first.features)
    if found != wanted:
        raise InputError(
            f"{dataset.name} has the columns [{listed(sorted(found - wanted))}] where {first.name} "
            f"has [{listed(sorted(wanted - found))}]; give the same features the same names"
        )
    rows = dataset.parts["train"]
    x = rows.x.take([dataset.features.index(name) for name in first.features], axis=1)
    return dataset._replace(parts={"train": rows._replace(x=x)}, features=first.features)
