"""Finds a table's separator, header and first row of values, from its first lines."""

import csv
import re
import statistics
from collections.abc import Collection
from typing import NamedTuple

from adn_jax.readers.cells import possible_marks

DELIMITERS = "\t;|, "  # Commas and spaces come last, since they also occur within cells.


class Layout(NamedTuple):
    delimiter: str
    rows: dict[int, list[str]]  # The cells of each line that has any, by its number from 1.
    header: int  # The header's line, or 0 if there is none.
    start: int  # The first line after the titles and the header.
    fit: float  # The share of cells that are values, plus 0.5 if the header has an expected name.


def split(line: str, delimiter: str) -> list[str]:
    """Returns one line's cells, without the empty ones at its end."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_layout(lines: list[str], names: Collection[str]) -> Layout:
    """Returns the layout that fits best. `names` are expected column names, in lower case."""
    return max((_layout(lines, mark, names) for mark in DELIMITERS), key=lambda found: found.fit)


def _layout(lines: list[str], delimiter: str, names: Collection[str]) -> Layout:
    """Finds the header and the first row, assuming that `delimiter` separates the cells."""
    # NumPy writes its header as a comment.
    cells = (split(line.removeprefix("#"), delimiter) for line in lines)
    rows = {number: row for number, row in enumerate(cells, 1) if row}
    body = [number for number in rows if not lines[number - 1].startswith("#")]
    if not body:
        return Layout(delimiter, rows, 0, 1, 0)
    sample = [rows[number] for number in body[-5:]]
    fit = statistics.mean(_share_of_values(row) for row in sample)
    named = [number for number, row in rows.items() if any(c.lower() in names for c in row)]
    for header in named:
        # A title may hold a column's name too, but then the header follows it.
        below = [number for number in body if number > header][:2]
        shares = [_share_of_values(rows[number]) for number in below]
        if len(rows[header]) > 1 and any(shares) and (shares[0] or below[0] not in named):
            return Layout(delimiter, rows, header, header + 1, fit + 0.5)
    width = statistics.mode(len(row) for row in reversed(sample))
    full = [number for number in rows if len(rows[number]) == width]
    values = [number for number in full if number in body and _share_of_values(rows[number])]
    if not values:
        return Layout(delimiter, rows, 0, 1, 0)
    if len(values) > 1 and _is_header(rows[values[0]], rows[values[1]]):
        values.pop(0)
    header = max((number for number in full if number < values[0]), default=0)
    return Layout(delimiter, rows, header, header + 1 if header else values[0], fit)


def with_frame_header(layout: Layout, lines: list[str]) -> Layout:
    """Finds the default headers of pandas and R, which pass for a row of values or for a title."""
    rows = layout.rows
    body = [rows[line] for line in rows if line >= layout.start and lines[line - 1][0] != "#"]
    if not layout.header and len(body) > 1 and _numbers_the_columns(body[0], body[1]):
        return layout._replace(header=layout.start, start=layout.start + 1)
    header = layout.header or layout.start - 1
    # A separator at the end of the header means that the last column is the unnamed one.
    if header not in rows or lines[header - 1].rstrip(" ").endswith(layout.delimiter):
        return layout
    if body and _omits_row_names(rows[header], body):
        return layout._replace(rows=rows | {header: ["", *rows[header]]}, header=header)
    return layout


def _numbers_the_columns(row: list[str], below: list[str]) -> bool:
    """Says whether a row is pandas' default header, with at most one name of the user's."""
    numbers = [cell for cell in row if _is_value(cell)]
    has_index = not row[0] and bool(below[0])
    if numbers != [str(position) for position in range(len(numbers))]:
        return False
    if len(numbers) < len([cell for cell in row if cell]) - 1:
        return False
    # A row of values may well begin `0,1`, but hardly above fractions.
    is_unlike_values = has_index or any(map(_is_fraction, below))
    return len(numbers) > 2 or (bool(numbers) and is_unlike_values)


def _omits_row_names(header: list[str], body: list[list[str]]) -> bool:
    """Says whether each row begins with a name of its own, for which the header has no cell."""
    first_cells = [row[0] for row in body if row != header]
    is_one_short = len(header) > 1 and statistics.mode(map(len, body)) == len(header) + 1
    are_distinct = len(set(first_cells)) == len(first_cells) > 1
    return is_one_short and are_distinct and not any(map(_is_fraction, first_cells))


def _is_fraction(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?", cell))


def _is_value(cell: str) -> bool:
    # A number has spaces only between groups of thousands.
    loose_space = re.search(r"\d \d(?!\d\d\b)", cell)
    is_word = cell.lower() in ("yes", "no", "t", "f", "nan")
    return is_word or (bool(possible_marks(cell)) and not loose_space)


def _share_of_values(row: list[str]) -> float:
    cells = [cell for cell in row if cell]
    return sum(map(_is_value, cells)) / len(cells) if len(row) > 1 else 0


def _is_header(row: list[str], below: list[str]) -> bool:
    """Says whether a row that has numbers is a header, as a data frame's `0,1,2,3` is."""
    names = [cell for cell in row[:-1] if cell]
    if len(names) > 2 and names == [str(position) for position in range(len(names))]:
        return True
    return any(a and not _is_value(a) and _is_value(b) for a, b in zip(row, below, strict=True))
