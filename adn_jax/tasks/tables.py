"""Delimited text as spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from adn_jax.errors import InputError
from adn_jax.tasks.files import read_text

DELIMITERS = ",;\t| "
MAX_TITLE_LINES = 50


class Table(NamedTuple):
    """A header in lower case, and the rows below it with their line numbers."""

    path: Path
    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    delimiter: str

    def error(self, line: int, column: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}, column {self.header[column]}: {problem}")


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def read_table(
    path: Path, limit: int, is_header: Callable[[list[str]], bool], expected: str
) -> Table:
    """Finds the separator and the header, and skips titles, comments and empty rows."""
    lines = read_text(path, limit).split("\n")
    for start, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in DELIMITERS:
            try:
                _, cells = next(_split([line.removeprefix("#")], delimiter))
            except csv.Error:
                continue
            names = [cell.lower() for cell in cells]
            # A title may hold a column's name too, but is not followed by separated values.
            if is_header(names) and _values_follow(lines[start + 1 :], delimiter):
                return _table(path, names, lines[start + 1 :], start + 1, delimiter)
    raise InputError(f"{path}: found no header with rows of values below it; expected {expected}")


def _values_follow(lines: list[str], delimiter: str) -> bool:
    for line in lines:
        if line.strip(DELIMITERS + '"') and not line.startswith("#"):
            cells = [cell.strip(' "').lower() for cell in line.split(delimiter)]
            return len(cells) > 1 and "label" not in cells and "x0" not in cells
    return False


def _table(path: Path, names: list[str], lines: list[str], offset: int, delimiter: str) -> Table:
    # Unnamed columns at the edges are a data frame's index, or a spreadsheet's margin.
    named = [i for i, name in enumerate(names) if name and not name.startswith("unnamed:")]
    header = [names[i] for i in named]
    if len(set(header)) < len(header):
        twice = next(name for name in header if header.count(name) > 1)
        raise InputError(f"{path}, line {offset}: two columns are named '{twice}'; rename one")
    width = named[-1] + 1

    def rows() -> Iterator[tuple[int, list[str]]]:
        line = offset
        try:
            for number, cells in _split(lines, delimiter):
                line = offset + number
                if not any(cells) or cells[0].startswith("# "):
                    continue
                if len(cells) < width or any(cells[width:]):
                    raise InputError(
                        f"{path}, line {line}: {len(cells)} values, but the header has {width}; "
                        "give every row one value per column"
                    )
                if cells[named[0]].lower() != header[0]:  # Joined files repeat their header.
                    yield line, [cells[i] for i in named]
        except csv.Error as error:
            raise InputError(f"{path}, after line {line}: {error}; check its quotes") from None

    return Table(path, header, rows(), delimiter)


class NumberReader:
    """Reads one table's numbers, with a decimal point or a decimal comma but not both."""

    _SPACING = str.maketrans({"−": "-", "–": "-", **dict.fromkeys(" '’\xa0\u202f\u2009")})
    _GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})")

    def __init__(self, table: Table) -> None:
        self.table = table
        self.decimal_mark: str | None = None
        self.undecided: list[tuple[int, int, int, str]] = []

    def read(self, row: int, line: int, cells: list[str]) -> list[float]:
        """The row's values. Those like 1,234 wait for `settle`, when the mark is known."""
        if self.decimal_mark == "." or not any("." in cell for cell in cells):
            try:
                return [float(cell) for cell in cells]
            except ValueError:
                pass
        return [self._number(row, line, column, cell) for column, cell in enumerate(cells)]

    def settle(self) -> Iterator[tuple[int, int, float]]:
        """The row, column and value of each cell whose mark could have grouped thousands."""
        mark = self.decimal_mark
        commas = [cell for cell in self.undecided if "," in cell[3]]
        if mark is None and commas:
            # A semicolon file comes from a locale with decimal commas.
            if self.table.delimiter != ";" or len(commas) < len(self.undecided):
                _, line, column, text = commas[0]
                raise self.table.error(
                    line, column, f"'{text}' may be a decimal or thousands; save it ungrouped"
                )
            mark = ","
        for row, _, column, text in self.undecided:
            yield row, column, self._convert(text, mark or ".")

    @staticmethod
    def _convert(text: str, mark: str) -> float:
        grouping = "." if mark == "," else ","
        if grouping in text and not re.match(rf"[-+]?\d{{1,3}}(\{grouping}\d{{3}})+(\D|$)", text):
            raise ValueError(text)
        return float(text.replace(grouping, "").replace(mark, "."))

    def _number(self, row: int, line: int, column: int, cell: str) -> float:
        text = cell.translate(self._SPACING)
        if text.lower() in ("true", "false"):
            return float(text.lower() == "true")
        if self._GROUPED.fullmatch(text):
            self.undecided.append((row, line, column, text))
            return 0.0
        marks = [c for c in text if c in ".,"]
        mark = marks[-1] if marks else "."
        if marks.count(mark) > 1:
            mark = "." if mark == "," else ","
        try:
            value = self._convert(text, mark)
        except ValueError:
            problem = f"'{cell[:40]}' is not a number" if cell else "the value is missing"
            raise self.table.error(
                line, column, f"{problem}; fix it, or remove its row or column"
            ) from None
        if marks and self.decimal_mark not in (None, mark):
            raise self.table.error(line, column, f"'{cell}' mixes decimal points and commas")
        self.decimal_mark = mark if marks else self.decimal_mark
        return value
