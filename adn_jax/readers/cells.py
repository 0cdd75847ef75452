"""What a table's cells mean: a number such as `1 234,5`, `−1` or `TRUE`, a name, or a hole."""

import math
import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from adn_jax.tasks.datasets import MISSING, name_of

if TYPE_CHECKING:
    import pandas as pd

_SPACING = str.maketrans({"−": "-", "–": "-", **dict.fromkeys(" '’\xa0\u202f\u2009")})
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*(?!\d)")
# Python would read the name 1_2 as 12. A number has spaces only between groups of thousands.
_NO_NUMBER = re.compile(r"_|\d \d(?!\d\d\b)")
_TRUTH = {"true": 1.0, "false": 0.0}
# Among features, these mark a hole too. Among labels they may well be classes.
HOLES = frozenset({*map(str.lower, MISSING), "?", "'?'", "-", "--", ".", "none"})


def number(cell: object, mark: str) -> float:
    """Returns the cell's value with `mark` as the decimal mark, or NaN if it is no number."""
    if isinstance(cell, numbers.Real):
        return float(cell)
    text = str(cell).strip()
    if _NO_NUMBER.search(text):
        return math.nan
    text = text.translate(_SPACING).lower()
    grouping = "." if mark == "," else ","
    grouped = _GROUPED.match(text)
    if grouping in text and not (grouped and grouped[1] == grouping):
        return math.nan
    try:
        return float(text.replace(grouping, "").replace(mark, "."))
    except ValueError:
        return _TRUTH.get(text, math.nan)


def possible_marks(cell: str) -> str:
    """Returns the decimal marks under which the cell is a number. `7` and `1,234` allow both."""
    return "".join(mark for mark in ".," if not math.isnan(number(cell, mark)))


def spelt_like(known: Sequence[str], names: Iterable[str]) -> list[str]:
    """Renames each name that differs from a known one only by case or a last full stop."""
    spellings = {name.lower().rstrip("."): name for name in known} | {name: name for name in known}
    return [spellings.get(name, spellings.get(name.lower().rstrip("."), name)) for name in names]


class Cells(NamedTuple):
    """A column, in which each distinct cell is parsed once.

    Attributes:
        codes: for each row, its place among the distinct cells.
        texts: those cells, in one spelling however their accents were encoded.
        numbers: their values, or NaN.
    """

    codes: np.ndarray
    texts: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, column: "pd.Series", mark: str) -> "Cells":
        codes, distinct = column.factorize()
        cells = [*distinct, ""]  # An empty cell has the code -1.
        texts = [unicodedata.normalize("NFC", str(cell).strip()) for cell in cells]
        values = [number(cell, mark) for cell in cells]
        return cls(codes % len(cells), np.array(texts, object), np.array(values))

    def names(self) -> np.ndarray:
        """Spells each distinct cell as a category is spelt, such as 3 for 3.0, and a hole as ""."""
        pairs = zip(self.texts, self.numbers, strict=True)
        names = [text if math.isnan(value) else name_of(value) for text, value in pairs]
        return np.array(["" if name.lower() in HOLES else name for name in names], object)
