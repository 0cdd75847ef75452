"""Finds a table's separator, header and first row of values, from its first lines."""

import csv
import re
import statistics
from collections.abc import Collection
from typing import NamedTuple

from adn_jax.readers.cells import HOLES, possible_marks

DELIMITERS = "\t;|, "  # Commas and spaces come last, since they also occur within cells.
COMMENT = re.compile(r'\s*"?#(\s|$)')
_SAMPLE_ROWS = 20
Row = list[str]


class Layout(NamedTuple):
    delimiter: str
    rows: dict[int, Row]  # The cells of each row that has any, by the line on which it ends.
    header: int  # The header's line, or 0 if there is none.
    start: int  # The first line after the titles and the header.
    fit: float  # It grows with equal widths, with numbers, and with an expected name.


def find_layout(lines: list[str], names: Collection[str]) -> Layout:
    """Returns the layout that fits best. `names` are expected column names, in lower case."""
    best = max((_layout(lines, mark, names) for mark in DELIMITERS), key=lambda found: found.fit)
    return _with_frame_header(best, lines) if best.fit else best


def _rows(lines: list[str], delimiter: str) -> dict[int, Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return {}
    return {line: row for line, row in rows if any(row)}


def _filled(row: Row) -> int:
    """Returns the length of a row without the empty cells at its end."""
    return max(place for place, cell in enumerate(row, 1) if cell)


def _layout(lines: list[str], delimiter: str, names: Collection[str]) -> Layout:
    """Finds the header and the first row, assuming that `delimiter` separates the cells."""
    # NumPy writes its header as a comment.
    rows = _rows([line.removeprefix("# ") for line in lines], delimiter)
    body = [line for line in rows if not COMMENT.match(lines[line - 1])]
    if not body:
        return Layout(delimiter, rows, 0, 1, 0)
    sample = [rows[line] for line in body[len(body) // 2 :][-_SAMPLE_ROWS:]]
    length = statistics.mode(map(len, reversed(sample)))
    sample = [row for row in sample if len(row) == length]
    width = max(map(_filled, sample))
    fit = len(sample) / min(len(body) - len(body) // 2, _SAMPLE_ROWS) * (1 if width > 1 else 0.4)
    fit += statistics.mean(sum(map(_is_value, row)) / _filled(row) for row in sample) / 2
    # R's header lacks a cell for the row names. Shorter and longer rows are titles.
    full = [n for n, row in rows.items() if len(row) >= width - 1 and _filled(row) <= length + 1]
    full = [line for line in full if sum(map(bool, rows[line])) >= min(width - 1, 2)]
    named = [n for n in full if any(cell.lower() in names for cell in rows[n])]
    # A title may hold a column's name too, but then the header follows it.
    titles = [n for n in named if n + 1 in named and _filled(rows[n + 1]) > _filled(rows[n])]
    if header := next(
        (n for n in named if n not in titles and _filled(rows[n]) >= min(width, 2)), 0
    ):
        return Layout(delimiter, rows, header, header + 1, fit + 1)
    of_rows = [line for line in full if line in body and len(rows[line]) >= width]
    start = _first_values(of_rows, rows, sample)
    header = max((n for n in full if n < start and _filled(rows[n]) == width), default=0)
    return Layout(delimiter, rows, header, header + 1 if header else start, fit)


def _first_values(lines: list[int], rows: dict[int, Row], sample: list[Row]) -> int:
    """Returns the first line that looks like the rows of the sample."""
    columns = list(zip(*sample, strict=True))
    numeric = [
        place for place, cells in enumerate(columns) if 2 * sum(map(_is_value, cells)) > len(cells)
    ]

    def is_like_them(line: int) -> bool:
        row = rows[line]
        if numeric:
            cells = [row[place] for place in numeric]
            return any(map(_is_value, cells)) and all(
                _is_value(c) or c.lower() in HOLES for c in cells
            )
        # Among words, a header is the row of which no cell comes again.
        later = (rows[other] for other in lines if other > line and rows[other] != row)
        return any(a and a == b for other in later for a, b in zip(row, other, strict=False))

    return next(filter(is_like_them, lines), lines[0] + 1 if lines else 1)


def _with_frame_header(layout: Layout, lines: list[str]) -> Layout:
    """Finds the default headers of pandas and R, which pass for a row of values or for a title."""
    rows = layout.rows
    body = [rows[n] for n in rows if n >= layout.start and not COMMENT.match(lines[n - 1])]
    if not layout.header and len(body) > 1 and _numbers_the_columns(body[0], body[1]):
        return layout._replace(header=layout.start, start=layout.start + 1)
    header = layout.header or layout.start - 1
    if header in rows and body and _omits_row_names(rows[header], body):
        return layout._replace(rows=rows | {header: ["", *rows[header]]}, header=header)
    return layout


def _numbers_the_columns(row: Row, below: Row) -> bool:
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


def _omits_row_names(header: Row, body: list[Row]) -> bool:
    """Says whether each row begins with a name of its own, for which the header has no cell."""
    first_cells = [row[0] for row in body if row != header]
    is_one_short = len(header) > 1 and statistics.mode(map(_filled, body)) == len(header) + 1
    are_distinct = len(set(first_cells)) == len(first_cells) > 1
    return is_one_short and are_distinct and not any(map(_is_fraction, first_cells))


def _is_fraction(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?", cell))


def _is_value(cell: str) -> bool:
    return cell.lower() in ("yes", "no", "t", "f", "nan") or bool(possible_marks(cell))
