"""Delimited text as spreadsheets and scripts save it, split into cells by pandas."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, TextIO

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.cells import number, possible_marks
from adn_jax.readers.layout import COMMENT, Layout, find_layout
from adn_jax.readers.tables import Table, checked_names

if TYPE_CHECKING:
    import pandas as pd

_FIRST_LINES = 100
_SPARE_COLUMNS = 2  # They show a row that is too long.
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_LIBSVM = re.compile(r"\S+( +\d+:\S+)+\s*")


def text_table(name: str, text: TextIO, wanted: Collection[str]) -> Table:
    """Finds a table's layout. The lower-case names in `wanted` help to find its header."""
    lines = [line.lstrip("\ufeff") for line in itertools.islice(text, _FIRST_LINES)]
    if lines and all(map(_LIBSVM.fullmatch, lines[:3])):
        raise InputError(
            f"{name} is in libsvm's sparse format; load it with scikit-learn's "
            "load_svmlight_file, and save the dense x and y with numpy.savez"
        )
    layout = find_layout(lines, wanted)
    if not layout.fit:
        raise InputError(f"{name}: found no rows of values; export a table as CSV")
    names, notes = _names(name, layout, lines, wanted)
    table = Table(name, names, bool(layout.header), lambda *_: iter(()), notes, unit="line")
    table = table._replace(blocks=functools.partial(_blocks, table, text, layout))
    table = table._replace(mark=_decimal_mark(table, text, layout.delimiter))
    return table._replace(blocks=functools.partial(_blocks, table, text, layout))


def _names(
    name: str, layout: Layout, lines: list[str], wanted: Collection[str]
) -> tuple[list[str], list[str]]:
    """Returns the columns' names, and a note if the first line may have been taken wrongly."""
    _, rows, header, start, _ = layout
    body = [
        row for line, row in rows.items() if line >= start and not COMMENT.match(lines[line - 1])
    ]
    if header:
        names = checked_names(f"{name}, line {header}", rows[header])
        is_odd = any(map(possible_marks, names)) and not any(own.lower() in wanted for own in names)
        return names, [f"line {header} is taken for the header: {listed(names)}"] * is_odd
    filled = {column for row in body for column, cell in enumerate(row) if cell}
    names = [str(column) if column in filled else "" for column in range(len(body[0]))]
    is_odd = body[0][:2] == ["0", "1"] and len(names) <= 3
    note = f"line {start} is read as a row: {listed(body[0])}; if it is a header, remove it"
    return names, [note] * is_odd


class _UnderHeader(io.TextIOBase):
    """The rest of a text, under a line that tells pandas how many columns to take."""

    def __init__(self, header: str, text: TextIO) -> None:
        self.header, self.text = header, text

    def read(self, size: int | None = -1) -> str:
        header, self.header = self.header, ""
        return header or self.text.read(size or -1).removeprefix("\ufeff").removesuffix("\x1a")


def _blocks(
    table: Table, text: TextIO, layout: Layout, as_text: Collection[int], rows: int
) -> Iterator["pd.DataFrame"]:
    import pandas as pd  # It loads slowly, and most runs read no table.

    text.seek(0)
    for _ in range(layout.start - 1):
        text.readline()
    width, line, may_be_short = len(table.names), layout.start, False
    skipped = [title for title in layout.rows if title < layout.start and title != layout.header]
    columns = [str(column) for column in range(width + _SPARE_COLUMNS)]
    try:
        for block in pd.read_csv(
            _UnderHeader(layout.delimiter.join(columns) + "\n", text),  # pyright: ignore[reportArgumentType]
            sep=layout.delimiter,
            usecols=columns,  # pyright: ignore[reportArgumentType]
            index_col=False,
            dtype={str(column): object for column in as_text},
            decimal=table.mark,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            chunksize=rows,
        ):
            lines = np.cumsum(np.append(line, _lines_of_rows(block)))
            block.columns, block.index, line = range(len(columns)), lines[:-1], lines[-1]
            is_remark = _are_remarks(table, block)
            skipped += block.index[is_remark].tolist()
            is_row = ~is_remark
            if block[0].hasnans:
                is_row &= block.notna().any(axis=1).to_numpy()
            block = block if is_row.all() else block[is_row]
            if (is_long := block.iloc[:, width:].notna().any(axis=1)).any():
                raise InputError(
                    f"{table.name}, line {is_long.idxmax()}: more values than the table's {width} "
                    "columns; give every row one value per column"
                )
            may_be_short |= bool(block[width - 1].isna().any())  # pyright: ignore[reportGeneralTypeIssues]
            yield block.iloc[:, :width]
    except pd.errors.ParserError:
        raise InputError(f"{table.name}: a quote is never closed; close or remove it") from None
    if may_be_short:
        with contextlib.suppress(csv.Error):  # It gives up at a cell of over 128 KiB.
            _refuse_short_rows(table, text, layout, set(skipped))
    note = f"skipped titles, comments or headers on line {listed(skipped)}"
    if skipped and note not in table.notes:
        table.notes.append(note)


def _refuse_short_rows(table: Table, text: TextIO, layout: Layout, skipped: set[int]) -> None:
    """Looks for a row that lacks a cell, which pandas takes for one whose last cell is empty."""
    text.seek(0)
    width = max(place for place, name in enumerate(table.names, 1) if name)
    reader = csv.reader(text, delimiter=layout.delimiter, skipinitialspace=True)
    for row in reader:
        is_row = reader.line_num >= layout.start and reader.line_num not in skipped
        if len(row) < width and is_row and "".join(row).strip(" \t\x1a"):
            raise InputError(
                f"{table.name}, line {reader.line_num}: {len(row)} values for the table's {width} "
                "columns; give every row one value per column, which may be empty"
            )


def _lines_of_rows(block: "pd.DataFrame") -> np.ndarray:
    """Counts each row's lines, since a quoted cell may hold line breaks."""
    counts = np.ones(len(block), int)
    for column in block.select_dtypes(exclude=["number", "bool"]):
        codes, distinct = block[column].factorize()
        counts += np.array([*(str(cell).count("\n") for cell in distinct), 0])[codes]
    return counts


def _are_remarks(table: Table, block: "pd.DataFrame") -> np.ndarray:
    """Marks comments, a closing row of totals, and the headers that joining files has left."""

    def where(column: int, is_wanted: Callable[[str], object]) -> np.ndarray:
        codes, distinct = block[column].factorize()
        return np.array([*(bool(is_wanted(str(cell))) for cell in distinct), False])[codes]

    is_text = [dtype.kind not in "biuf" for dtype in block.dtypes]
    are_remarks = where(0, COMMENT.match) if is_text[0] else np.zeros(len(block), bool)
    if is_text[0] and (totals := where(0, _TOTAL.fullmatch)).sum() == 1:
        are_remarks |= totals & (block.index == block[0].last_valid_index())
    # A header without letters could be a real row.
    words = {c: name.lower() for c, name in enumerate(table.names) if re.search(r"[^\W\d]", name)}
    if words and all(is_text[column] for column in words):
        spelt = [
            where(c, lambda cell, c=c: cell.strip('\ufeff#" ').lower() == words[c]) for c in words
        ]
        are_remarks |= np.all(spelt, axis=0)
    return are_remarks


def _decimal_mark(table: Table, text: TextIO, delimiter: str) -> str:
    """Returns the decimal mark of the first number that can be read in only one way."""
    # The mark is a point unless a number has a comma, or semicolons separate the cells.
    sign, pattern = {",": ('"', r'"[-+−\d .]*\d,\d'), ";": ("", r"[.,]\d")}.get(
        delimiter, (",", r",\d")
    )
    text.seek(0)
    if isinstance(text, io.TextIOWrapper):  # Bytes are searched much faster than they are decoded.
        if not any(sign.encode() in piece for piece in iter(lambda: text.buffer.read(2**20), b"")):
            return "."
        text.seek(0)
    if not any(
        re.search(pattern, piece) for piece in iter(lambda: text.read(2**20) + text.readline(), "")
    ):
        return "."
    doubts: dict[str, tuple[pd.DataFrame, int, int]] = {}
    for block in table.blocks(range(len(table.names)), max(table.block_rows // 64, 1)):
        cells = block.to_numpy(object, na_value="").ravel()
        for cell in dict.fromkeys(cells):
            marks = possible_marks(cell) if "," in cell or "." in cell else ""
            if len(marks) == 1:
                return marks
            if marks and (mark := "," if "," in cell else ".") not in doubts:
                doubts[mark] = block, *divmod(int(np.argmax(cells == cell)), block.shape[1])
    if "," in doubts and (delimiter != ";" or "." in doubts):
        raise table.error(*doubts[","], "may be a decimal or thousands; save it ungrouped")
    if delimiter != ";" or not doubts:
        return "."
    mark, (block, row, column) = doubts.popitem()
    cell = block.iloc[row, column]
    table.notes.append(
        f"'{cell}' on line {block.index[row]}, column {table.names[column]}, may be a decimal or "
        f"thousands, and is read as {number(cell, mark):g}; if it is thousands, save it ungrouped"
    )
    return mark
