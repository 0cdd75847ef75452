"""Parses the numbers that pandas leaves as text, such as `1 234,5`, `−1` and `TRUE`."""

import math
import re
import unicodedata

_SPACING = str.maketrans({"−": "-", "–": "-", **dict.fromkeys(" '’\xa0\u202f\u2009")})
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*(?!\d)")
TRUTH = {"true": 1.0, "false": 0.0}


def number(cell: str, mark: str) -> float:
    """Returns the cell's value with `mark` as the decimal mark, or NaN if it is no number."""
    text = cell.strip().translate(_SPACING).lower()
    grouping = "." if mark == "," else ","
    grouped = _GROUPED.match(text)
    if grouping in text and not (grouped and grouped[1] == grouping):
        return math.nan
    try:
        return float(text.replace(grouping, "").replace(mark, "."))
    except ValueError:
        return TRUTH.get(text, math.nan)


def label_number(cell: str, mark: str) -> float:
    """Returns a label's value, or NaN if it is a name."""
    # Python would read the name 1_2 as 12.
    return math.nan if "_" in cell else number(cell, mark)


def label_name(cell: str) -> str:
    """Spells a label in one way, however its accents were encoded."""
    return unicodedata.normalize("NFC", cell.strip())


def possible_marks(cell: str) -> str:
    """Returns the decimal marks under which the cell is a number. `7` and `1,234` allow both."""
    return "".join(mark for mark in ".," if not math.isnan(number(cell, mark)))
