"""Delimited text as spreadsheets and scripts save it, split into cells by pandas."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from adn_jax.errors import InputError, listed
from adn_jax.readers.cells import number, possible_marks
from adn_jax.readers.files import read_text
from adn_jax.readers.layout import find_layout, split, with_frame_header

if TYPE_CHECKING:
    import pandas as pd

_FIRST_LINES = 100


class Chunk(NamedTuple):
    """Some consecutive rows of a table, with their line numbers."""

    lines: np.ndarray  # [row]
    text: np.ndarray  # [row, column] of str
    numbers: np.ndarray  # [row, column] float32, with NaN for a cell that is no number


class Table(NamedTuple):
    """A table's text and layout. `chunks` parses its cells."""

    path: Path
    names: list[str]  # An unnamed column has "". Without a header, these are the positions.
    has_header: bool
    text: str  # Comments are emptied, not removed, so that lines keep their numbers.
    start: int  # The first line below the header.
    delimiter: str
    notes: list[str]  # What the warning about this file will say.
    earlier_lines: int = 0  # So many lines of the file come before `text`.

    def followed_by(self, text: str) -> "Table":
        """Returns the table of the file's next lines."""
        earlier_lines = self.earlier_lines + self.text.count("\n") - 1
        # The added line stands for the last one so far, so that a comment can follow it.
        text, skipped = _values_only(f"\n{text}", 1, self.delimiter, self.names * self.has_header)
        if skipped:
            lines = [earlier_lines + line for line in skipped]
            self.notes.append(f"skipped comments or headers on line {listed(lines)}")
        return self._replace(text=text, start=2, earlier_lines=earlier_lines)

    def error(self, line: int, column: int, problem: str) -> InputError:
        """Returns the error for a bad cell, or for its row if that has the wrong length."""
        start, end = _offset(self.text, line), _offset(self.text, line + 1)
        cells = split(self.text[start:end], self.delimiter)
        line += self.earlier_lines
        if len(cells) > len(self.names) or len(cells) <= column:
            return InputError(
                f"{self.path}, line {line}: {len(cells)} values, but the table has "
                f"{len(self.names)} columns; give every row one value per column"
            )
        problem = f"'{cells[column]:.40}' {problem}" if cells[column] else "is empty; fill it in"
        return InputError(f"{self.path}, line {line}, column {self.names[column]}: {problem}")

    def position(self, key: str, argument: str) -> int:
        """Finds a column by name or number. An error tells the user to change `argument`."""
        names = [name.lower() for name in self.names]
        if key.lower() in names:
            return names.index(key.lower())
        if key.removeprefix("-").isdecimal() and -len(names) <= int(key) < len(names):
            return int(key) % len(names)
        given = [name for name in self.names if name]
        choices = f"one of {listed(given)}, or " if self.has_header else ""
        raise InputError(
            f"{self.path} has {'' if choices else 'no header, and '}no column '{key}'; "
            f"set {argument} to {choices}a position from 0 to {len(names) - 1}"
        )

    def chunks(self, as_text: Sequence[int], mark: str = ".", size: int = 2**22) -> Iterator[Chunk]:
        """Yields about `size` characters of rows at a time. Columns not `as_text` are numbers."""
        line, start = self.start, _offset(self.text, self.start)
        # pandas takes the width from the first row, so we add one. It also fixes the column types.
        types = ["text" if column in as_text else "0e0" for column in range(len(self.names))]
        first = self.delimiter.join(types)
        while start < len(self.text):
            end = self.text.find("\n", start + size) + 1 or len(self.text)
            frame = self._parse(f"{first}\n{self.text[start:end]}", line - 1, mark)
            lines = np.arange(line - 1, line - 1 + len(frame))
            rows = _filled_rows(frame)
            text = np.empty((len(frame), len(as_text)), object)
            for place, column in enumerate(as_text):
                text[:, place] = frame.pop(column).to_numpy(object, na_value="")
            for column in frame.columns[[dtype.kind not in "iuf" for dtype in frame.dtypes]]:
                frame[column] = [number(str(cell), mark) for cell in frame[column]]
            with np.errstate(over="ignore"):
                numbers = frame.to_numpy(np.float32)
            yield Chunk(lines[rows], text[rows], numbers[rows])
            line += len(frame) - 1
            start = end

    def _parse(self, text: str, line: int, mark: str) -> "pd.DataFrame":
        import pandas as pd  # It loads slowly, and most runs read no table.

        try:
            return pd.read_csv(
                io.BytesIO(text.encode()),
                sep=self.delimiter,
                header=None,
                decimal=mark,
                skipinitialspace=" " in text,  # It slows pandas down.
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            empty_cells = rf'(?m)[{self.delimiter}](?:[ \t{self.delimiter}]|"")*$'
            if (trimmed := re.sub(empty_cells, "", text)) != text:
                return self._parse(trimmed, line, mark)
            if long_row := re.search(r"in line (\d+), saw", str(error)):
                raise self.error(line + int(long_row[1]) - 1, len(text), "") from None
            raise InputError(f"{self.path}: a quote is never closed; close or remove it") from None


def read_table(path: Path, limit: int, wanted: Collection[str]) -> Table:
    """Reads a table's text and layout. The lower-case names in `wanted` help to find the header."""
    return table_of(path, read_text(path, limit), wanted)


def table_of(path: Path, text: str, wanted: Collection[str]) -> Table:
    lines = text[: _offset(text, _FIRST_LINES + 1)].split("\n")
    layout = find_layout(lines, wanted)
    if not layout.fit:
        raise InputError(f"{path}: found no rows of two or more values; export a table as CSV")
    layout = with_frame_header(layout, lines)
    delimiter, rows, header, start, _ = layout
    notes = []
    if header:
        names = ["" if name.lower().startswith("unnamed:") else name for name in rows[header]]
        if any(map(possible_marks, names)) and not any(name.lower() in wanted for name in names):
            notes.append(f"line {header} is taken for the header: {listed(names)}")
    else:
        sample = [row for line, row in rows.items() if line >= start and lines[line - 1][0] != "#"]
        filled = {column for row in sample for column, cell in enumerate(row) if cell}
        names = [str(column) if column in filled else "" for column in range(len(rows[start]))]
        if rows[start][:2] == ["0", "1"] and len(names) <= 3:
            notes.append(
                f"line {start} is read as a row: {listed(rows[start])}; "
                "if it is a header, remove it"
            )
    lower = [name.lower() for name in names if name]
    if len(set(lower)) < len(lower):
        twice = next(name for name in lower if lower.count(name) > 1)
        if possible_marks(twice):
            raise InputError(
                f"{path}, line {header}: {listed(names)} is neither a header nor a row of numbers; "
                "fix the cell that is no number"
            )
        raise InputError(f"{path}, line {header}: two columns are named '{twice}'; rename one")
    text, others = _values_only(text, _offset(text, start), delimiter, rows.get(header, []))
    titles = [line for line in rows if line < start]
    if skipped := sorted({*titles, *others} - {header}):
        notes.append(f"skipped titles, comments or headers on line {listed(skipped)}")
    return Table(path, names, bool(header), text, start, delimiter, notes)


def _filled_rows(frame: "pd.DataFrame") -> slice | np.ndarray:
    """Selects the rows that are not blank, apart from the first, which `chunks` added."""
    if not frame[1].hasnans:
        return slice(1, None)
    has_first = np.array(
        [bool(str(cell).strip()) for cell in frame[0].to_numpy(object, na_value="")]
    )
    return np.flatnonzero(has_first | frame.iloc[:, 1:].notna().to_numpy().any(axis=1))[1:]


def _offset(text: str, line: int) -> int:
    """Returns the position in `text` at which a line starts. Lines count from 1."""
    offset = 0
    for _ in range(line - 1):
        offset = text.find("\n", offset) + 1 or len(text)
    return offset


def _values_only(text: str, body: int, delimiter: str, header: list[str]) -> tuple[str, list[int]]:
    """Empties comments and repeated headers. Returns the text and the emptied lines' numbers."""
    names = [name for name in header if name]
    letters = {letter for letter in "".join(names).lower() if letter.isalpha()}
    # Single characters are found much faster than patterns, and rule most files out.
    may_repeat = all(max(text.find(c, body), text.find(c.upper(), body)) >= 0 for c in letters)
    unwanted = [r' *"?#[ \t].*'] if text.find("#", body) >= 0 else []
    if letters and may_repeat:  # A header without letters could be a real row.
        gap = f'[ "{delimiter}]'
        unwanted.append(f"[\ufeff#]?{gap}*" + f"{gap}+".join(map(re.escape, names)) + f"{gap}*")
    if not unwanted:
        return text, []
    skipped, line, position = [], 1, 0

    def emptied(match: re.Match[str]) -> str:
        nonlocal line, position
        line += text.count("\n", position, match.end())
        position = match.end()
        skipped.append(line)
        return "\n"

    return re.sub(rf"(?m)\n(?i:{'|'.join(unwanted)})$", emptied, text), skipped
