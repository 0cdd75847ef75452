"""Reads data as format 1 did, faults included, so that its run folders resume unchanged."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from adn_jax.compat import rules_2
from adn_jax.errors import InputError
from adn_jax.readers.idx import files_in, read_images
from adn_jax.readers.labelled_files import in_order_of
from adn_jax.readers.labelled_tables import MAX_BYTES, Columns, table_dataset
from adn_jax.readers.npz import Names, read_npz
from adn_jax.readers.tables import read_table
from adn_jax.tasks.datasets import Dataset
from adn_jax.tasks.labelled import MAX_CLASSES, CombinedData, combine
from adn_jax.tasks.scaling import standardised_data

_ARRAYS: Names = {
    "train": [("x", "x_train"), ("y", "y_train", "label", "labels")],
    "test": [("x_test",), ("y_test",)],
}


def combine_numbered(datasets: Sequence[Dataset]) -> CombinedData:
    """The classes run from 0 to the largest label, and rows have no shape."""
    largest = 0
    for dataset in datasets:
        for y in (part.y for part in dataset.parts.values()):
            if y.dtype.kind != "f" or y.min() < 0 or y.max() >= MAX_CLASSES:
                raise InputError(
                    f"{dataset.name}: this run folder takes only labels from 0 to "
                    f"{MAX_CLASSES - 1}; choose another --out"
                )
            largest = max(largest, int(y.max()))
    combined = combine(datasets, classes=[str(label) for label in range(largest + 1)])
    return dataclasses.replace(combined, input_shape=None)


def file_data(paths: Sequence[Path]) -> CombinedData:
    """Tables whose columns have other names are read by position."""
    datasets = [
        read_npz(path, _ARRAYS) if path.suffix.lower() == ".npz" else _read_csv(path)
        for path in paths
    ]
    first = next((dataset for dataset in datasets if dataset.features), datasets[0])
    names = set(first.features)
    return combine_numbered(
        [in_order_of(first, d) if set(d.features) == names else d for d in datasets]
    )


def image_data(paths: Sequence[Path]) -> CombinedData:
    """The pixel statistics come from the whole first file, even if some of its rows test."""
    combined = combine_numbered([read_images(files_in(paths[0]) if len(paths) == 1 else paths)])
    combined = dataclasses.replace(combined, outputs=len(combined.classes or ()))
    return standardised_data(combined, per_feature=False)


def _read_csv(path: Path) -> Dataset:
    """A row that starts with the first column's name counts as a header."""
    columns = Columns(conventions=rules_2.RULES["rules.conventions"])
    table = read_table(path, MAX_BYTES, columns.names, columns.conventions)
    column, name = next((column, name) for column, name in enumerate(table.names) if name)
    lines = table.text.split("\n")
    for chunk in table.chunks([column]):
        for line, (cell,) in zip(chunk.lines, chunk.text, strict=True):
            if cell.strip().lower() == name.lower():
                lines[line - 1] = ""
    return table_dataset(table._replace(text="\n".join(lines)), columns)
