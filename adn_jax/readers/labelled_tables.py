"""Divides tables' columns into labels, tasks, groups and features, alike for all the tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.cells import Cells
from adn_jax.readers.columns import Unusable, categories_of, feature_places, values_of
from adn_jax.readers.tables import Table
from adn_jax.tasks.datasets import MISSING, Columns, Labelled
from adn_jax.tasks.sequence import Names

if TYPE_CHECKING:
    import pandas as pd

MAX_LABEL = 250  # characters. NumPy gives every row room for the longest name.


class LabelledTable(NamedTuple):
    """A table whose labels have been read, and whose features are still cells.

    Attributes:
        present: the columns that are neither labels nor tasks.
        ignored: those of them that the user does not want as features.
        rows: all but the inputs.
    """

    table: Table
    cells: "pd.DataFrame"
    present: list[int]
    ignored: list[int]
    rows: Labelled
    targets: tuple[str, ...] = ()


def labelled_table(table: Table, columns: Columns, y: np.ndarray | None = None) -> LabelledTable:
    """Reads a whole table. Its labels are among its columns, unless they are given as `y`."""

    def places(keys: Sequence[str | None], argument: str) -> list[int]:
        return [table.position(key, f"`columns.{argument}`") for key in keys if key]

    labels = places(columns.labels or ["label"], "labels") if y is None else []
    task, group = places([columns.task], "task"), places([columns.group], "group")
    ignored = group + places(columns.ignored, "ignored")
    present = [at for at, name in enumerate(table.names) if name and at not in labels + task]
    if len({*labels, *task}) < len(labels + task) or set(labels) & set(ignored):
        raise InputError(
            f"{table.name}: labels, tasks and groups each need columns of their own; "
            "check `columns.labels`, `columns.task` and `columns.group`"
        )
    cells = table.whole(labels + task + group)
    if y is None:
        y = np.stack([_labels(table, cells, place) for place in labels], axis=1)
    tasks, groups = (_labels(table, cells, own[0]) if own else None for own in (task, group))
    unnamed = [at for at, name in enumerate(table.names) if not name and cells[at].notna().any()]  # pyright: ignore[reportGeneralTypeIssues]
    if unnamed:
        table.notes.append(f"column {listed(unnamed)} (from 0) has no name, so it is not used")
    if "task" in (table.names[at].lower() for at in present if at not in ignored):
        hint = "if it names each row's task, set `columns.task=task`"
        table.notes.append(f"the column 'task' is read as a feature; {hint}")
    lines = cells.index.to_numpy() if table.unit == "line" else None
    rows = Labelled(np.empty((len(cells), 0)), y, tasks, lines, groups)
    targets = tuple(table.names[place] for place in labels if table.has_header)
    return LabelledTable(table, cells, present, ignored, rows, targets)


def chosen_columns(tables: Sequence[LabelledTable]) -> Names:
    """Decides which columns are features, and of what kind, from the tables that may train."""
    first = next((own for own in tables if own.table.has_header), tables[0])
    names = [first.table.names[place] for place in first.present]
    every = Names(tuple(name.lower() for name in names) if first.table.has_header else ())
    places = [
        feature_places(own.table._replace(notes=[]), own.present, every, len(names))
        for own in tables
    ]
    is_alone = len(set(first.present) - set(first.ignored)) == 1
    categories, unusable = {}, []
    for index, name in enumerate(names):
        if first.present[index] in first.ignored:
            continue
        pieces = [
            (own.cells[at[index]], own.table.mark) for own, at in zip(tables, places, strict=True)
        ]
        try:
            categories[index] = categories_of(name, pieces, is_alone)  # pyright: ignore[reportArgumentType]
        except Unusable as reason:
            unusable.append(f"{name} {reason}")
        except InputError as error:
            raise InputError(f"{first.table.name}: {error}") from None
    if not categories:
        raise InputError(
            f"{first.table.name} has no column of numbers or categories to learn from"
            + f" ({listed(unusable)})" * bool(unusable)
            + "; add some, such as an encoder's features of a text"
        )
    if unusable:
        first.table.notes.append(f"these columns are left out: {listed(unusable)}")
    return Names(
        features=tuple(every.features[index] for index in categories if every.features),
        categories=tuple(categories.values()),
        skipped=tuple((at, name.lower()) for at, name in enumerate(names) if at not in categories),
    )


def with_values(own: LabelledTable, names: Names, width: int) -> Labelled:
    """Reads a table's features as `names` says. Columns that the user ignores may be new ones."""
    is_named = own.table.has_header and names.features
    present = [place for place in own.present if not (is_named and place in own.ignored)]
    places = feature_places(own.table, present, names, width)
    x = values_of(own.table, own.cells, places, names)
    with_holes = [own.table.names[places[at]] for at in np.flatnonzero(np.isnan(x).any(axis=0))]
    if with_holes:
        own.table.notes.append(
            f"column {listed(with_holes)} has holes, which are filled and flagged"
        )
    return own.rows._replace(x=x)


def _labels(table: Table, block: "pd.DataFrame", column: int) -> np.ndarray:
    """Returns a column as numbers if all its cells are numbers, and otherwise as names."""
    codes, texts, values = Cells.of(block[column], table.mark)  # pyright: ignore[reportArgumentType]
    problems = {
        f"is over the limit of {MAX_LABEL} characters for a label; shorten it": np.array(
            [len(text) > MAX_LABEL for text in texts]
        ),
        "marks a missing label; remove the row or, if this is a name, spell it otherwise": (
            np.isin(texts, MISSING) | np.isinf(values)
        ),
    }
    for problem, is_bad in problems.items():
        if is_bad[codes].any():
            raise table.error(block, int(is_bad[codes].argmax()), column, problem)
    # Beyond 2^53, two ids could become one number.
    is_name = (np.isnan(values) | ((np.abs(values) > 2**53) & np.char.isdigit(texts.astype(str))))[
        codes
    ]
    if not is_name.any():
        return values[codes]
    if not is_name.all():
        row = is_name.argmax()
        table.notes.append(
            f"column {table.names[column]} has numbers, but also '{texts[codes[row]]:.40}' on "
            f"{table.unit} {block.index[row]}, so all are read as names"
        )
    return texts.astype(str)[codes]
