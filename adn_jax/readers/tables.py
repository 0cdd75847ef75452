"""A table from any source, as blocks of cells. Training and predicting read it alike."""

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from adn_jax.errors import InputError, listed

if TYPE_CHECKING:
    import pandas as pd

BLOCK_CELLS = 2**21


class Table(NamedTuple):
    """A table whose columns are known, and whose rows are read on demand.

    Attributes:
        name: what messages call it.
        names: each column's. An unnamed one has "". Without a header, these are the positions.
        blocks: `blocks(as_text, rows)` yields so many rows at a time. A block's columns are
            numbered from 0, and its index says where a user finds each row. Cells of the columns
            `as_text` stay as they are spelt.
        notes: what the warning about it will say.
        mark: its decimal mark.
        unit: what the index counts.
    """

    name: str
    names: list[str]
    has_header: bool
    blocks: Callable[[Collection[int], int], Iterator["pd.DataFrame"]]
    notes: list[str]
    mark: str = "."
    unit: str = "row"

    @property
    def block_rows(self) -> int:
        return max(BLOCK_CELLS // len(self.names), 1)

    def whole(self, as_text: Collection[int]) -> "pd.DataFrame":
        import pandas as pd  # It loads slowly, and most runs read no table.

        if not (blocks := [block for block in self.blocks(as_text, self.block_rows) if len(block)]):
            raise InputError(f"{self.name}: the table has no rows; add some")
        return pd.concat(blocks) if len(blocks) > 1 else blocks[0]

    def error(self, block: "pd.DataFrame", row: int, column: int, problem: str) -> InputError:
        """Returns the error for a bad cell, which is in that row of a block."""
        cells = block[column]
        found = (
            "is empty; fill it in"
            if cells.isna().iloc[row]
            else f"'{cells.iloc[row]!s:.40}' {problem}"
        )
        place = f"{self.unit} {block.index[row]}, column {self.names[column]}"
        return InputError(f"{self.name}, {place}: {found}")

    def position(self, key: str, argument: str) -> int:
        """Finds a column by name or number. An error tells the user to change `argument`."""
        names = [name.lower() for name in self.names]
        if key and key.lower() in names:
            return names.index(key.lower())
        if key.removeprefix("-").isdecimal() and -len(names) <= int(key) < len(names):
            return int(key) % len(names)
        given = [name for name in self.names if name]
        choices = f"one of {listed(given)}, or " if self.has_header else ""
        raise InputError(
            f"{self.name} has {'' if choices else 'no header, and '}no column '{key}'; "
            f"set {argument} to {choices}a position from 0 to {len(names) - 1}"
        )


def checked_names(name: str, names: list[str]) -> list[str]:
    """Blanks the names that pandas gives to unnamed columns, and refuses one that comes twice."""
    names = ["" if own.lower().startswith("unnamed:") else own for own in names]
    lower = [own.lower() for own in names if own]
    if len(set(lower)) < len(lower):
        twice = next(own for own in lower if lower.count(own) > 1)
        raise InputError(f"{name}: two columns are named '{twice}'; rename one")
    return names


def numbered(frame: "pd.DataFrame", first_row: int = 0) -> "pd.DataFrame":
    rows = range(first_row, first_row + len(frame))
    return frame.set_axis(range(frame.shape[1]), axis=1).set_axis(rows)


def table_of_frame(name: str, frame: "pd.DataFrame", has_header: bool = True) -> Table:
    names = checked_names(name, [str(column).strip() for column in frame.columns])
    cells = numbered(frame)

    def blocks(as_text: Collection[int], rows: int) -> Iterator["pd.DataFrame"]:
        return (cells.iloc[start : start + rows] for start in range(0, len(cells), rows))

    return Table(name, names, has_header, blocks, [])
